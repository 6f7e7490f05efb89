//! What work and waits depended on, by the program's own events and stream waits.
//!
//! The calls are replayed in the order of their correlation ids, which is the order in which the driver
//! got them. Operations are numbered by their ends, so of several dependencies the highest counts.

use rustc_hash::FxHashMap;

use super::operations::Operation;
use crate::explain::node::Part;
use crate::explain::tree::Tree;

#[derive(Default)]
pub(super) struct Dependencies {
    /// Whether the vendor said which streams and events the request's calls were about.
    pub are_recorded: bool,
    /// By the item of an operation, or of a call that waited on the host: the last operation before it.
    pub awaited: FxHashMap<usize, usize>,
}

impl Dependencies {
    pub fn of(tree: &Tree<'_>, operations: &[Operation<'_>]) -> Self {
        let calls =
            tree.0.iter().map(|it| it.node).enumerate().filter_map(|(item, node)| {
                match node.part {
                    Part::Call(_, Some(id)) if node.objects.context != 0 => {
                        Some((node.process, id, item, None))
                    }
                    _ => None,
                }
            });
        let mut order = Vec::from_iter(calls);
        if order.is_empty() {
            return Self::default();
        }
        order.extend(operations.iter().enumerate().filter_map(|(index, it)| {
            Some((it.node.process, it.work.correlation?, it.item, Some(index)))
        }));
        order.sort_unstable_by_key(|(process, id, _, operation)| (*process, *id, *operation));

        // The last operation that each stream has to finish, and that each event stands for.
        let [mut streams, mut events] = [(); 2].map(|()| FxHashMap::<_, Option<usize>>::default());
        let mut awaited = FxHashMap::default();
        for (process, _, item, operation) in order {
            let node = tree.0[item].node;
            let stream = node.objects.stream.map(|id| streams.entry((process, id)).or_default());
            let event = node.objects.event.map(|id| events.entry((process, id)).or_default());
            let last = match (stream, event) {
                (Some(stream), Some(event)) if node.name.contains("Record") => {
                    *event = *stream;
                    None
                }
                (Some(stream), Some(event)) => {
                    *stream = (*stream).max(*event);
                    None
                }
                (Some(stream), None) => std::mem::replace(stream, (*stream).max(operation)),
                (None, event) => event.and_then(|it| *it),
            };
            awaited.extend(last.map(|last| (item, last)));
        }
        Self { are_recorded: true, awaited }
    }
}
