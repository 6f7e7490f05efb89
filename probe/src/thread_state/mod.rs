//! The state of one traced thread: its position in the pool, and its stack of current spans.
//!
//! The owning copy of the probe creates and retires it, and every copy's [`writer`](crate::writer)
//! changes it in place. So its layout is part of [`WIRE_VERSION`](crate::WIRE_VERSION).

mod deferred;
pub(crate) mod skipped;
pub(crate) mod stack;

use std::cell::{Cell, UnsafeCell};
use std::ptr;
use std::sync::atomic::Ordering::{self, Release};
use std::sync::atomic::compiler_fence;

use deferred::Deferred;
use skipped::Skipped;
use stack::{Frame, Identity, Origin, Stack};

use crate::segment::{CHUNK_RECORDS, CLOSED, Chunk, Descriptor, Segment};
use crate::{Seed, SpanContext, clock};

/// In [`Slot::epoch`]: the writer has no stack yet, or no longer.
pub(crate) const UNBOUND: u64 = u64::MAX;
/// In [`Slot::gate`]: only the slow path may use the writer.
pub(crate) const SLOW: u64 = u64::MAX;
/// In [`Slot::gate`]: the writer is in use further up this thread's call stack.
pub(crate) const BUSY: u64 = u64::MAX - 1;

#[repr(C)]
pub(crate) struct Slot {
    /// [`SLOW`], [`BUSY`] or `epoch`. One comparison with the process's epoch thus rules out first
    /// use, a new session, a fork, a gap, the OS clock, and a signal that interrupted a marker.
    pub gate: Cell<u64>,
    /// The epoch that the writer is bound to.
    pub epoch: Cell<u64>,
    pub writer: UnsafeCell<ThreadWriter>,
    /// Whether it is [`BUSY`] on purpose.
    pub is_suppressed: Cell<bool>,
}

impl Slot {
    pub const fn new() -> Self {
        Self {
            gate: Cell::new(SLOW),
            epoch: Cell::new(UNBOUND),
            writer: UnsafeCell::new(ThreadWriter::UNBOUND),
            is_suppressed: Cell::new(false),
        }
    }

    /// Only for this thread's slot, and not while it is [`BUSY`]. `work` also returns the next gate.
    #[inline(always)]
    pub fn lend<R>(&self, work: impl FnOnce(&mut ThreadWriter) -> (R, u64)) -> R {
        self.gate.set(BUSY);
        compiler_fence(Ordering::SeqCst);
        // SAFETY: the slot is this thread's, and `BUSY` keeps a second borrow out.
        let (result, gate) = work(unsafe { &mut *self.writer.get() });
        compiler_fence(Ordering::SeqCst);
        self.gate.set(gate);
        result
    }

    /// Ends the thread's stream. A marker after this starts another.
    pub fn retire(&self, epoch: u64) {
        if self.gate.get() != BUSY {
            // After a fork, a stream of an older epoch is the parent's to close.
            self.lend(|writer| (writer.retire(self.epoch.replace(UNBOUND) == epoch), SLOW));
        }
    }
}

#[repr(C)]
pub(crate) struct ThreadWriter {
    pub stream: Stream,
    pub deferred: Deferred,
    pub stack: Stack<Frame>,
    pub skipped: Skipped,
    /// Refused frames that have not ended.
    pub refused: u32,
    /// True from a refusal until recording resumes, so whenever `refused` is not zero.
    pub in_gap: bool,
    pub too_deep: bool,
    /// The id of the thread's name, or zero.
    pub name: u32,
    pub inherited: Inherited,
}

impl ThreadWriter {
    pub const UNBOUND: Self = Self {
        stream: Stream::DETACHED,
        deferred: Deferred::NONE,
        stack: Stack::UNALLOCATED,
        skipped: Skipped::UNALLOCATED,
        refused: 0,
        in_gap: false,
        too_deep: false,
        name: 0,
        inherited: Inherited::NONE,
    };

    /// Must come before any use of the stack or the stream, other than the ends of those spans.
    #[inline]
    pub fn push_deferred_frames(&mut self) {
        for &span in self.deferred.take() {
            let Some(&Frame { context, ambient, .. }) = self.stack.top() else { break };
            let context = SpanContext { span, remote: false, continues_request: false, ..context };
            let (identity, origin) = (Identity::guarded(span), Origin::Here);
            self.stack.push(Frame { context, ambient, identity, skipped_before: 0, origin });
        }
    }

    fn retire(&mut self, owns_stream: bool) {
        if owns_stream {
            self.stream.close();
        }
        self.stack.free();
        self.skipped.free();
        *self = Self::UNBOUND;
    }
}

#[repr(C)]
pub(crate) struct Stream {
    /// Null until the first chunk. Both point into the segment, which is never unmapped.
    pub chunk: *const Chunk,
    pub descriptor: *const Descriptor,
    /// Records written in the chunk. A stream with no chunk counts as full.
    pub used: usize,
    pub first_serial: u64,
    /// Its [`Seed::offset`].
    pub first_offset: u64,
    pub seed: Seed,
    pub uses_tsc: bool,
    pub thread: u32,
    pub segment: Segment,
}

impl Stream {
    pub const DETACHED: Self = Self {
        chunk: ptr::null(),
        descriptor: ptr::null(),
        used: CHUNK_RECORDS,
        first_serial: 0,
        first_offset: 0,
        seed: Seed::BLANK,
        uses_tsc: false,
        thread: 0,
        segment: Segment::ABSENT,
    };

    /// Tells the reader that the thread has ended.
    pub fn close(&self) {
        if let Some(descriptor) = self.descriptor() {
            descriptor.next.store(CLOSED, Release);
        }
    }

    pub fn descriptor(&self) -> Option<&Descriptor> {
        // SAFETY: it is null or inside the segment.
        unsafe { self.descriptor.as_ref() }
    }
}

/// The context in `TRACEPARENT`. It is the parent of spans that have no other, but only for a while:
/// a server would else put all its requests in one trace.
#[repr(C)]
#[derive(Clone, Copy)]
pub(crate) struct Inherited {
    pub context: SpanContext,
    pub until_ns: u64,
}

impl Inherited {
    pub const NONE: Self = Self { context: SpanContext::NONE, until_ns: 0 };

    #[inline]
    pub fn parent(&self) -> Option<SpanContext> {
        self.context.valid().filter(|_| clock::monotonic_ns() < self.until_ns)
    }
}
