//! The spans of one trace as a tree, by their indices in a list. Files may hold any ids, so nothing
//! here assumes that parents exist or that they form no cycle.

use rustc_hash::FxHashMap;

use crate::SpanKind;

/// What places a span in its trace.
pub trait TreeNode {
    /// Its span id, its parent's or zero, and its kind.
    fn place(&self) -> (u64, u64, SpanKind);
}

/// The index of each span's parent, or its own where the parent is not in `spans`.
pub fn parents(spans: &[impl TreeNode]) -> Vec<usize> {
    // Most spans are no parent, and need not be in the table.
    let mut indices: FxHashMap<u64, Option<usize>> = FxHashMap::default();
    for siblings in spans.chunk_by(|a, b| a.place().1 == b.place().1) {
        indices.insert(siblings[0].place().1, None);
    }
    let places = spans.iter().map(TreeNode::place).enumerate();
    for (index, (id, ..)) in places.clone().filter(|(_, (.., kind))| kind.is_marker()) {
        if let Some(place) = indices.get_mut(&id) {
            *place = Some(index);
        }
    }
    places.map(|(index, (_, parent, _))| indices[&parent].unwrap_or(index)).collect()
}

/// For each span, the nearest of itself and its ancestors at which `stops` holds, or else the topmost.
pub fn nearest(parents: &[usize], stops: impl Fn(usize) -> bool) -> Vec<usize> {
    const UNKNOWN: usize = usize::MAX;
    let (mut found, mut path) = (vec![UNKNOWN; parents.len()], Vec::new());
    for mut index in 0..parents.len() {
        // Marking the path as it is walked also ends a cycle.
        while found[index] == UNKNOWN {
            found[index] = index;
            if stops(index) {
                break;
            }
            path.push(index);
            index = parents[index];
        }
        let top = found[index];
        path.drain(..).for_each(|below| found[below] = top);
    }
    found
}

/// Divides a trace into requests: for each span, the index of its request's root.
///
/// A span with no parent in `spans` is a root if `is_root` accepts it. If not, it is an orphan. The
/// trace's own root, which has no parent id, takes the orphans that `adopts(root, orphan)` allows.
pub fn request_roots<T: TreeNode>(
    spans: &[T],
    is_root: impl Fn(&T) -> bool,
    adopts: impl Fn(&T, &T) -> bool,
) -> Vec<Option<usize>> {
    let trace_root = spans.iter().position(|span| span.place().1 == 0 && is_root(span));
    let root_of = |top: usize| {
        let adopter = trace_root.filter(|root| *root == top || adopts(&spans[*root], &spans[top]));
        adopter.or(is_root(&spans[top]).then_some(top))
    };
    nearest(&parents(spans), |_| false).into_iter().map(root_of).collect()
}
