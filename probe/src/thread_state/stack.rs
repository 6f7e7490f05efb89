//! The spans that are current on one thread, innermost last.

use std::alloc::{GlobalAlloc, Layout, System};
use std::{ptr, slice};

use crate::{MAX_DEPTH, SpanContext};

/// How the caller will find a frame again.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// By its [`Token`](crate::writer::Token).
    Guarded,
    /// As the innermost ITT task of its domain.
    IttTask,
    /// By its key.
    IttRegion,
    /// As the innermost NVTX range of a domain, which is its key.
    NvtxRange,
}

/// What a frame is found by.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    /// Its token, or the caller's own id for it.
    pub key: u64,
    /// The id of its domain. A guarded frame needs none.
    pub domain: u32,
    pub kind: Kind,
}

impl Identity {
    #[inline(always)]
    pub fn guarded(key: u64) -> Self {
        Self { key, domain: 0, kind: Kind::Guarded }
    }
}

/// Where a frame's span was begun, which decides how records reach it.
#[repr(u8)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// By the frame itself.
    Here,
    /// By [`open`](crate::writer::open), on any thread.
    Opened,
    /// By another SDK, process or session.
    Foreign,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Frame {
    pub context: SpanContext,
    /// The other SDK's span that was current when the frame was pushed, or zero.
    pub ambient: u64,
    pub identity: Identity,
    /// The count of skipped frames when it was pushed. A guarded frame needs none.
    pub skipped_before: u32,
    pub origin: Origin,
}

/// The frames are on the heap: so much thread-local data would eat into small thread stacks. They
/// come from the system allocator, which all copies of the probe have in common.
#[repr(C)]
pub(crate) struct Stack<T> {
    frames: *mut T,
    depth: usize,
    /// [`MAX_DEPTH`] once allocated.
    capacity: usize,
}

impl<T: Copy> Stack<T> {
    const LAYOUT: Layout = Layout::new::<[T; MAX_DEPTH]>();
    pub const UNALLOCATED: Self = Self { frames: ptr::dangling_mut(), depth: 0, capacity: 0 };

    pub fn allocate(&mut self) -> bool {
        if self.capacity == 0 {
            // SAFETY: the layout is not empty.
            let frames = unsafe { System.alloc(Self::LAYOUT) };
            if !frames.is_null() {
                *self = Self { frames: frames.cast(), depth: 0, capacity: MAX_DEPTH };
            }
        }
        self.capacity != 0
    }

    pub fn free(&mut self) {
        if self.capacity != 0 {
            // SAFETY: `allocate` got the pointer with this layout, and it is forgotten below.
            unsafe { System.dealloc(self.frames.cast(), Self::LAYOUT) };
        }
        *self = Self::UNALLOCATED;
    }

    #[inline(always)]
    pub fn depth(&self) -> usize {
        self.depth
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.depth >= self.capacity
    }

    #[inline(always)]
    pub fn frames(&self) -> &[T] {
        // SAFETY: the first `depth` frames were written by `push`.
        unsafe { slice::from_raw_parts(self.frames, self.depth) }
    }

    pub fn frames_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `frames`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.frames, self.depth) }
    }

    #[inline(always)]
    pub fn top(&self) -> Option<&T> {
        self.frames().last()
    }

    /// The innermost frame that `matches`, and how many frames lie above it.
    #[inline(always)]
    pub fn find(&self, matches: impl Fn(&T) -> bool) -> Option<(usize, &T)> {
        self.frames().iter().rev().enumerate().find(|(_, frame)| matches(frame))
    }

    #[inline(always)]
    pub fn push(&mut self, frame: T) {
        if !self.is_full() {
            // SAFETY: the index is below the capacity.
            unsafe { self.frames.add(self.depth).write(frame) };
            self.depth += 1;
        }
    }

    /// Removes a frame that [`find`](Self::find) gave. Guards may be dropped in any order.
    #[inline(always)]
    pub fn remove(&mut self, above: usize) {
        if above > 0 {
            self.shift_down(above);
        }
        self.depth = self.depth.saturating_sub(1);
    }

    #[cold]
    fn shift_down(&mut self, above: usize) {
        let first_kept = self.depth - above;
        self.frames_mut().copy_within(first_kept.., first_kept - 1);
    }
}
