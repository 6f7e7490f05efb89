//! A request's spans as a tree, and the host's critical path through it.

use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::{CallKind, SpanKey, keys};
use rustc_hash::{FxHashMap, FxHashSet};

use super::node::{Node, Part};

const MAX_LISTENERS: usize = 4;

pub(super) struct Item<'a> {
    pub node: &'a Node,
    pub parent: usize,
    /// The nearest phase or stand-in that it is in, or the root. Phases inside a step do not count,
    /// and in a range of time each outermost marker does.
    pub phase: usize,
    /// Those on the host that it may have waited for, the last to end first.
    pub children: Vec<usize>,
}

/// The root is the first item.
pub(super) struct Tree<'a>(pub Vec<Item<'a>>);

/// What lies on both sides of a marker's own time.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Between {
    Polls,
    /// With one of their stand-ins.
    Steps(usize),
    Anything,
}

/// A time in which the request depended on an item, and on none of its children.
pub(super) struct Stretch {
    pub time: Interval,
    pub item: usize,
    pub between: Between,
}

impl<'a> Tree<'a> {
    /// What lies beneath `root`, and beneath the steps of its stand-ins. A root with no id is a
    /// range of time, and takes all that have no parent among `nodes`.
    pub fn new(root: &'a Node, nodes: &[&'a Node]) -> Self {
        let parents = nodes.iter().filter(|node| node.is_marker());
        let markers: FxHashMap<SpanKey, &Node> = parents.map(|node| (node.key(), *node)).collect();
        let mut below = FxHashMap::<SpanKey, Vec<&Node>>::default();
        for node in nodes.iter().filter(|node| node.key() != root.key()) {
            let parent = (node.trace, node.parent);
            let is_adopted = root.id == 0 && !markers.contains_key(&parent);
            below.entry(if is_adopted { root.key() } else { parent }).or_default().push(node);
        }

        let mut items = vec![Item { node: root, parent: 0, phase: 0, children: Vec::new() }];
        let mut entered = FxHashSet::default();
        let mut parent = 0;
        while let Some(&Item { node, phase, .. }) = items.get(parent) {
            let mut children = below.remove(&node.key()).unwrap_or_default();
            if let Part::StandIn(Some(step), _) = node.part {
                children.extend(markers.get(&step).filter(|_| entered.insert(step)));
            }
            children.sort_by_key(|child| (!child.end, child.start, child.id));
            let is_in_step = matches!(items[phase].node.part, Part::StandIn(..));
            // A stall takes no place among them: it is laid over the path afterwards.
            children.sort_by_key(|child| child.stall().is_some());
            let has_children = |child: &Node| {
                below.get(&child.key()).is_some_and(|all| all.iter().any(|it| it.stall().is_none()))
            };
            let listeners = listeners(node, &children, has_children);
            for (place, node) in children.into_iter().enumerate() {
                let index = items.len();
                let is_outermost = root.id == 0 && parent == 0 && node.is_marker();
                let is_phase =
                    is_outermost || node.is_phase() || matches!(node.part, Part::StandIn(..));
                let phase = if is_phase && !is_in_step { index } else { phase };
                items.push(Item { node, parent, phase, children: Vec::new() });
                let is_awaited = node.is_on_host_path() && place >= listeners;
                items[parent].children.extend(is_awaited.then_some(index));
            }
            parent += 1;
        }
        Self(items)
    }

    /// How much of `bounds` an item fills and none of its children does.
    pub fn own_time(&self, item: &Item<'_>, bounds: Interval) -> u64 {
        let (start, mut until) = (item.node.start.max(bounds.0), item.node.end.min(bounds.1));
        let mut own = until.saturating_sub(start);
        for child in item.children.iter().map(|child| self.0[*child].node) {
            own -= overlap(child.time(), (start, until));
            until = until.min(child.start);
        }
        own
    }

    /// Fills the root's time exactly, from its end backwards: of children that ran side by side, a
    /// span waited for the one that ended last.
    pub fn host_path(&self) -> Vec<Stretch> {
        let mut path = Vec::new();
        let (start, mut cursor) = self.0[0].node.time();
        // An item, how far back it reaches, its children not yet looked at, and the last one taken.
        let mut stack = vec![(0, start, self.0[0].children.iter(), None)];
        while let Some((item, start, children, later)) = stack.last_mut() {
            let (item, start) = (*item, *start);
            let child = children.by_ref().copied().find(|child| {
                let node = self.0[*child].node;
                overlap(node.time(), (start, cursor)) > 0 && !self.is_left_running(item, node)
            });
            let from = child.map_or(start, |child| self.0[child].node.end.min(cursor));
            if from < cursor {
                let between = self.between(child, *later);
                path.push(Stretch { time: (from, cursor), item, between });
            }
            (cursor, *later) = (from, child);
            match child.map(|index| (index, &self.0[index])) {
                Some((index, it)) => {
                    stack.push((index, it.node.start.max(start), it.children.iter(), None));
                }
                None => _ = stack.pop(),
            }
        }
        path
    }

    /// Whether a marker ran mostly after its parent, which so did not wait for it.
    fn is_left_running(&self, parent: usize, child: &Node) -> bool {
        let Item { node: parent, .. } = self.0[parent];
        let is_in_range = self.0[0].node.id == 0;
        !is_in_range
            && child.is_marker()
            && child.end.saturating_sub(parent.end) > child.duration() / 2
    }

    fn between(&self, earlier: Option<usize>, later: Option<usize>) -> Between {
        let Some((earlier, later)) = earlier.zip(later) else { return Between::Anything };
        match (&self.0[earlier].node.part, &self.0[later].node.part) {
            (Part::Call(CallKind::Poll, _), Part::Call(CallKind::Poll, _)) => Between::Polls,
            (Part::StandIn(..), Part::StandIn(..)) => Between::Steps(later),
            _ => Between::Anything,
        }
    }
}

/// How many of `children`, which come with the last to end first, only listened beside the others, as
/// an ASGI server's wait for a disconnect does. Such a marker has nothing inside it, and a sibling of
/// another name begins and ends within it. It ends with that sibling, or even after the parent: the
/// end of the request ended it, and not the other way round. Another SDK's span need not end so, since
/// a library may make one afterwards for what our markers cover.
fn listeners(parent: &Node, children: &[&Node], has_children: impl Fn(&Node) -> bool) -> usize {
    let listens = |(place, child): &(usize, &&Node)| {
        let outlives = child.end > parent.end || child.notes().is_some_and(|it| it.is_imported);
        let is_inside = |it: &&&Node| it.start > child.start && it.end <= child.end;
        let ends_it = |it: &&Node| outlives || child.end - it.end <= child.duration() / 100;
        let mut siblings = children[place + 1..].iter().filter(|it| it.is_on_host_path());
        parent.id != 0
            && child.is_marker()
            && child.name != keys::QUEUE
            && !child.has_folded()
            && !has_children(child)
            && siblings.find(is_inside).filter(|it| it.name != child.name).is_some_and(ends_it)
    };
    children.iter().enumerate().take(MAX_LISTENERS).take_while(listens).count()
}
