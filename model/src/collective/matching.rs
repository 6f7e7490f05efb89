//! Finds the ranks' parts of one collective.
//!
//! Most have an id: a sequence number, or the trace of a server's step. The others are matched by their
//! times, and only while the ranks are in *lockstep*: each has run as many since the previous match.

use std::hash::{BuildHasher, Hash, Hasher};

use rustc_hash::FxBuildHasher;

use super::{Arrival, Wait};
use crate::BoundedMap;

/// The size of a generation of kinds of collective.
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
    let arrival = |it: &Arrival| if is_shared { it.launched } else { it.start.max(it.launched) };
    let awaited = group.iter().filter(|it| it.start <= own.end);
    let last = awaited.max_by_key(|it| (arrival(it), it.rank)).unwrap_or(own);
    let first = group.iter().min_by_key(|it| (arrival(it), it.rank)).unwrap_or(own);
    let other = [last, first].into_iter().find(|it| it.rank != own.rank);
    Wait {
        ns: arrival(last).min(own.end).saturating_sub(own.start.max(own.launched)),
        late_ns: arrival(own) - arrival(first),
        last_rank: last.rank,
        other: other.map(|it| it.context),
        is_inferred,
    }
}
