//! Follows a request's critical path from its end backwards, over the host and its devices.
//!
//! Where the host waited, the path goes over to the work that ended the wait, and along the work
//! before that, until it meets some that had none before it. There it returns to the launch.

mod dependencies;
mod operations;
mod stall_index;
mod stalls;
mod waits;
mod walk;

use dependencies::Dependencies;
use kernspan_model::SpanKey;
use kernspan_model::intervals::{Interval, overlap};
use operations::{launches_without_work, operations};
use rustc_hash::FxHashSet;
use stall_index::Stalls;
use walk::{Launched, Walk};

use super::activity::Place;
use super::breakdown::{Breakdown, Timeline};
use super::causes::key_of;
use super::node::{Node, Part};
use super::others::{Others, Owners};
use super::tree::{Item, Tree};
use super::windows::Detail;

/// `nodes` holds all beneath `root`, and `work` all device work of that time. Both may hold more. With
/// `last`, the path ends at the start of that work.
pub(super) fn follow<'a>(
    root: &'a Node,
    nodes: &[&'a Node],
    work: impl IntoIterator<Item = &'a Node>,
    owners: &Owners,
    detail: Detail,
    last: Option<SpanKey>,
) -> (Breakdown, Timeline<'a>) {
    let (nodes, hidden): (Vec<&Node>, Vec<&Node>) = nodes.iter().partition(|it| detail.shows(it));
    let recorded = hidden.iter().filter(|_| detail == Detail::Steps).map(|it| it.reach());
    let recorded = recorded.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
    let tree = Tree::new(root, &nodes);
    let operations = operations(&tree);
    let own: FxHashSet<_> = operations.iter().map(|it| it.node.key()).collect();
    let mut others: Vec<&Node> =
        work.into_iter().filter(|it| detail.shows(it) && !own.contains(&it.key())).collect();
    others.extend(tree.0.iter().filter_map(|it| it.node.notes()).flat_map(|notes| &notes.others));
    let launched = operations.iter().rev();
    let launched =
        launched.filter_map(|it| Some(((it.node.process, it.work.correlation?), it.node)));
    let launched = Launched(launched.collect());
    let is_outline = |it: &Item<'_>| {
        it.parent == 0 && matches!(it.node.part, Part::Marker(_) | Part::StandIn(..))
    };
    let has_markers = tree.0[1..].iter().any(is_outline);
    let key = |(index, Item { node, parent, .. }): (usize, &Item<'_>)| {
        let (parent, launched) = (tree.0[*parent].node, launched.by(node));
        key_of(&Place { node, parent, launched, is_root_of_markers: index == 0 && has_markers })
    };
    let spans = tree.0.iter().map(|item| (item.node, item.parent)).collect();
    let mut walk = Walk {
        tree: &tree,
        stalls: Stalls::of(&tree),
        keys: tree.0.iter().enumerate().map(key).collect(),
        launched,
        dependencies: Dependencies::of(&tree, &operations),
        operations,
        has_waits: tree.0.iter().any(|item| item.node.is_wait()),
        others: Others::new(others),
        owners,
        cursor: root.end,
        breakdown: Breakdown {
            duration: root.duration(),
            in_window_ns: overlap(recorded, root.time()),
            ..Breakdown::default()
        },
        timeline: Timeline { spans, ..Timeline::default() },
    };
    (0..tree.0.len()).for_each(|item| walk.count(item));
    walk.breakdown.launches_without_work = launches_without_work(&tree);
    if let Some(last) =
        last.and_then(|key| walk.operations.iter().position(|it| it.node.key() == key))
    {
        walk.cross_device(last);
    }
    tree.host_path().iter().for_each(|stretch| walk.cross(stretch));
    (walk.breakdown, walk.timeline)
}

/// Gives a root the time of its request, which is its turn if it is a step. A request lasts until its
/// device work ends, and the result is then a wait for that work, to go beneath the root.
pub(super) fn fit_root(root: &mut Node, (first, end): Interval) -> Option<Node> {
    let start = std::mem::replace(&mut root.end, end);
    root.start = first;
    let (part, name) = (Part::Call(kernspan_model::CallKind::Wait, None), "its end".into());
    (start < end).then(|| Node { id: !root.id, parent: root.id, start, name, part, ..root.clone() })
}
