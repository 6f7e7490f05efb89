//! The `tracestate`s of one process, by the ids that its contexts have for them.

use kernspan_model::{BoundedMap, TraceState};

/// After so many bytes have been added, the entries that were not used meanwhile are evicted.
const GENERATION_BYTES: usize = 8 << 20;
/// An entry in the table, and its two allocations.
const OVERHEAD_BYTES: usize = 96;

#[derive(Default)]
pub(super) struct TraceStates {
    texts: BoundedMap<u32, TraceState>,
    new_bytes: usize,
}

impl TraceStates {
    pub fn remember(&mut self, id: u32, text: &[u8]) {
        if self.get(id).is_none_or(|known| known.as_bytes() != text) {
            self.insert(id, text.into());
        }
    }

    pub fn get(&mut self, id: u32) -> Option<&TraceState> {
        if let Some(state) = self.texts.take_old(&id) {
            self.insert(id, state);
        }
        self.texts.get(&id)
    }

    fn insert(&mut self, id: u32, state: TraceState) {
        self.new_bytes += OVERHEAD_BYTES + state.len();
        self.texts.insert(id, state);
    }

    pub fn is_full(&self) -> bool {
        self.new_bytes >= GENERATION_BYTES
    }

    /// Evicts the entries that have not been used since the last call, unless they are
    /// `still_open`.
    pub fn evict_unused(&mut self, still_open: impl Iterator<Item = u32>) {
        still_open.for_each(|id| _ = self.get(id));
        self.texts.evict(drop);
        self.new_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_texts_that_are_open_used_or_recent_are_kept() {
        let mut states = TraceStates::default();
        for id in 1..20_000 {
            states.remember(id, format!("a={id:04000}").as_bytes());
            states.get(2);
            if states.is_full() {
                states.evict_unused([1].into_iter());
            }
        }
        let kept = [1, 2, 3, 18_000].map(|id| states.get(id).is_some());
        assert_eq!(kept, [true, true, false, true]);
        assert!(states.texts.values().count() * 4000 < 2 * GENERATION_BYTES);
    }
}
