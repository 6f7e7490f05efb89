//! ITT tasks and NVTX ranges that were begun but not recorded, as in a disabled domain. Their end
//! calls carry no id, so without this stack each would end the recorded frame around it.

use super::stack::{Frame, Identity, Stack};

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    identity: Identity,
    number: u32,
}

#[repr(C)]
pub(crate) struct Skipped {
    entries: Stack<Entry>,
    /// How many there have been. A frame notes it, which orders the two stacks.
    pub count: u32,
}

impl Skipped {
    pub const UNALLOCATED: Self = Self { entries: Stack::UNALLOCATED, count: 0 };

    pub fn allocate(&mut self) -> bool {
        self.entries.allocate()
    }

    pub fn free(&mut self) {
        self.entries.free();
    }

    #[inline(always)]
    pub fn push(&mut self, identity: Identity) {
        if self.entries.is_full() {
            // So many open at once have been leaked, and the oldest is the likeliest.
            self.entries.remove(self.entries.depth().saturating_sub(1));
        }
        self.entries.push(Entry { identity, number: self.count });
        self.count = self.count.wrapping_add(1);
    }

    #[inline(always)]
    fn is_inside(entry: &Entry, frame: &Frame) -> bool {
        entry.number.wrapping_sub(frame.skipped_before) as i32 >= 0
    }

    /// Whether none was begun inside `frame` and is still open.
    #[inline(always)]
    pub fn has_none_inside(&self, frame: &Frame) -> bool {
        !self.entries.top().is_some_and(|entry| Self::is_inside(entry, frame))
    }

    /// The place of the entry that `matches`, if that is not `frame`, its innermost recorded match.
    #[inline(always)]
    pub fn find(
        &self,
        matches: impl Fn(&Identity) -> bool,
        frame: Option<&Frame>,
    ) -> Option<usize> {
        let (above, entry) = self.entries.find(|entry| matches(&entry.identity))?;
        frame.is_none_or(|frame| Self::is_inside(entry, frame)).then_some(above)
    }

    #[inline(always)]
    pub fn remove(&mut self, above: usize) {
        self.entries.remove(above);
    }
}
