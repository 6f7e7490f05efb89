//! Finds the stalls that delayed a span at some time.

use kernspan_model::intervals::Interval;
use kernspan_model::stall::StallKind;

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
    pub fn before(
        &self,
        tree: &Tree<'_>,
        item: usize,
        (start, end): Interval,
    ) -> (u64, Vec<usize>) {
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
