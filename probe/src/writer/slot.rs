//! The way to the calling thread's writer, which all copies of the probe share.

use std::cell::{Cell, UnsafeCell};
use std::ptr;
use std::sync::atomic::{Ordering, compiler_fence};

use super::thread::ThreadWriter;
use crate::process;

/// In [`Slot::epoch`]: the writer has no stack yet, or no longer.
const UNBOUND: u64 = u64::MAX - 1;
/// In [`Slot::epoch`]: the writer is in use further up this thread's call stack.
const BUSY: u64 = u64::MAX;

#[repr(C)]
pub(crate) struct Slot {
    /// The epoch that the writer is bound to. One comparison with the process's epoch thus rules
    /// out first use, a new session, a fork, and a signal handler that interrupted a marker.
    epoch: Cell<u64>,
    writer: UnsafeCell<ThreadWriter>,
}

thread_local! {
    /// Points at a thread-local of the owning copy, which lives as long as this one.
    static SLOT: Cell<*const Slot> = const { Cell::new(ptr::null()) };
}

/// Runs `work` on this thread's writer, unless the writer is in use or cannot be made.
#[inline(always)]
pub(super) fn with_writer<R>(work: impl FnOnce(&mut ThreadWriter) -> R) -> Option<R> {
    // SAFETY: the pointer is null, or to this thread's slot.
    let slot = match unsafe { SLOT.get().as_ref() } {
        Some(slot) if slot.epoch.get() == process::epoch() => slot,
        _ => bind()?,
    };
    Some(slot.lend(work))
}

/// Like [`with_writer`], but gives up rather than call anything, so that its caller saves no
/// registers.
#[inline(always)]
pub(super) fn with_bound_writer<R>(work: impl FnOnce(&mut ThreadWriter) -> Option<R>) -> Option<R> {
    // SAFETY: the pointer is null, or to this thread's slot.
    let slot = unsafe { SLOT.get().as_ref() }?;
    if slot.epoch.get() == process::epoch() { slot.lend(work) } else { None }
}

#[cold]
fn bind<'a>() -> Option<&'a Slot> {
    // SAFETY: the pointer is null, or to this thread's slot.
    if unsafe { SLOT.get().as_ref() }.is_some_and(|slot| slot.epoch.get() == BUSY) {
        return None;
    }
    let owner = process::owner();
    SLOT.set((owner.slot)());
    // SAFETY: as above.
    let slot = unsafe { SLOT.get().as_ref() }?;
    // Another copy may have bound the slot, or be in the middle of using it.
    let before = slot.lock();
    if before == BUSY {
        return None;
    }
    let binding = (owner.binding)();
    // SAFETY: the slot is this thread's, and `BUSY` keeps a second borrow out.
    let writer = unsafe { &mut *slot.writer.get() };
    let bound = before == binding.epoch || writer.rebind(&binding);
    slot.unlock(if bound { binding.epoch } else { UNBOUND });
    bound.then_some(slot)
}

impl Slot {
    pub const fn new() -> Self {
        Self { epoch: Cell::new(UNBOUND), writer: UnsafeCell::new(ThreadWriter::UNBOUND) }
    }

    /// Only for this thread's slot, and not while it is [`BUSY`].
    #[inline(always)]
    fn lend<R>(&self, work: impl FnOnce(&mut ThreadWriter) -> R) -> R {
        let epoch = self.lock();
        // SAFETY: the slot is this thread's, and `BUSY` keeps a second borrow out.
        let result = work(unsafe { &mut *self.writer.get() });
        self.unlock(epoch);
        result
    }

    #[inline(always)]
    fn lock(&self) -> u64 {
        let epoch = self.epoch.replace(BUSY);
        compiler_fence(Ordering::SeqCst);
        epoch
    }

    #[inline(always)]
    fn unlock(&self, epoch: u64) {
        compiler_fence(Ordering::SeqCst);
        self.epoch.set(epoch);
    }

    /// Ends the thread's stream. A marker after this starts another.
    pub fn retire(&self) {
        let epoch = self.lock();
        if epoch != BUSY {
            // SAFETY: the slot is this thread's, and `BUSY` keeps a second borrow out.
            let writer = unsafe { &mut *self.writer.get() };
            // After a fork, a stream of an older epoch is the parent's to close.
            writer.retire(epoch == process::epoch());
            self.unlock(UNBOUND);
        }
    }
}
