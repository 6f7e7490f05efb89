//! Lets some spans of a request go, with the others summed onto their nearest ancestors among them.

use std::hash::BuildHasher;

use kernspan_model::Release;
use kernspan_model::keys::BATCH_STEPS;
use kernspan_model::{FOLDED_NAME, Folded, MADE_UP_SCOPE, Span, Text, Value, keys};
use kernspan_probe::SpanContext;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::TraceId;
use super::held::{Held, Kind, Looks, Rest};
use super::open::{Open, Request, nearest, parents};
use super::output::Output;

const TOP_KERNELS: usize = 3;
/// Sums that wait for their parent keep the times of so many names.
const REMEMBERED_KERNELS: usize = 12;

#[derive(Clone, Default)]
pub(super) struct Sums {
    folded: Folded,
    /// The device time of each name.
    kernels: FxHashMap<Text, u64>,
    pub start: u64,
    pub end: u64,
}

impl Sums {
    #[inline]
    fn add(&mut self, held: &Held, looks: &Looks) {
        self.start = if self.folded.spans == 0 { held.start } else { self.start.min(held.start) };
        self.end = self.end.max(held.end);
        match (&held.rest, held.kind) {
            (Rest::Sums(sums), _) => {
                self.folded.add(sums.folded);
                sums.kernels.iter().for_each(|(name, ns)| self.add_time(name, *ns));
            }
            (_, Kind::Work) => {
                let folded = looks.folded_work(held);
                self.folded.add(folded);
                self.add_time(looks.name(held), folded.device_ns);
            }
            _ => self.folded.spans += 1,
        }
    }

    fn add_time(&mut self, name: &Text, ns: u64) {
        match self.kernels.get_mut(name) {
            Some(total) => *total = total.saturating_add(ns),
            None => _ = self.kernels.insert(name.clone(), ns),
        }
    }

    fn top(&mut self, count: usize) -> Vec<(Text, u64)> {
        let mut kernels: Vec<_> = std::mem::take(&mut self.kernels).into_iter().collect();
        kernels.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        kernels.truncate(count);
        kernels
    }

    fn put_on(mut self, span: &mut Span) {
        span.attributes.extend(self.folded.attributes());
        let names: Vec<_> =
            self.top(TOP_KERNELS).into_iter().map(|(name, _)| Value::Text(name)).collect();
        if !names.is_empty() {
            span.attributes.push((keys::FOLDED_TOP_KERNELS.into(), Value::List(names)));
        }
    }
}

/// What becomes of a span whose ancestors give out before a root.
#[derive(Clone, Copy)]
enum Strays {
    /// Its parent is yet to come.
    Stay,
    /// Its parent has been folded, or will be, so it goes under this span.
    MoveTo(u64),
}

impl Strays {
    fn of(request: &Request, root: u64, is_kept: bool) -> Self {
        if is_kept && !request.was_thinned { Self::Stay } else { Self::MoveTo(root) }
    }
}

struct Folding<'a> {
    looks: &'a Looks,
    output: &'a mut Output,
    release: Release<'a>,
}

impl Folding<'_> {
    /// Gives the sums whose span is not in the request, by its id, each with a resource's index.
    /// `let_go` hears of each parent that is not in the request, and now has a child outside.
    fn run(
        self,
        request: &Request,
        keeps_all: bool,
        strays: Strays,
        mut let_go: impl FnMut(u64),
    ) -> FxHashMap<u64, (u32, Sums)> {
        let Self { looks, output, release } = self;
        let held = &request.held[..];
        let is_outline = |held: &Held| {
            let has_failed = held.whole().is_some_and(|span| span.error.is_some());
            matches!(held.kind, Kind::Phase | Kind::StandIn)
                || held.is_root
                || has_failed
                || !request.needed.is_empty() && request.needed.contains(&held.id)
        };
        let stays = |index: usize| match keeps_all {
            true => held[index].kind != Kind::Sums,
            false => held[index].is_sampled && is_outline(&held[index]),
        };
        let parents = parents(held);
        let nearest = nearest(&parents, stays);
        // The id of the nearest ancestor that stays, and whether that is in the request.
        let above = |index: usize| {
            let top = if parents[index] == index { index } else { nearest[parents[index]] };
            match strays {
                _ if top != index && stays(top) => (held[top].id, true),
                Strays::MoveTo(root) if !held[top].is_root => (root, true),
                _ => (held[top].parent, false),
            }
        };

        let mut sums: FxHashMap<u64, (u32, Sums)> = FxHashMap::default();
        for index in (0..held.len()).filter(|index| !stays(*index)) {
            let span = &held[index];
            sums.entry(above(index).0)
                .or_insert_with(|| (span.resource, Sums::default()))
                .1
                .add(span, looks);
            output.departures.folded += u64::from(span.is_sampled);
        }

        // Under each parent, the stand-ins of one name in a row become one.
        let mut rows: FxHashMap<u64, (usize, Span, i64)> = FxHashMap::default();
        let end_row = |(index, mut span, steps): (usize, Span, i64),
                       output: &mut Output,
                       release: Release<'_>| {
            span.attributes.extend((steps > 1).then(|| (BATCH_STEPS.into(), Value::Int(steps))));
            output.put(request.resource_of(&held[index]), span, release);
        };
        for index in (0..held.len()).filter(|index| stays(*index)) {
            let (span, (parent, is_there)) = (&held[index], above(index));
            if !is_there && !span.is_root {
                let_go(parent);
            }
            let merges = span.kind == Kind::StandIn && !keeps_all;
            if merges
                && let Some((_, row, steps)) =
                    rows.get_mut(&parent).filter(|(_, row, _)| row.name == *looks.name(span))
            {
                (row.start, row.end, *steps) =
                    (row.start.min(span.start), row.end.max(span.end), *steps + 1);
                output.departures.folded += 1;
                continue;
            }
            let mut unpacked = Span { parent, ..looks.unpack(request.trace, span) };
            if merges {
                rows.insert(parent, (index, unpacked, 1))
                    .into_iter()
                    .for_each(|row| end_row(row, output, release));
                continue;
            }
            sums.remove(&span.id).into_iter().for_each(|(_, sums)| sums.put_on(&mut unpacked));
            output.put(request.resource_of(span), unpacked, release);
        }
        rows.into_values().for_each(|row| end_row(row, output, release));
        sums
    }
}

/// Lets a request go, whole or in outline.
pub(super) fn finish(
    request: Request,
    is_kept: bool,
    looks: &Looks,
    output: &mut Output,
    release: Release<'_>,
) {
    let strays = Strays::of(&request, request.root().id, is_kept);
    Folding { looks, output, release }.run(&request, is_kept, strays, drop);
}

/// The same for spans whose parents stay as they are. Sums with no span to go on are dropped.
pub(super) fn finish_in_place(
    spans: Request,
    is_kept: bool,
    looks: &Looks,
    output: &mut Output,
    release: Release<'_>,
) {
    Folding { looks, output, release }.run(&spans, is_kept, Strays::Stay, drop);
}

/// The same for what came after the decision on the request of `root`.
pub(super) fn finish_late(
    late: Request,
    root: u64,
    is_kept: bool,
    looks: &Looks,
    output: &mut Output,
    release: Release<'_>,
) {
    let strays = Strays::of(&late, root, is_kept);
    let mut sums = Folding { looks, output, release }.run(&late, is_kept, strays, drop);
    let first = late.held.iter().find(|held| held.is_sampled);
    if let (Some((resource, sums)), Some(first)) = (sums.remove(&root), first) {
        let id = FxBuildHasher.hash_one((root, first.id)).max(1);
        let Span { context, trace_state, .. } = looks.unpack(late.trace, first);
        let mut span = Span {
            context: SpanContext { span: id, ..context },
            trace_state,
            parent: root,
            scope: MADE_UP_SCOPE.into(),
            name: FOLDED_NAME.into(),
            start: sums.start,
            end: sums.end,
            ..Span::default()
        };
        sums.put_on(&mut span);
        output.put(&late.resources[resource as usize], span, release);
    }
}

/// Lets the outline go of what open requests hold so far. Only sums stay, for parents yet to come.
pub(super) fn thin(
    trace: TraceId,
    open: &mut Open,
    looks: &Looks,
    output: &mut Output,
    release: Release<'_>,
) {
    let is_elsewhere = open.has_only_stand_ins();
    let (held, needed) = (std::mem::take(&mut open.held), std::mem::take(&mut open.needed));
    let mut part = Request {
        trace,
        held,
        root: 0,
        resources: open.resources.clone(),
        needed,
        was_thinned: true,
    };
    let mut needed = Vec::new();
    let sums = Folding { looks, output, release }.run(&part, false, Strays::Stay, |parent| {
        needed.extend((!is_elsewhere).then_some(parent));
    });
    part.held.iter().for_each(|held| _ = part.needed.remove(&held.id));
    part.needed.extend(needed);
    let waiting = sums.into_iter().map(|(parent, (resource, mut sums))| {
        sums.kernels = sums.top(REMEMBERED_KERNELS).into_iter().collect();
        Held::of_sums(parent, resource, sums)
    });
    open.replace_held(waiting.collect());
    (open.needed, open.was_thinned) = (part.needed, true);
}
