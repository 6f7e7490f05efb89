//! Finds the ranks' parts of one collective.
//!
//! Most have an id: a sequence number, or the trace of a server's step. The others are matched by their
//! times, and only while the ranks are in *lockstep*: each has run as many since the previous match.

use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::FxBuildHasher;

use super::{Arrival, Wait};
use crate::BoundedMap;

/// At least so many of the latest kinds of collective are remembered.
const MAX_KINDS: usize = 14_000;

/// Remembers what lockstep needs from one call to the next.
pub struct Matcher {
    /// By kind and rank.
    counts: BoundedMap<(u64, u32), u64>,
    /// By kind: the [`lead`] of the last match that was accepted, and of the last one at all.
    leads: BoundedMap<u64, [u64; 2]>,
}

impl Default for Matcher {
    fn default() -> Self {
        Self { counts: BoundedMap::new(MAX_KINDS), leads: BoundedMap::new(MAX_KINDS) }
    }
}

impl Matcher {
    /// Each arrival must pass through here, in its rank's order.
    pub fn count(&mut self, arrival: Arrival) -> Arrival {
        let count = self.counts.touch((arrival.kind, arrival.rank), u64::default);
        *count += 1;
        Arrival { ordinal: *count, ..arrival }
    }

    /// Takes each collective that has all its ranks out of `arrivals`, and shows its parts to `settle`.
    /// They have no wait if they only happened to run at one time.
    pub fn settle(
        &mut self,
        arrivals: &mut Vec<Arrival>,
        mut settle: impl FnMut(&Arrival, Option<Wait>),
    ) {
        let mut rest = Vec::new();
        for group in by_id(arrivals) {
            match group[0].id != 0 && has_each_rank(group) {
                true => group.iter().for_each(|it| settle(it, Some(wait(it, group, false)))),
                false => rest.extend_from_slice(group),
            }
        }
        arrivals.clear();
        rest.sort_by_key(|it| (it.kind, it.end));
        let mut rest = &rest[..];
        while let Some(first) = rest.first() {
            let group = rest.get(..first.size as usize).filter(|it| ran_together(it));
            match group {
                Some(group) => {
                    let is_match = self.is_in_lockstep(group);
                    group.iter().for_each(|it| settle(it, is_match.then(|| wait(it, group, true))));
                }
                None => arrivals.push(*first),
            }
            rest = &rest[group.map_or(1, <[_]>::len)..];
        }
    }

    fn is_in_lockstep(&mut self, group: &[Arrival]) -> bool {
        let (lead, leads) = (lead(group), self.leads.touch(group[0].kind, Default::default));
        let is_in_lockstep = leads.contains(&lead);
        *leads = [if is_in_lockstep { lead } else { leads[0] }, lead];
        is_in_lockstep
    }
}

/// The arrivals of each id.
pub(super) fn by_id(arrivals: &mut Vec<Arrival>) -> impl Iterator<Item = &[Arrival]> {
    arrivals.sort_unstable_by_key(|it| (it.communicator, it.id, it.rank, it.context.span));
    arrivals.dedup_by_key(|it| (it.context.trace, it.context.span));
    arrivals.chunk_by(|a, b| (a.communicator, a.id) == (b.communicator, b.id))
}

fn has_each_rank(group: &[Arrival]) -> bool {
    let mut ranks = Vec::from_iter(group.iter().map(|it| it.rank));
    ranks.sort_unstable();
    ranks.into_iter().eq(0..group[0].size)
}

/// `group` is in the order of the ends. They must be closer together than any part is long.
fn ran_together(group: &[Arrival]) -> bool {
    let [first, .., last] = group else { return false };
    let is_near = |it: &Arrival| it.start < first.end && last.end - first.end <= it.end - it.start;
    first.kind == last.kind && group.iter().all(is_near) && has_each_rank(group)
}

/// A hash of how far each rank's count is ahead of that of rank 0.
fn lead(group: &[Arrival]) -> u64 {
    let mut ordinals = Vec::from_iter(group.iter().map(|it| (it.rank, it.ordinal)));
    ordinals.sort_unstable();
    let mut hasher = FxBuildHasher.build_hasher();
    ordinals.iter().for_each(|(rank, it)| (rank, it.wrapping_sub(ordinals[0].1)).hash(&mut hasher));
    hasher.finish() | 1
}

fn wait(own: &Arrival, group: &[Arrival], is_inferred: bool) -> Wait {
    // Ranks on one device take turns, so one that has launched in time may still start late.
    let is_shared = group.iter().any(|it| it.rank != own.rank && it.device == own.device);
    let began = |it: &Arrival| it.start.max(it.launched);
    let arrival = |it: &Arrival| if is_shared { it.launched } else { began(it) };
    let awaited = group.iter().filter(|it| it.start <= own.end);
    let last = awaited.max_by_key(|it| (arrival(it), it.rank)).unwrap_or(own);
    let first = group.iter().min_by_key(|it| (arrival(it), it.rank)).unwrap_or(own);
    let other = [last, first].into_iter().find(|it| it.rank != own.rank);
    // A rank that has ended earlier than another by some time has not waited for that time.
    let lag = |early: &Arrival, late: &Arrival| {
        let kept_lead =
            if is_shared || own.ends_together { 0 } else { late.end.saturating_sub(early.end) };
        arrival(late).saturating_sub(began(early)).saturating_sub(kept_lead)
    };
    Wait {
        ns: lag(own, last).min(own.end.saturating_sub(began(own))),
        late_ns: lag(first, own),
        last_rank: last.rank,
        other: other.map(|it| it.context),
        is_inferred,
    }
}

#[cfg(test)]
mod tests {
    use kernspan_probe::SpanContext;

    use super::super::align_clocks;
    use super::*;

    /// Of two ranks with a card and a host each. An `id` of zero is a graph's.
    fn arrival(rank: u32, id: u64, [start, end]: [u64; 2]) -> Arrival {
        Arrival {
            context: SpanContext::new(1, 2 * end + u64::from(rank), true),
            host: rank,
            communicator: 1,
            rank,
            size: 2,
            id,
            kind: 1,
            ordinal: 0,
            device: rank.into(),
            ends_together: id != 0,
            launched: start,
            start,
            end,
        }
    }

    /// The start and the wait of each of rank 0's that was matched.
    fn waits(arrivals: impl IntoIterator<Item = Arrival>) -> Vec<(u64, u64)> {
        let (mut matcher, mut found) = (Matcher::default(), Vec::new());
        let mut arrivals = Vec::from_iter(arrivals.into_iter().map(|it| matcher.count(it)));
        matcher.settle(&mut arrivals, |it, wait| {
            found.extend(wait.filter(|_| it.rank == 0).map(|wait| (it.start, wait.ns)));
        });
        found.sort_unstable();
        found
    }

    #[test]
    fn graphs_are_matched_from_their_second_round_in_lockstep() {
        let round = |at: u64| [arrival(0, 0, [at, at + 90]), arrival(1, 0, [at + 30, at + 90])];
        assert_eq!(waits([100, 200, 300].into_iter().flat_map(round)), [(200, 30), (300, 30)]);
    }

    #[test]
    fn replicas_that_run_out_of_phase_do_not_wait_for_each_other() {
        let round = |at: u64| [arrival(0, 0, [at, at + 90]), arrival(1, 0, [at + 40, at + 130])];
        assert_eq!(waits([100, 200, 300].into_iter().flat_map(round)), [(200, 0), (300, 0)]);
    }

    #[test]
    fn steps_that_need_not_end_together_say_nothing_of_clocks() {
        let stages = [arrival(0, 1, [100, 120]), arrival(1, 1, [100, 140])];
        let mut arrivals = stages.map(|it| Arrival { ends_together: false, ..it }).to_vec();
        assert_eq!(align_clocks(&mut arrivals), []);
        assert_eq!(waits(arrivals), [(100, 0)]);
    }

    #[test]
    fn a_host_gets_the_first_ones_clock_through_another() {
        let on = |host: u32, it| Arrival { host, ..it };
        let mut arrivals = vec![
            on(0, arrival(0, 1, [100, 200])),
            on(1, arrival(1, 1, [1100, 1200])),
            on(1, arrival(0, 2, [1300, 1400])),
            on(2, arrival(1, 2, [5300, 5400])),
        ];
        let offsets =
            align_clocks(&mut arrivals).into_iter().map(|it| (it.host, it.reference, it.ns));
        assert_eq!(Vec::from_iter(offsets), [(1, 0, 1000), (2, 0, 5000)]);
    }

    #[test]
    fn graphs_that_only_happen_to_overlap_are_not_matched() {
        let runs = |rank, length: u64| {
            (0..3000 / length).map(move |it| arrival(rank, 0, [it * length, (it + 1) * length - 1]))
        };
        assert_eq!(waits(runs(0, 100).chain(runs(1, 30))), []);
    }

    #[test]
    fn a_clock_that_drifts_is_followed() {
        // Over the run, rank 1's clock gains twice as much as that rank is late.
        let round = |number: u64| {
            let (at, ahead) = (1_000_000 * number, 5_000_000_000 + 100 * number);
            let end = at + 500_000;
            [arrival(0, number, [at, end]), arrival(1, number, [at + 100_000 + ahead, end + ahead])]
        };
        let mut arrivals = Vec::from_iter((1..=2000).flat_map(round));
        let offsets = align_clocks(&mut arrivals);
        assert_eq!((offsets.len(), offsets[0].host, offsets[0].ns), (1, 1, 5_000_100_100));
        let waits = waits(arrivals);
        assert_eq!(waits.len(), 2000);
        assert!(waits.iter().all(|(_, ns)| ns.abs_diff(100_000) < 4000), "{waits:?}");
    }
}
