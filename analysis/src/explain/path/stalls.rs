//! Lays stalls over the host's stretches of the critical path.
//!
//! A stall takes its time from whatever span the path is in, so nothing is counted twice. One that
//! lies beside the path, as while the device is busy, takes none.

use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::stall::StallKind;

use super::walk::Walk;
use crate::explain::activity::Key;
use crate::explain::breakdown::Witness;
use crate::explain::causes::host::MARKER;
use crate::explain::causes::unaccounted::UNKNOWN;
use crate::explain::tree::Tree;

/// Of so many stalls at one time, the rest are left out. It bounds the work for a stretch.
const MAX_AT_ONCE: usize = 64;

/// The items that are stalls, by their starts, each with the latest end so far.
pub(super) struct Stalls(Vec<(usize, u64)>);

impl Stalls {
    pub fn of(Tree(items): &Tree<'_>) -> Self {
        let mut stalls =
            Vec::from_iter((1..items.len()).filter(|it| items[*it].node.stall().is_some()));
        stalls.sort_by_key(|it| items[*it].node.start);
        let mut latest = 0;
        let with_latest = |it: usize| {
            latest = items[it].node.end.max(latest);
            (it, latest)
        };
        Self(stalls.into_iter().map(with_latest).collect())
    }

    /// Those that delayed `item` in the last moment before `end`, and since when that set has held.
    fn before(&self, tree: &Tree<'_>, item: usize, (start, end): Interval) -> (u64, Vec<usize>) {
        let begun = &self.0[..self.0.partition_point(|(it, _)| tree.0[*it].node.start < end)];
        let (mut since, mut found) = (start, Vec::new());
        let mut earlier = begun.iter().rev().take(MAX_AT_ONCE * MAX_AT_ONCE);
        while let Some((stall, _)) = earlier.next().filter(|(_, latest)| *latest > since) {
            let node = tree.0[*stall].node;
            if node.end > since && found.len() < MAX_AT_ONCE && has_delayed(tree, *stall, item) {
                since = since.max(if node.end < end { node.end } else { node.start });
                found.extend((node.end >= end).then_some(*stall));
            }
        }
        found.sort_by_key(|it| (tree.0[*it].node.stall().map(|stall| stall.kind), !*it));
        (since, found)
    }
}

/// A stall delays its parent, and what lies beneath that on the same thread. One with no thread kept
/// the request waiting, and delays all that no thread was working on.
fn has_delayed(Tree(items): &Tree<'_>, stall: usize, item: usize) -> bool {
    let (parent, stall, node) = (items[stall].parent, items[stall].node, items[item].node);
    let is_sleep = stall.stall().is_some_and(|it| it.kind == StallKind::Blocked);
    let is_alike = match stall.thread {
        0 => node.thread == 0 || node.notes().is_some_and(|notes| notes.is_async),
        thread => (node.process, node.thread) == (stall.process, thread),
    };
    let mut ancestors =
        std::iter::successors(Some(item), |it| (*it > 0).then(|| items[*it].parent));
    // To sleep is what a wait for the device is for.
    item == parent && !node.is_wait()
        || is_alike && !(is_sleep && node.is_wait()) && ancestors.any(|it| it == parent)
}

impl Walk<'_, '_> {
    /// Like [`spend`](Self::spend) for the host's time, of which stalls get their part.
    pub(super) fn spend_on_host(&mut self, start: u64, item: usize, key: &Key) {
        let start = start.max(self.tree.0[0].node.start);
        while self.cursor > start {
            let (since, stalls) = self.stalls.before(self.tree, item, (start, self.cursor));
            let time = (since, self.cursor);
            stalls.into_iter().for_each(|stall| self.cross_stall(time, stall, item, key));
            self.spend(since, item, key.clone());
        }
    }

    /// Gives a stall its share of `time`, as far as other stalls have left any.
    fn cross_stall(&mut self, time: Interval, index: usize, item: usize, key: &Key) {
        let node = self.tree.0[index].node;
        let Some(stall) = node.stall() else { return };
        let share = stall.ns as f64 / node.duration().max(1) as f64;
        let start = self.cursor.saturating_sub((overlap(time, time) as f64 * share) as u64);
        let taker = match stall.kind {
            // With no marker there, only the sample shows that the time went to the host's work.
            StallKind::Running if key.is(&UNKNOWN) => Key::new(&MARKER, key.name.clone()),
            StallKind::Running => key.clone(),
            _ => self.keys[index].clone(),
        };
        let (start, end) = self.spend(start.max(time.0), item, taker.clone());
        if taker != *key && self.is_counted_whole(item, key) {
            self.entry(item, key.clone()).total -= (end - start) as f64;
        }
        self.timeline.witnesses.push(Witness { key: taker, time: (start, end), stall });
    }
}
