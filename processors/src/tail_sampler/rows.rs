//! Merges a request's consecutive stand-ins of one name into one span, a *row*.
//!
//! An outline has only rows. A request that is kept has a stand-in for each step, unless its steps
//! count tokens: there is then one for each token, and only those that tell something stay apart.

use kernspan_model::batch::{Mate, StandIn};
use kernspan_model::{PackedSpan, Span, SpanTemplates, keys};
use rustc_hash::{FxHashMap, FxHashSet};

/// A step has held a request up if the wait for its end was so many times the usual one.
const HOLD_UP: u64 = 2;
/// So many such steps stay apart in a request that is kept, and in an outline.
const HOLD_UPS: [usize; 2] = [8, 1];
/// A request that is kept also has so many steps of its own prefill, and of those it waited behind.
const PREFILLS: usize = 4;

/// The indices of the stand-ins that count tokens and stay apart.
pub(super) fn telling(
    spans: &[PackedSpan],
    templates: &SpanTemplates,
    is_kept: bool,
) -> FxHashSet<usize> {
    let (mut decodes, mut prefills) = (Vec::new(), Vec::new());
    let mut last_ends = FxHashMap::default();
    for (index, span) in spans.iter().enumerate() {
        if span.stand_in().is_some_and(StandIn::counts_tokens) {
            let since = last_ends.insert(span.parent, span.end).unwrap_or(span.start);
            match templates.name(span) == keys::DECODE {
                true => decodes.push((span.end.saturating_sub(since), index)),
                false => prefills.push((span.end.saturating_sub(span.start), index)),
            }
        }
    }
    decodes.sort_unstable_by(|a, b| b.cmp(a));
    prefills.sort_unstable_by(|a, b| b.cmp(a));
    // The lower quartile, since a few long steps can be half of a short request's.
    let usual = decodes.get(decodes.len() * 3 / 4).map_or(0, |(ns, _)| *ns);
    let has_held_up = |(ns, _): &&(u64, usize)| *ns >= HOLD_UP * usual || decodes.len() == 1;
    let hold_ups = decodes.iter().take_while(has_held_up).take(HOLD_UPS[usize::from(!is_kept)]);
    let prefills = prefills.iter().take(if is_kept { PREFILLS } else { 0 });
    hold_ups.chain(prefills).map(|(_, index)| *index).collect()
}

pub(super) struct Row {
    /// That of its first stand-in, in the request.
    pub index: usize,
    pub span: Span,
    /// Its `members` are a sum so far.
    sums: StandIn,
    longest_ns: u64,
    largest_mate_ns: u64,
}

impl Row {
    pub fn new(index: usize, span: Span, first: &StandIn) -> Self {
        let (longest_ns, largest_mate_ns) = (span.duration(), first.mate.map_or(0, |it| it.ns));
        Self { index, span, sums: *first, longest_ns, largest_mate_ns }
    }

    pub fn add(&mut self, packed: &PackedSpan, next: &StandIn) {
        let Self { span, sums, .. } = self;
        (span.start, span.end) = (span.start.min(packed.start), span.end.max(packed.end));
        sums.steps += next.steps;
        sums.members += next.members;
        sums.tokens += next.tokens;
        let ns = packed.end.saturating_sub(packed.start);
        if next.counts_tokens() && ns > self.longest_ns {
            (self.longest_ns, sums.step) = (ns, next.step);
        }
        if let Some(mate) = next.mate {
            let largest = sums.mate.filter(|_| self.largest_mate_ns >= mate.ns).unwrap_or(mate);
            self.largest_mate_ns = self.largest_mate_ns.max(mate.ns);
            sums.mate = Some(Mate { ns: sums.mate.map_or(0, |it| it.ns) + mate.ns, ..largest });
        }
    }

    pub fn finish(mut self) -> Span {
        let members = (self.sums.members as f64 / self.sums.steps as f64).round() as u64;
        StandIn { members, ..self.sums }.write_on(&mut self.span);
        self.span
    }
}
