//! A request's own device work, in the order in which it ended.

use rustc_hash::FxHashMap;

use crate::explain::node::{Node, Part, Work};
use crate::explain::tree::Tree;
use crate::profile::Launches;

/// How far a device's clock may be from the host's.
pub(super) const CLOCK_SLACK_NS: u64 = 30_000;

/// One of the request's own device operations.
#[derive(Clone, Copy)]
pub(super) struct Operation<'a> {
    pub item: usize,
    pub node: &'a Node,
    /// The node's, here so that a search by it follows no pointers.
    pub end: u64,
    pub work: Work,
    /// The one before it in its stream.
    pub previous: Option<usize>,
    /// Whether the walk has been over it, and so over all that it waited for.
    pub is_crossed: bool,
}

pub(super) fn operations<'a>(tree: &Tree<'a>) -> Vec<Operation<'a>> {
    let calls = tree.0.iter().filter_map(|item| match item.node.part {
        Part::Call(_, Some(correlation)) => Some(((item.node.process, correlation), item.node)),
        _ => None,
    });
    let calls: FxHashMap<_, _> = calls.collect();
    let mut operations = Vec::new();
    for (item, node) in tree.0.iter().map(|it| it.node).enumerate() {
        let Some(mut work) = node.work().copied() else { continue };
        let call = work.correlation.and_then(|id| calls.get(&(node.process, id)));
        // CUDA's launch time is the middle of the call, which is far too late if that blocks.
        if let Some(call) = call.filter(|call| blocks(call, node)) {
            work.launch = work.launch.min(call.start);
        }
        operations.push(Operation {
            item,
            node,
            end: node.end,
            work,
            previous: None,
            is_crossed: false,
        });
    }
    operations.sort_by_key(|it| (it.end, it.node.start));
    let mut last = FxHashMap::default();
    for (index, operation) in operations.iter_mut().enumerate() {
        operation.previous = last.insert(operation.work.stream, index);
    }
    operations
}

pub(super) fn launches_without_work(tree: &Tree<'_>) -> u64 {
    let mut launches = Launches::default();
    for node in tree.0.iter().map(|item| item.node) {
        match node.part {
            Part::Call(kind, Some(id)) => {
                launches.note_call(node.process, id, kind, &node.name, node.duration())
            }
            Part::Work(Work { correlation: Some(id), .. }) => launches.note_work(node.process, id),
            _ => {}
        }
    }
    launches.missing()
}

/// Whether a call waited for its own copy, as even `cudaMemcpyAsync` does with pageable memory.
pub(super) fn blocks(call: &Node, launched: &Node) -> bool {
    launched.work().is_some_and(|work| work.is_copy)
        && launched.end <= call.end.saturating_add(CLOCK_SLACK_NS.min(call.duration() / 4))
}
