//! Which spans the engine still has open. That tells a span whose parent is yet to come from one
//! whose parent has been exported or folded.

use std::cell::OnceCell;

use kernspan_model::{TraceId, Traced};
use rustc_hash::FxHashSet;

/// It asks the engine only when it is asked itself, and then once.
pub(super) struct Unfinished<'a> {
    traced: &'a dyn Traced,
    traces_and_ids: OnceCell<(FxHashSet<TraceId>, FxHashSet<u64>)>,
}

impl<'a> Unfinished<'a> {
    pub fn new(traced: &'a dyn Traced) -> Self {
        Self { traced, traces_and_ids: OnceCell::new() }
    }

    pub fn has_trace(&self, trace: TraceId) -> bool {
        self.sets().0.contains(&trace)
    }

    pub fn has_span(&self, id: u64) -> bool {
        self.sets().1.contains(&id)
    }

    fn sets(&self) -> &(FxHashSet<TraceId>, FxHashSet<u64>) {
        self.traces_and_ids.get_or_init(|| {
            let mut sets = <(FxHashSet<_>, FxHashSet<_>)>::default();
            self.traced.open_spans(&mut |open| sets.extend([(open.trace, open.span)]));
            sets
        })
    }
}
