//! Exports a request whole, or in outline: its root and its phases. Each other span is then *folded*,
//! which is to say left out, and added to the sums on its nearest ancestor in the outline.

use std::hash::BuildHasher;

use kernspan_model::Release;
use kernspan_model::keys::BATCH_STEPS;
use kernspan_model::tree::{nearest, parents};
use kernspan_model::{
    FOLDED_NAME, FoldedSpans, MADE_UP_SCOPE, PackedSpan, Span, SpanKind, SpanTemplates, TraceId,
    Value,
};
use kernspan_probe::SpanContext;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::output::Output;
use super::pending::{PendingRequest, PendingTrace};

/// Sums that wait for their parent keep the times of so many kernel names.
const REMEMBERED_KERNELS: usize = 12;

/// What becomes of a span whose parent is not in the request.
#[derive(Clone, Copy)]
enum Orphans {
    /// Its parent is yet to come.
    Stay,
    /// Its parent has been folded, or will be, so it goes under this span.
    MoveTo(u64),
}

impl Orphans {
    fn of(request: &PendingRequest, root: u64, is_kept: bool) -> Self {
        if is_kept && !request.is_partly_folded { Self::Stay } else { Self::MoveTo(root) }
    }
}

struct Folding<'a> {
    templates: &'a SpanTemplates,
    output: &'a mut Output,
    release: Release<'a>,
}

impl Folding<'_> {
    /// Gives the sums whose span is not in the request, by its id, each with a resource's index.
    /// `missing_parent` is told of each parent that is not in the request, when a child of it is exported.
    fn run(
        self,
        request: &PendingRequest,
        keeps_all: bool,
        orphans: Orphans,
        mut missing_parent: impl FnMut(u64),
    ) -> FxHashMap<u64, (u32, FoldedSpans)> {
        let Self { templates, output, release } = self;
        let spans = &request.spans[..];
        let is_outline = |span: &PackedSpan| {
            let has_failed = span.whole().is_some_and(|span| span.error.is_some());
            matches!(span.kind, SpanKind::Phase | SpanKind::StandIn)
                || span.is_root
                || has_failed
                || !request.needed.is_empty() && request.needed.contains(&span.id)
        };
        let stays = |index: usize| match keeps_all {
            true => spans[index].kind != SpanKind::Folded,
            false => spans[index].is_sampled && is_outline(&spans[index]),
        };
        let parents = parents(spans);
        let nearest = nearest(&parents, stays);
        // The id of the nearest ancestor that stays, and whether that is in the request.
        let above = |index: usize| {
            let top = if parents[index] == index { index } else { nearest[parents[index]] };
            match orphans {
                _ if top != index && stays(top) => (spans[top].id, true),
                Orphans::MoveTo(root) if !spans[top].is_root => (root, true),
                _ => (spans[top].parent, false),
            }
        };

        let mut sums: FxHashMap<u64, (u32, FoldedSpans)> = FxHashMap::default();
        for index in (0..spans.len()).filter(|index| !stays(*index)) {
            let span = &spans[index];
            let entry = sums
                .entry(above(index).0)
                .or_insert_with(|| (span.resource, FoldedSpans::default()));
            templates.fold(span, &mut entry.1);
            output.departures.folded += u64::from(span.is_sampled);
        }

        // Under each parent, the stand-ins of one name in a row become one.
        let mut rows: FxHashMap<u64, (usize, Span, i64)> = FxHashMap::default();
        let end_row = |(index, mut span, steps): (usize, Span, i64),
                       output: &mut Output,
                       release: Release<'_>| {
            span.attributes.extend((steps > 1).then(|| (BATCH_STEPS.into(), Value::Int(steps))));
            output.put(request.resource_of(&spans[index]), span, release);
        };
        for index in (0..spans.len()).filter(|index| stays(*index)) {
            let (span, (parent, is_there)) = (&spans[index], above(index));
            if !is_there && !span.is_root {
                missing_parent(parent);
            }
            let merges = span.kind == SpanKind::StandIn && !keeps_all;
            if merges
                && let Some((_, row, steps)) =
                    rows.get_mut(&parent).filter(|(_, row, _)| row.name == *templates.name(span))
            {
                (row.start, row.end, *steps) =
                    (row.start.min(span.start), row.end.max(span.end), *steps + 1);
                output.departures.folded += 1;
                continue;
            }
            let mut unpacked = Span { parent, ..templates.unpack(request.trace, span) };
            if merges {
                rows.insert(parent, (index, unpacked, 1))
                    .into_iter()
                    .for_each(|row| end_row(row, output, release));
                continue;
            }
            sums.remove(&span.id).into_iter().for_each(|(_, sums)| sums.write_on(&mut unpacked));
            output.put(request.resource_of(span), unpacked, release);
        }
        rows.into_values().for_each(|row| end_row(row, output, release));
        sums
    }
}

/// Exports a request, whole or in outline.
pub(super) fn finish(
    request: PendingRequest,
    is_kept: bool,
    templates: &SpanTemplates,
    output: &mut Output,
    release: Release<'_>,
) {
    let orphans = Orphans::of(&request, request.root().id, is_kept);
    Folding { templates, output, release }.run(&request, is_kept, orphans, drop);
}

/// The same for spans whose parents stay as they are. FoldedSpans with no span to go on are dropped.
pub(super) fn finish_in_place(
    spans: PendingRequest,
    is_kept: bool,
    templates: &SpanTemplates,
    output: &mut Output,
    release: Release<'_>,
) {
    Folding { templates, output, release }.run(&spans, is_kept, Orphans::Stay, drop);
}

/// The same for what came after the decision on the request of `root`.
pub(super) fn finish_late(
    late: PendingRequest,
    root: u64,
    is_kept: bool,
    templates: &SpanTemplates,
    output: &mut Output,
    release: Release<'_>,
) {
    let orphans = Orphans::of(&late, root, is_kept);
    let mut sums = Folding { templates, output, release }.run(&late, is_kept, orphans, drop);
    let first = late.spans.iter().find(|span| span.is_sampled);
    if let (Some((resource, sums)), Some(first)) = (sums.remove(&root), first) {
        let id = FxBuildHasher.hash_one((root, first.id)).max(1);
        let Span { context, trace_state, .. } = templates.unpack(late.trace, first);
        let mut span = Span {
            context: SpanContext { span: id, ..context },
            trace_state,
            parent: root,
            scope: MADE_UP_SCOPE.into(),
            name: FOLDED_NAME.into(),
            start: sums.time.0,
            end: sums.time.1,
            ..Span::default()
        };
        sums.write_on(&mut span);
        output.put(&late.resources[resource as usize], span, release);
    }
}

/// Exports the outline of what open requests hold so far, before the decision on them. Only sums
/// stay, for parents that are yet to come.
pub(super) fn early(
    trace: TraceId,
    open: &mut PendingTrace,
    templates: &SpanTemplates,
    output: &mut Output,
    release: Release<'_>,
) {
    let is_elsewhere = open.has_only_stand_ins();
    let (spans, needed) = (std::mem::take(&mut open.spans), std::mem::take(&mut open.needed));
    let mut part = PendingRequest {
        trace,
        spans,
        root: 0,
        resources: open.resources.clone(),
        needed,
        is_partly_folded: true,
    };
    let mut needed = Vec::new();
    let sums = Folding { templates, output, release }.run(&part, false, Orphans::Stay, |parent| {
        needed.extend((!is_elsewhere).then_some(parent));
    });
    part.spans.iter().for_each(|span| _ = part.needed.remove(&span.id));
    part.needed.extend(needed);
    let waiting = sums.into_iter().map(|(parent, (resource, mut sums))| {
        sums.keep_top(REMEMBERED_KERNELS);
        PackedSpan::folded(parent, resource, sums)
    });
    open.replace_spans(waiting.collect());
    (open.needed, open.is_partly_folded) = (part.needed, true);
}
