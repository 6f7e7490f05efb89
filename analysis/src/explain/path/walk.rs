//! The state of the walk along a critical path, and its account of the time.

use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::{CallKind, Folded, Text};
use rustc_hash::FxHashMap;

use super::dependencies::Dependencies;
use super::operations::Operation;
use super::stall_index::Stalls;
use crate::explain::activity::{Blame, Entry, Key};
use crate::explain::breakdown::{Breakdown, Timeline};
use crate::explain::causes::batch::PREEMPTION;
use crate::explain::causes::copy::COPY;
use crate::explain::node::{Node, Part};
use crate::explain::others::{Lane, Others, Owners, Piece, covered};
use crate::explain::tree::Tree;

pub(super) struct Walk<'a, 'b> {
    pub tree: &'b Tree<'a>,
    /// What the own time of each of the tree's items counts as.
    pub keys: Vec<Key>,
    /// By their ends.
    pub operations: Vec<Operation<'a>>,
    pub dependencies: Dependencies,
    pub launched: Launched<'a>,
    pub stalls: Stalls,
    pub has_waits: bool,
    pub others: Others<'b>,
    pub owners: &'b Owners,
    /// All after this has been accounted for.
    pub cursor: u64,
    pub breakdown: Breakdown,
    pub timeline: Timeline<'a>,
}

/// The first operation of each call, by process and correlation id.
pub(super) struct Launched<'a>(pub FxHashMap<(u32, u64), &'a Node>);

impl<'a> Launched<'a> {
    pub fn by(&self, call: &Node) -> Option<&'a Node> {
        let Part::Call(_, Some(correlation)) = call.part else { return None };
        self.0.get(&(call.process, correlation)).copied()
    }
}

impl Walk<'_, '_> {
    pub fn phase(&self, item: usize) -> Text {
        self.tree.0[self.tree.0[item].phase].node.name.clone()
    }

    pub fn entry(&mut self, item: usize, key: Key) -> &mut Entry {
        let phase = self.phase(item);
        self.breakdown.entries.entry((phase, key)).or_default()
    }

    /// Adds an item to the totals, whether or not it is on the path.
    pub fn count(&mut self, index: usize) {
        let (root, item) = (self.tree.0[0].node, &self.tree.0[index]);
        let (node, key) = (item.node, self.keys[index].clone());
        let time = (node.start.max(root.start), node.end.min(root.end));
        let count = f64::from((root.start..=root.end).contains(&node.reach().0));
        let mut entry = Entry {
            total: self.tree.own_time(item, root.time()) as f64,
            count,
            ..Entry::default()
        };
        let phase = self.breakdown.phases.entry(self.phase(index)).or_default();
        phase.is_step |= matches!(node.part, Part::StandIn(..));
        if item.phase == index {
            phase.count += overlap(node.time(), root.time()) as f64 / node.duration().max(1) as f64;
        }
        let mut add = |sums: Folded, share: f64| {
            phase.device_ns += share * sums.device_ns as f64;
            phase.kernels += share * sums.kernels as f64;
            phase.bytes += share * sums.bytes as f64;
        };
        match &node.part {
            Part::Work(work) => {
                // A wait for a rank counts for as long as it is on the path.
                entry.total -= overlap(node.rank_wait(), time) as f64;
                let time = (time.0.max(node.rank_wait().1), time.1);
                // The sums of folded phases have all of a step, with the time of its launch.
                let untold_ns = work.folded.device_ns.saturating_sub(node.duration());
                let device_ns = entry.total as u64
                    + if work.is_step && entry.total > 0.0 { untold_ns } else { 0 };
                add(Folded { device_ns, ..work.folded }, 1.0);
                entry.size = count * work.size as f64;
                // What is usual for sharing was known then, and has been folded since.
                let was_judged = root.notes().is_some_and(|notes| notes.cause.is_some());
                let lane =
                    if was_judged { Lane::Noted } else { Lane::Engine(work.device, work.is_copy) };
                let pieces = self.others.during(lane, time);
                entry.shared = covered(&pieces) as f64;
                pieces.into_iter().for_each(|piece| self.blame(key.clone(), piece));
            }
            Part::Marker(Some(notes)) => {
                // A range of time may cut a marker.
                let inside =
                    overlap(node.time(), root.time()) as f64 / node.duration().max(1) as f64;
                add(notes.folded, if root.id == 0 { inside } else { 1.0 });
                let holder = notes.culprit.map(|it| Blame::request(key.clone(), time, "", it));
                self.timeline.blames.extend(holder);
                phase.has_folded |= node.has_folded();
                phase.top_kernels.extend(notes.top_kernels.iter().cloned());
                self.breakdown.is_folded |= node.has_folded() && !root.is_kept();
            }
            Part::StandIn(_, Some(share)) => {
                entry.count = share.steps as f64;
                entry.size = entry.count * share.members as f64;
            }
            Part::StandIn(..) => {
                self.breakdown.is_folded |= item.children.is_empty() && !root.is_kept()
            }
            Part::Call(CallKind::Wait, _) if !key.is(&COPY) => entry.total = 0.0,
            Part::Call(..) if self.is_counted_on_path(index) => entry = Entry::default(),
            // It counts for as long as it is on the path.
            Part::Stall(_) => return,
            Part::Call(..) | Part::Marker(None) | Part::Unmarked => {}
        }
        self.entry(index, key).add(&entry, 1.0);
    }

    /// The part of an item's time that went to the prefills of other requests.
    pub fn share_of_mates(&self, item: usize) -> f64 {
        let node = self.tree.0[item].node;
        let mate = node.share().and_then(|it| it.mate).filter(|_| !self.keys[item].is(&PREEMPTION));
        mate.map_or(0.0, |mate| (mate.ns as f64 / node.duration().max(1) as f64).min(1.0))
    }

    /// Waits and copies' calls count for as long as they are on the path, and not while their work runs.
    fn is_counted_on_path(&self, item: usize) -> bool {
        let node = self.tree.0[item].node;
        node.is_wait() || node.work().is_none() && self.keys[item].is(&COPY)
    }

    /// Whether [`count`](Self::count) has given `key` all the item's own time.
    pub fn is_counted_whole(&self, item: usize, key: &Key) -> bool {
        *key == self.keys[item] && !self.is_counted_on_path(item)
    }

    /// Gives the time from `start` to the cursor to `key`, and returns what that was.
    pub fn spend(&mut self, start: u64, item: usize, key: Key) -> Interval {
        let time = (start.clamp(self.tree.0[0].node.start, self.cursor), self.cursor);
        if time.0 < time.1 {
            let is_counted = self.is_counted_whole(item, &key);
            let entry = self.entry(item, key.clone());
            entry.on_path += (time.1 - time.0) as f64;
            entry.with_stalls += (time.1 - time.0) as f64;
            entry.total += if is_counted { 0.0 } else { (time.1 - time.0) as f64 };
            self.timeline.path.push((time, key, item));
            self.cursor = time.0;
        }
        time
    }

    pub fn owner(&self, other: &Node) -> Text {
        self.owners.get(&other.trace).map(|owner| owner.name.clone()).unwrap_or_default()
    }

    pub fn blame(&mut self, victim: Key, (time, other): Piece<'_>) {
        let (name, trace, owner) = (other.name.clone(), other.trace, self.owner(other));
        let process = self.owners.get(&trace).map_or(other.process, |owner| owner.process);
        if time.0 < time.1 {
            self.timeline.blames.push(Blame { victim, time, name, trace, owner, process });
        }
    }
}
