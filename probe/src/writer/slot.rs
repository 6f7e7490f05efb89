//! Access to the calling thread's writer, which all copies of the probe share. A thread's *slot*
//! holds its writer, behind the gate that admits the fast path.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;

use crate::table::{Table, table};
use crate::thread_state::{BUSY, SLOW, Slot, ThreadWriter, UNBOUND};
use crate::{Loss, process};

/// What a thread has until its first marker, which spares the fast path a check for null.
struct NoSlot(Slot);
// SAFETY: nothing writes to it: its gate never opens, and `bind` replaces it before use.
unsafe impl Sync for NoSlot {}
static NO_SLOT: NoSlot = NoSlot(Slot::new());

thread_local! {
    /// Points at a thread-local of the owning copy, which lives as long as this one.
    static SLOT: Cell<*const Slot> = const { Cell::new(&raw const NO_SLOT.0) };
}

#[inline(always)]
fn slot<'a>() -> &'a Slot {
    // SAFETY: the pointer is to `NO_SLOT` or to this thread's slot.
    unsafe { &*SLOT.get() }
}

/// Runs `work` on this thread's writer if [`ThreadWriter::allows_fast_path`], which `work` must
/// leave true. It calls nothing, so its caller saves no registers.
#[inline(always)]
pub(super) fn with_fast_writer<R>(work: impl FnOnce(&mut ThreadWriter) -> Option<R>) -> Option<R> {
    FastWriter::of(SiteThread::current(), table())?.lend(work)
}

/// The calling thread, for [`try_begin_at_site`](super::try_begin_at_site). A caller that keeps one only
/// while conditions of its own hold has them checked at no cost.
#[derive(Clone, Copy)]
pub struct SiteThread(*const Slot);

impl SiteThread {
    /// One for which the fast path is closed.
    pub const CLOSED: Self = Self(&raw const NO_SLOT.0);

    /// It is [`CLOSED`](Self::CLOSED) before the thread's first marker.
    #[inline(always)]
    pub fn current() -> Self {
        Self(SLOT.get())
    }
}

/// This thread's slot, once its gate has been found open.
pub(super) struct FastWriter<'a> {
    slot: &'a Slot,
    gate: u64,
}

impl FastWriter<'_> {
    #[inline(always)]
    pub fn of(thread: SiteThread, table: &Table) -> Option<Self> {
        // SAFETY: it is not `Send`, so the pointer is to `NO_SLOT` or to this thread's slot.
        let slot = unsafe { &*thread.0 };
        let gate = slot.gate.get();
        (gate == table.epoch.load(Relaxed)).then_some(Self { slot, gate })
    }

    #[inline(always)]
    pub fn lend<R>(self, work: impl FnOnce(&mut ThreadWriter) -> R) -> R {
        self.slot.lend(
            #[inline(always)]
            |writer| (work(writer), self.gate),
        )
    }
}

/// Runs `work` on this thread's writer, unless the writer is in use or cannot be made.
pub(super) fn with_writer<R>(work: impl FnOnce(&mut ThreadWriter) -> R) -> Option<R> {
    let slot = match slot() {
        slot if slot.gate.get() == BUSY => return None,
        slot if slot.epoch.get() == process::epoch() => slot,
        _ => bind()?,
    };
    slot.lend(|writer| {
        writer.push_deferred_frames();
        let result = work(writer);
        writer.deferred.allow_above(writer.stack.depth());
        (Some(result), if writer.allows_fast_path() { slot.epoch.get() } else { SLOW })
    })
}

/// [`with_writer`] for the beginning of a span, which is counted if it cannot have the writer.
#[inline(always)]
pub(super) fn begin_with_writer<R>(work: impl FnOnce(&mut ThreadWriter) -> R) -> Option<R> {
    let result = with_writer(work);
    if result.is_none() && !slot().is_suppressed.get() {
        process::count_loss(Loss::Interrupted, 1);
    }
    result
}

/// Runs `work`, and records nothing that it does on this thread.
pub fn suppressed<R>(work: impl Fn() -> R) -> R {
    let suppress = |_: &mut ThreadWriter| {
        slot().is_suppressed.set(true);
        let result = work();
        slot().is_suppressed.set(false);
        result
    };
    with_writer(suppress).unwrap_or_else(&work)
}

#[cold]
fn bind<'a>() -> Option<&'a Slot> {
    let owner = process::owner();
    // SAFETY: the owner returns null, or this thread's slot.
    let slot = unsafe { (owner.slot)().as_ref() }?;
    SLOT.set(slot);
    // Another copy may have bound the slot, or be in the middle of using it.
    if slot.gate.get() == BUSY {
        return None;
    }
    slot.lend(|writer| {
        let binding = (owner.binding)();
        let bound = slot.epoch.get() == binding.epoch || writer.rebind(&binding);
        slot.epoch.set(if bound { binding.epoch } else { UNBOUND });
        (bound.then_some(slot), SLOW)
    })
}
