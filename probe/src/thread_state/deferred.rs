//! The innermost spans of a thread, while they have no frames on its stack yet.

use std::num::NonZeroU64;

use crate::MAX_DEPTH;
use crate::segment::CHUNK_RECORDS;

const MAX_DEFERRED: usize = 8;

#[repr(C)]
pub(crate) struct Deferred {
    /// At most [`MAX_DEFERRED`].
    count: usize,
    /// The records of the chunk and the deferred frames together must stay below this.
    limit: usize,
    /// Their ids, innermost last. The first is zero, and stands for none.
    ids: [u64; 1 + MAX_DEFERRED],
}

impl Deferred {
    pub const NONE: Self = Self { count: 0, limit: 0, ids: [0; _] };

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Must follow any change of the stack's depth. A root needs a frame at once.
    #[inline(always)]
    pub fn allow_above(&mut self, depth: usize) {
        let is_allowed = (1..=MAX_DEPTH - MAX_DEFERRED).contains(&depth);
        // After a span's first record there must be room for its end, the frames' ends and a `GAP`.
        self.limit = if is_allowed { CHUNK_RECORDS - depth - 2 } else { 0 };
    }

    /// Adds a span if the chunk, with so many `records` besides the span's first, has room.
    #[inline(always)]
    pub fn push_within(&mut self, id: u64, records: usize) -> bool {
        let has_room = self.count < MAX_DEFERRED && records + self.count < self.limit;
        if has_room {
            self.count += 1;
            self.ids[self.count] = id;
        }
        has_room
    }

    #[inline(always)]
    pub fn pop_if_last(&mut self, id: NonZeroU64) -> Option<()> {
        // SAFETY: `push_within` keeps the count in range, and the id at zero is never popped.
        (unsafe { *self.ids.get_unchecked(self.count) } == id.get()).then(|| self.count -= 1)
    }

    /// Outermost first.
    #[inline(always)]
    pub fn take(&mut self) -> &[u64] {
        &self.ids[1..][..std::mem::take(&mut self.count)]
    }
}
