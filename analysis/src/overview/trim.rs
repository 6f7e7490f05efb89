//! Leaves out the shortest spans of a request that has too many, and remembers when its device worked.

use std::collections::BTreeMap;

use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::{PackedSpan, Role, Span, SpanKind, SpanTemplates, keys, tree};
use rustc_hash::FxHashMap;

const MAX_BINS: u64 = 1024;
/// The page draws fewer lanes than this.
const MAX_STREAMS: usize = 128;

/// What a span counts for in a budget: one, or more if it has much text.
pub(super) fn cost(span: &PackedSpan) -> usize {
    1 + span.heap_bytes() / 400
}

/// The device work of one stream that is left out.
#[derive(Clone, Debug)]
pub struct LeftOutWork {
    /// The number of its process.
    pub process: u32,
    /// One of its spans, which tells the stream.
    pub example: Span,
    /// A bin is 2 to the power of this in nanoseconds.
    pub shift: u32,
    /// Its time in each bin since the epoch.
    pub bins: BTreeMap<u64, u64>,
}

impl LeftOutWork {
    fn add(&mut self, time @ (start, end): Interval) {
        let edge = |bin: Option<(&u64, _)>, or| bin.map_or(or, |(bin, _)| bin << self.shift);
        let first = edge(self.bins.first_key_value(), start).min(start);
        let last = edge(self.bins.last_key_value(), end).max(end);
        while (last - first) >> self.shift > MAX_BINS {
            self.shift += 1;
            for (bin, ns) in std::mem::take(&mut self.bins) {
                *self.bins.entry(bin / 2).or_default() += ns;
            }
        }
        for bin in start >> self.shift..=end >> self.shift {
            let bounds = (bin << self.shift, (bin << self.shift).saturating_add(1 << self.shift));
            let ns = self.bins.entry(bin).or_default();
            *ns = (*ns + overlap(time, bounds)).min(1 << self.shift);
        }
    }
}

/// Some spans of one trace. Their `resource` is the number of their process.
#[derive(Clone, Default)]
pub(super) struct Spans {
    pub kept: Vec<PackedSpan>,
    pub cost: usize,
    /// How many lie too far from their request's time to be held.
    pub far: u64,
    /// How many there was no room for.
    pub left_out: u64,
    pub left_out_work: BTreeMap<(u32, String), LeftOutWork>,
}

impl Spans {
    pub fn push(&mut self, span: PackedSpan) {
        self.cost += cost(&span);
        self.kept.push(span);
    }

    /// Keeps about `budget`: the spans that `is_needed`, errors and stalls, and then the longest. Each
    /// stays with its ancestors, device work with its launch, and a launch with its longest work.
    pub fn trim(
        &mut self,
        budget: usize,
        templates: &SpanTemplates,
        is_needed: impl Fn(usize, &PackedSpan) -> bool,
    ) {
        if self.cost <= budget {
            return;
        }
        let all = std::mem::take(&mut self.kept);
        let (parents, partners) = (tree::parents(&all), partners(&all, templates));
        let mut order = Vec::from_iter(0..all.len());
        order.sort_by_cached_key(|&index| {
            let span = &all[index];
            let stands_out =
                span.kind.is_added() || span.whole().is_some_and(|it| it.error.is_some());
            (!is_needed(index, span), !stands_out, !span.end.saturating_sub(span.start), span.id)
        });
        let (mut stays, mut spent) = (vec![false; all.len()], 0);
        for index in order {
            if spent >= budget && !is_needed(index, &all[index]) {
                break;
            }
            let mut next = vec![index];
            while let Some(index) = next.pop() {
                if !std::mem::replace(&mut stays[index], true) {
                    spent += cost(&all[index]);
                    next.extend([parents[index], partners[index]]);
                }
            }
        }
        self.cost = 0;
        for (span, stays) in all.into_iter().zip(stays) {
            if stays { self.push(span) } else { self.leave_out(&span, templates) }
        }
    }

    fn leave_out(&mut self, packed: &PackedSpan, templates: &SpanTemplates) {
        self.left_out += 1;
        if packed.kind != SpanKind::Work {
            return;
        }
        let (span, process) = (templates.unpack([0; 2], packed), packed.resource);
        if let Role::Work(work) = Role::of(&span)
            && !work.has_kernels()
        {
            let key = (process, work.stream_title());
            if self.left_out_work.len() >= MAX_STREAMS && !self.left_out_work.contains_key(&key) {
                return;
            }
            let shift = span.duration().max(1).ilog2();
            let new = || LeftOutWork { process, example: span.clone(), shift, bins: [].into() };
            let stream = self.left_out_work.entry(key).or_insert_with(new);
            stream.add((span.start, span.end.max(span.start)));
        }
    }
}

/// For device work, the index of its launch, and for a launch that of its longest work. For any other
/// span, its own.
fn partners(spans: &[PackedSpan], templates: &SpanTemplates) -> Vec<usize> {
    let launch_of = |span: &PackedSpan| {
        matches!(span.kind, SpanKind::Work | SpanKind::Call).then_some(())?;
        Some((span.resource, templates.unpack([0; 2], span).count(keys::GPU_CORRELATION_ID)?))
    };
    let launches = Vec::from_iter(spans.iter().map(launch_of));
    let length = |index: usize| spans[index].end.saturating_sub(spans[index].start);
    let mut longest = FxHashMap::default();
    for (index, launch) in launches.iter().enumerate().filter(|(_, it)| it.is_some()) {
        let known = longest.entry((launch, spans[index].kind == SpanKind::Call)).or_insert(index);
        *known = if length(index) > length(*known) { index } else { *known };
    }
    let partner = |(index, launch)| {
        let span: &PackedSpan = &spans[index];
        longest.get(&(launch, span.kind == SpanKind::Work)).copied().unwrap_or(index)
    };
    launches.iter().enumerate().map(partner).collect()
}

/// The largest size to which all of `sizes` can be cut, for a sum within `budget`.
pub(super) fn fair_share(mut sizes: Vec<usize>, mut budget: usize) -> usize {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = budget / (sizes.len() - index);
        if *size > share {
            return share;
        }
        budget -= size;
    }
    usize::MAX
}
