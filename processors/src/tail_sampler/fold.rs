//! Exports a request whole, or in outline: its root and its phases. Each other span is then *folded*,
//! which is to say left out, and added to the sums on its nearest ancestor in the outline.

use std::hash::BuildHasher;

use kernspan_model::batch::StandIn;
use kernspan_model::tree::{nearest, parents};
use kernspan_model::{Folded, FoldedSpans, PackedSpan, Parentage, Release, Span, SpanKind};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::pending::{PendingRequest, PendingTrace};
use super::rows::{Row, telling};
use super::state::TailSampler;

/// Sums that wait for their parent keep the times of so many kernel names.
const REMEMBERED_KERNELS: usize = 12;

/// What is left over when some spans have been exported.
pub(super) struct Remainder {
    /// The sums whose span was not among them, by its id, each with a resource's index.
    sums: FxHashMap<u64, (u32, FoldedSpans)>,
    /// The parents that were not among them, and have a child that was exported.
    parents: Vec<u64>,
}

impl TailSampler {
    /// Exports spans, whole or in outline. A span whose parent is not among them goes under `root`,
    /// if there is one and that parent may have been folded.
    pub(super) fn fold(
        &mut self,
        request: &PendingRequest,
        root: Option<u64>,
        keeps_all: bool,
        release: Release<'_>,
    ) -> Remainder {
        let apart = telling(&request.spans, &self.templates, keeps_all);
        let is_apart = |index, it: &StandIn| match it.counts_tokens() {
            true => apart.contains(&index),
            false => keeps_all,
        };
        for (index, span) in request.spans.iter().enumerate() {
            let wants_step = keeps_all && span.stand_in().is_some_and(|it| is_apart(index, it));
            self.parked.settle(span, wants_step);
            if !request.are_ranks_settled {
                self.parked.settle_rank(span, keeps_all);
            }
        }
        let (templates, output) = (&self.templates, &mut self.output);
        let adopter = root.filter(|_| !keeps_all || request.is_partly_folded);
        let spans = &request.spans[..];
        let is_outline = |span: &PackedSpan| {
            matches!(span.kind, SpanKind::Phase | SpanKind::StandIn)
                || span.is_root
                || span.whole().is_some_and(Span::resists_folding)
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
            match adopter {
                _ if top != index && stays(top) => (spans[top].id, true),
                Some(root) if !spans[top].is_root => (root, true),
                _ => (spans[top].parent, false),
            }
        };

        let mut sums: FxHashMap<u64, (u32, FoldedSpans)> = FxHashMap::default();
        let folded: Vec<_> = (0..spans.len()).filter(|index| !stays(*index)).collect();
        let place = |index: &usize| (spans[*index].parent, spans[*index].is_root);
        for siblings in folded.chunk_by(|a, b| place(a) == place(b)) {
            let new = || (spans[siblings[0]].resource, FoldedSpans::default());
            let (_, sums) = sums.entry(above(siblings[0]).0).or_insert_with(new);
            for span in siblings.iter().map(|index| &spans[*index]) {
                templates.fold(span, sums);
                output.departures.folded += u64::from(span.is_sampled);
            }
        }

        // The row that may go on under each parent.
        let mut rows: FxHashMap<u64, Row> = FxHashMap::default();
        let (mut ended_rows, mut missing_parents) = (Vec::new(), Vec::new());
        for index in (0..spans.len()).filter(|index| stays(*index)) {
            let (span, (parent, is_there)) = (&spans[index], above(index));
            if !is_there && !span.is_root {
                missing_parents.push(parent);
            }
            let merging = span.stand_in().filter(|it| !is_apart(index, it));
            if let Some(stand_in) = merging
                && let Some(row) =
                    rows.get_mut(&parent).filter(|row| row.span.name == *templates.name(span))
            {
                row.add(span, stand_in);
                output.departures.folded += 1;
                continue;
            }
            let mut unpacked = Span { parent, ..templates.unpack(request.trace, span) };
            if span.kind == SpanKind::StandIn {
                ended_rows.extend(rows.remove(&parent));
            }
            if let Some(stand_in) = merging {
                rows.insert(parent, Row::new(index, unpacked, stand_in));
                continue;
            }
            sums.remove(&span.id).into_iter().for_each(|(_, sums)| sums.write_on(&mut unpacked));
            output.put(request.resource_of(span), unpacked, release);
        }
        for row in ended_rows.into_iter().chain(rows.into_values()) {
            output.put(request.resource_of(&spans[row.index]), row.finish(), release);
        }
        Remainder { sums, parents: missing_parents }
    }

    /// The same for what came after the decision on the request of `root`.
    pub(super) fn fold_late(
        &mut self,
        late: &PendingRequest,
        root: u64,
        is_kept: bool,
        release: Release<'_>,
    ) {
        let sums = self.fold(late, Some(root), is_kept, release).sums.remove(&root);
        if let Some(((resource, sums), first)) =
            sums.zip(late.spans.iter().find(|it| it.is_sampled))
        {
            let mut span =
                Folded::carrier(&self.templates.unpack(late.trace, first), root, sums.time);
            span.context.span = FxBuildHasher.hash_one((root, first.id)).max(1);
            span.parentage = Parentage::Own;
            sums.write_on(&mut span);
            self.output.put(&late.resources[resource as usize], span, release);
        }
    }

    /// Exports the outline of what open requests hold so far, before the decision on them. Only sums
    /// stay, for parents that are yet to come.
    pub(super) fn fold_early(&mut self, open: &mut PendingTrace, release: Release<'_>) {
        let is_elsewhere = open.has_only_added();
        open.rest.is_partly_folded = true;
        let Remainder { sums, parents } = self.fold(&open.take(|| true), None, false, release);
        open.rest.needed.extend(parents.into_iter().filter(|_| !is_elsewhere));
        for (parent, (resource, mut sums)) in sums {
            sums.keep_top(REMEMBERED_KERNELS);
            open.rest.spans.push(PackedSpan::folded(parent, resource, sums));
        }
        open.recount();
    }
}
