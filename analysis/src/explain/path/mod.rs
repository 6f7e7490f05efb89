//! Follows a request's critical path from its end backwards, over the host and its devices.
//!
//! Where the host waited, the path goes over to the work that ended the wait, and along the work
//! before that, until it meets some that had none before it. There it returns to the launch.

mod operations;
mod waits;

use kernspan_model::Text;
use rustc_hash::{FxHashMap, FxHashSet};

use super::breakdown::{Blame, Breakdown, Entry, Key, Phase, QUEUE_PHASE, Timeline};
use super::node::{Node, Part};
use super::others::{Lane, Others, Piece, covered};
use super::survey::Owners;
use super::tree::Tree;
use kernspan_model::CallKind;
use kernspan_model::intervals::Interval;
use operations::{Operation, launches_without_work, operations};

pub(super) const UNKNOWN_WORK: &str = "unknown work";
pub(super) const BETWEEN_STEPS: &str = "between steps";
pub(super) const START_LATENCY: &str = "start latency";

struct Walk<'a> {
    tree: &'a Tree<'a>,
    /// By their ends.
    operations: Vec<Operation<'a>>,
    /// The first operation of each call, by process and correlation id.
    launched: FxHashMap<(u32, u64), &'a Node>,
    has_waits: bool,
    /// Whether the root has other children on the host than calls.
    has_outline: bool,
    others: Others<'a>,
    owners: &'a Owners,
    /// All after this has been accounted for.
    cursor: u64,
    breakdown: Breakdown,
    timeline: Timeline,
}

/// `nodes` holds all beneath `root`, and `work` all device work of that time. Both may hold more.
pub fn follow<'a>(
    root: &'a Node,
    nodes: &[&'a Node],
    work: impl IntoIterator<Item = &'a Node>,
    owners: &Owners,
) -> (Breakdown, Timeline) {
    let tree = Tree::new(root, nodes);
    let operations = operations(&tree);
    let own: FxHashSet<_> = operations.iter().map(|it| it.node.key()).collect();
    let mut others: Vec<&Node> = work.into_iter().filter(|it| !own.contains(&it.key())).collect();
    others.extend(tree.0.iter().filter_map(|it| it.node.notes()).flat_map(|notes| &notes.others));
    let launched = operations.iter().rev();
    let launched =
        launched.filter_map(|it| Some(((it.node.process, it.work.correlation?), it.node)));
    let is_wait = |node: &Node| matches!(node.part, Part::Call(CallKind::Wait | CallKind::Poll, _));
    let outline = tree.0[0].children.iter().map(|child| tree.0[*child].node);
    let outline = outline.filter(|node| !matches!(node.part, Part::Call(..)));
    let outline: Vec<_> = outline.map(|node| (node.time(), node.name.clone())).collect();
    let mut walk = Walk {
        tree: &tree,
        launched: launched.collect(),
        operations,
        has_waits: tree.0.iter().any(|item| is_wait(item.node)),
        has_outline: !outline.is_empty(),
        others: Others::new(others),
        owners,
        cursor: root.end,
        breakdown: Breakdown { duration: root.duration(), size: root.size(), ..Default::default() },
        timeline: Timeline { outline, ..Timeline::default() },
    };
    (0..tree.0.len()).for_each(|item| walk.count(item));
    walk.breakdown.launches_without_work = launches_without_work(&tree);
    tree.host_path().iter().for_each(|stretch| walk.cross(stretch));
    (walk.breakdown, walk.timeline)
}

impl<'a> Walk<'a> {
    fn launched_by(&self, call: &Node) -> Option<&'a Node> {
        let Part::Call(_, Some(correlation)) = call.part else { return None };
        self.launched.get(&(call.process, correlation)).copied()
    }

    fn key(&self, index: usize) -> Key {
        let item = &self.tree.0[index];
        let (node, name) = (item.node, item.node.name.clone());
        let marker = || self.tree.0[item.parent].node.name.clone();
        match (&node.part, self.launched_by(node)) {
            (Part::Work(work), _) if work.is_copy => Key::Copy(name),
            (Part::Work(_), _) => Key::Kernel(name),
            (_, Some(launched)) if launched.work().is_some_and(|work| work.is_copy) => {
                Key::Copy(launched.name.clone())
            }
            (_, Some(launched)) => Key::Launch(launched.name.clone()),
            (Part::Call(CallKind::Wait | CallKind::Poll, _), _) => Key::Wait(name, marker()),
            (Part::Call(..), _) => Key::Call(name, marker()),
            (Part::StandIn(_), _) => Key::Step(name),
            _ if name == QUEUE_PHASE && node.is_phase() => Key::Queue(name),
            _ if !node.is_marker() || node.has_folded() || index == 0 && self.has_outline => {
                Key::Unknown(name)
            }
            _ => Key::Marker(name),
        }
    }

    fn phase(&self, item: usize) -> Text {
        self.tree.0[self.tree.0[item].phase].node.name.clone()
    }

    fn entry(&mut self, item: usize, key: Key) -> &mut Entry {
        let phase = self.phase(item);
        self.breakdown.entries.entry((phase, key)).or_default()
    }

    /// Adds an item to the totals, whether or not it is on the path.
    fn count(&mut self, index: usize) {
        let (root, item) = (self.tree.0[0].node, &self.tree.0[index]);
        let (node, key) = (item.node, self.key(index));
        let time = (node.start.max(root.start), node.end.min(root.end));
        let count = f64::from((root.start..=root.end).contains(&node.reach().0));
        let mut entry = Entry {
            total: self.tree.own_time(item, root.time()) as f64,
            count,
            ..Entry::default()
        };
        let phase = self.phase(index);
        let Phase { sums, is_step, has_folded, .. } =
            self.breakdown.phases.entry(phase).or_default();
        *is_step |= matches!(node.part, Part::StandIn(_));
        match &node.part {
            Part::Work(work) => {
                sums.device_ns += entry.total;
                sums.kernels += f64::from(!work.is_copy);
                sums.bytes += if work.is_copy { work.size as f64 } else { 0.0 };
                entry.size = count * work.size as f64;
                // What is usual for sharing was known then, and has been folded since.
                let was_judged = root.notes().is_some_and(|notes| notes.cause.is_some());
                let lane =
                    if was_judged { Lane::Noted } else { Lane::Engine(work.device, work.is_copy) };
                let pieces = self.others.during(lane, time);
                entry.shared = covered(&pieces) as f64;
                pieces.into_iter().for_each(|piece| self.blame(key.clone(), piece));
                self.timeline.device.push(node.time());
            }
            Part::Marker(Some(notes)) => {
                sums.device_ns += notes.folded.device_ns;
                sums.kernels += notes.folded.kernels;
                sums.bytes += notes.folded.bytes;
                *has_folded |= node.has_folded();
                sums.top_kernels.extend(notes.folded.top_kernels.iter().cloned());
                self.breakdown.is_folded |= node.has_folded() && root.kept().is_none();
            }
            Part::StandIn(_) if item.children.is_empty() => {
                self.breakdown.is_folded |= root.kept().is_none();
            }
            // These count for as long as they are on the path, and not while they wait for work.
            Part::Call(..) if matches!(key, Key::Copy(_)) => return,
            Part::Call(CallKind::Wait, _) => entry.total = 0.0,
            Part::Call(CallKind::Poll, _) => entry = Entry::default(),
            _ => {}
        }
        self.entry(index, key).add(&entry, 1.0);
    }

    /// Gives the time from `start` to the cursor to `key`, and returns what that was.
    fn spend(&mut self, start: u64, item: usize, key: Key) -> Interval {
        let time = (start.clamp(self.tree.0[0].node.start, self.cursor), self.cursor);
        if time.0 < time.1 {
            // Waits are not in the totals until they turn out to be on the path.
            let node = self.tree.0[item].node;
            let is_counted = match key {
                Key::Copy(_) => node.work().is_some(),
                Key::Wait(..) | Key::Behind(_) => false,
                Key::Queue(_) => key == self.key(item),
                Key::Unknown(_) => node.work().is_none(),
                _ => true,
            };
            let entry = self.entry(item, key.clone());
            entry.on_path += (time.1 - time.0) as f64;
            entry.total += if is_counted { 0.0 } else { (time.1 - time.0) as f64 };
            self.timeline.path.push((time, key));
            self.cursor = time.0;
        }
        time
    }

    fn owner(&self, other: &Node) -> Option<Text> {
        self.owners.get(&other.trace).map(|(name, _)| name.clone())
    }

    fn blame(&mut self, victim: Key, (time, other): Piece<'_>) {
        let (name, trace, owner) = (other.name.clone(), other.trace, self.owner(other));
        let process = self.owners.get(&trace).map_or(other.process, |(_, process)| *process);
        if time.0 < time.1 {
            self.timeline.blames.push(Blame { victim, time, name, trace, owner, process });
        }
    }
}
