//! Stores and reads a context's `tracestate`, in the ring of the process's owning copy.

use crate::trace_state::{Member, members};
use crate::{Loss, SpanContext, process};

impl SpanContext {
    /// The same span with the `tracestate` of this header.
    pub fn with_tracestate(self, header: &[u8]) -> Self {
        self.with_members(|| members(header))
    }

    /// The same, from the keys and values that `members` gives each time it is called.
    #[inline(never)]
    pub fn with_members<'a, I: Iterator<Item = Member<'a>>>(self, members: impl Fn() -> I) -> Self {
        let (state_id, is_whole) = process::owner().trace_states.store_members(members);
        if !is_whole {
            process::count_loss(Loss::Cut, 1);
        }
        Self { state_id, ..self }
    }

    /// Lends its `tracestate`, unless it has none or that has been overwritten.
    pub fn read_tracestate<R>(&self, read: impl FnOnce(&[u8]) -> R) -> Option<R> {
        (self.state_id != 0).then(|| process::owner().trace_states.read(self.state_id, read))?
    }

    /// A copy of what [`read_tracestate`](Self::read_tracestate) lends.
    pub fn tracestate(&self) -> Option<String> {
        self.read_tracestate(|text| String::from_utf8_lossy(text).into_owned())
    }
}
