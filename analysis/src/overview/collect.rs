//! Takes the spans of the wanted requests from a source, in one pass and in bounded memory.

use std::cell::RefCell;
use std::sync::Arc;

use kernspan_model::intervals::{Interval, IntervalSet, overlap};
use kernspan_model::request::{Generation, Request, SizeFields};
use kernspan_model::tree::{self, TreeNode};
use kernspan_model::{PackedSpan, Span, SpanKey, SpanKind, TraceId};
use rustc_hash::FxHashMap;

use super::held::{BUDGET, HeldRequest, Need, Packing};
use super::trim::{Spans, cost, fair_share};
use crate::explain::source::Source;

/// What the spans that have been taken may cost. Past that, the largest traces are trimmed.
const MAX_COST: usize = 12 * BUDGET;
/// The same for those that are held only if they fit. Past that, the last are given up.
const MAX_OPTIONAL_COST: usize = 3 * BUDGET;
/// Of the spans that are out of reach, so many are counted. They take 24 MB.
const MAX_FAR: usize = 1_000_000;

/// A request to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Request(SpanKey, Interval),
    /// The request of this trace that has the most of this time.
    During(TraceId, Interval),
}

impl Target {
    pub fn trace(self) -> TraceId {
        match self {
            Self::Request((trace, _), _) | Self::During(trace, _) => trace,
        }
    }

    /// A trace may hold any number of other requests, far from this one.
    fn reach(self) -> Interval {
        let Self::Request(_, (start, end)) = self else { return (0, u64::MAX) };
        (start.saturating_sub(end - start), end.saturating_add(end - start))
    }
}

struct Trace {
    /// The place of its first target, and how much that is wanted.
    rank: (usize, Need),
    targets: Vec<Target>,
    reach: IntervalSet,
    spans: Spans,
    /// Those out of reach, which are only counted for their requests.
    far: Vec<Place>,
}

/// Where a span is in its trace.
struct Place {
    id: u64,
    parent: u64,
    kind: SpanKind,
    is_root: bool,
}

impl Place {
    fn of(span: &Span) -> Option<Self> {
        let kind = SpanKind::of(span)?;
        let is_root = span.is_outermost() && !kind.is_added();
        Some(Self { id: span.context.span, parent: span.parent, kind, is_root })
    }

    fn of_packed(&PackedSpan { id, parent, kind, is_root, .. }: &PackedSpan) -> Self {
        Self { id, parent, kind, is_root }
    }
}

impl TreeNode for Place {
    fn place(&self) -> (u64, u64, SpanKind) {
        (self.id, self.parent, self.kind)
    }
}

/// `targets` come with those that matter most first. `has_ended` says that no more spans will come.
pub(super) fn collect(
    targets: &[(Target, Need)],
    source: &mut dyn Source,
    packing: &mut Packing,
    has_ended: bool,
) -> Result<FxHashMap<Target, HeldRequest>, String> {
    let mut traces = FxHashMap::<TraceId, Trace>::default();
    for (place, &(target, need)) in targets.iter().enumerate() {
        let (rank, reach, spans) = ((place, need), IntervalSet::default(), Spans::default());
        let new = || Trace { rank, targets: Vec::new(), reach, spans, far: Vec::new() };
        traces.entry(target.trace()).or_insert_with(new).targets.push(target);
    }
    for trace in traces.values_mut() {
        trace.reach = IntervalSet::new(trace.targets.iter().map(|it| it.reach()));
    }
    let (traces, mut costs, mut far) = (RefCell::new(traces), [0; 2], 0);
    source.spans(&|id, _| traces.borrow().contains_key(&id), &mut |process, span| {
        let mut traces = traces.borrow_mut();
        let Some(trace) = traces.get_mut(&span.context.trace) else { return };
        if !trace.reach.touches((span.start, span.end)) {
            far += 1;
            return trace.far.extend(Place::of(span).filter(|_| far <= MAX_FAR));
        }
        let Some(mut packed) = packing.templates.pack(span, false) else { return };
        packed.resource = process.number;
        packing.processes.entry(process.number).or_insert_with(|| Arc::clone(process));
        costs[usize::from(trace.rank.1 != Need::Main)] += cost(&packed);
        trace.spans.push(packed);
        if costs[0] > MAX_COST {
            costs[0] = trim_largest(&mut traces, packing);
        } else if costs[1] > MAX_OPTIONAL_COST {
            costs[1] = give_up_last(&mut traces);
        }
    })?;
    let mut held = FxHashMap::default();
    for (id, trace) in traces.into_inner() {
        held.extend(divide(id, trace, source, packing, has_ended));
    }
    Ok(held)
}

/// Gives what the main traces cost now.
#[cold]
fn trim_largest(traces: &mut FxHashMap<TraceId, Trace>, packing: &Packing) -> usize {
    let mut mains = Vec::from_iter(traces.values_mut().filter(|it| it.rank.1 == Need::Main));
    let costs = mains.iter().map(|it| it.spans.cost).collect();
    let share = fair_share(costs, MAX_COST / 4);
    for Trace { spans, targets, .. } in &mut mains {
        // The latest spans may yet be joined by their launches or their work.
        let latest = spans.kept.len() - spans.kept.len() / 8;
        let is_root =
            |id| targets.iter().any(|it| matches!(it, Target::Request(key, _) if key.1 == id));
        spans.trim(share, &packing.templates, |index, span| index >= latest || is_root(span.id));
    }
    mains.iter().map(|it| it.spans.cost).sum()
}

/// Gives what the optional traces cost now.
#[cold]
fn give_up_last(traces: &mut FxHashMap<TraceId, Trace>) -> usize {
    let optional = traces.iter().filter(|(_, it)| it.rank.1 != Need::Main);
    let mut optional = Vec::from_iter(optional.map(|(id, it)| (it.rank, it.spans.cost, *id)));
    optional.sort_unstable();
    let (mut kept, mut is_full) = (0, false);
    for (_, cost, id) in optional {
        is_full |= cost <= BUDGET && kept + cost > 2 * BUDGET;
        match is_full || cost > BUDGET {
            true => _ = traces.remove(&id),
            false => kept += cost,
        }
    }
    kept
}

/// The requests of a trace's targets.
fn divide(
    id: TraceId,
    Trace { targets, spans: mut all, far, .. }: Trace,
    source: &dyn Source,
    packing: &Packing,
    has_ended: bool,
) -> Vec<(Target, HeldRequest)> {
    let spans = std::mem::take(&mut all.kept);
    let parents = tree::parents(&spans);
    let indices = FxHashMap::from_iter(spans.iter().zip(0..).map(|(span, index)| (span.id, index)));
    let root_of = |target| match target {
        Target::Request(key, _) => indices.get(&key.1).copied(),
        Target::During(_, time) => {
            // Until the end, a marker with no parent may be waiting for it.
            let is_top = |(index, it): &(usize, &PackedSpan)| {
                parents[*index] == *index && it.kind.is_marker() && (it.is_root || has_ended)
            };
            let share = |it: &PackedSpan| (overlap((it.start, it.end), time), !it.start);
            spans.iter().enumerate().filter(is_top).max_by_key(|it| share(it.1)).map(|it| it.0)
        }
    };
    let found = Vec::from_iter(targets.into_iter().filter_map(|it| Some((it, root_of(it)?))));
    let mut requests = FxHashMap::from_iter(found.iter().map(|(_, root)| {
        let mut own = Spans::default();
        own.push(spans[*root].clone());
        (spans[*root].id, own)
    }));
    let places = Vec::from_iter(spans.iter().map(Place::of_packed).chain(far));
    let is_root = |place: &Place| requests.contains_key(&place.id);
    let roots = tree::request_roots(&places, is_root, |_, orphan| !orphan.is_root);
    for (index, root) in roots.into_iter().enumerate() {
        let own = root.filter(|it| *it != index).and_then(|it| requests.get_mut(&places[it].id));
        match (own, spans.get(index)) {
            (Some(own), Some(span)) => own.push(span.clone()),
            (Some(own), None) => own.far += 1,
            (None, _) => {}
        }
    }
    if let Some(largest) = requests.values_mut().max_by_key(|it| it.cost) {
        (largest.left_out, largest.left_out_work) = (all.left_out, all.left_out_work);
    }
    let requests = FxHashMap::from_iter(requests.into_iter().filter_map(|(root_id, mut own)| {
        let root = packing.templates.unpack(id, &own.kept[0]);
        own.left_out += source.missing(id, root.start)?;
        let mut request = Request::new(&root, own.kept[0].resource, &SizeFields::default());
        request.complete(own.kept[1..].iter().map(|span| packing.templates.descendant(span)));
        let generations = own.kept[1..].iter().filter_map(|span| Generation::of(span.whole()?));
        generations.for_each(|generation| request.add_generation(&generation));
        Some((root_id, HeldRequest::new(request, own, packing)))
    }));
    let held = |(target, root): (_, usize)| Some((target, requests.get(&spans[root].id)?.clone()));
    found.into_iter().filter_map(held).collect()
}
