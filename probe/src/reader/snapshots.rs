//! The engine's way to ask a process for a snapshot of a running thread.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::linux::snapshot::{self, Mailbox, PATIENCE, Snapshot};
use crate::segment::Segment;
use crate::sys;

/// Takes snapshots in one process. It may outlive the [`Reader`](super::Reader) that it came from.
#[derive(Clone)]
pub struct Snapshots(Option<Arc<Mutex<Mapping>>>);

/// A second mapping of a segment's mailbox.
struct Mapping(*const Mailbox);

// SAFETY: the memory is only reached through atomics.
unsafe impl Send for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours alone.
        unsafe { libc::munmap(self.0.cast_mut().cast(), size_of::<Mailbox>()) };
    }
}

impl Snapshots {
    /// For the threads of this process. `None` if the kernel could not do it unnoticed.
    pub fn of_this_process() -> Option<Self> {
        snapshot::is_supported().then_some(Self(None))
    }

    pub(super) fn of(segment: &Segment) -> Option<Self> {
        let mailbox = segment.mailbox::<Mailbox>().cast_mut().cast();
        // SAFETY: with an old size of zero the call maps shared pages again, and changes no others.
        let copy = unsafe { libc::mremap(mailbox, 0, size_of::<Mailbox>(), libc::MREMAP_MAYMOVE) };
        (copy != libc::MAP_FAILED).then(|| Self(Some(Arc::new(Mutex::new(Mapping(copy.cast()))))))
    }

    /// Waits about a tick for the thread to run. The caller must know that the thread does not block
    /// [`SIGNAL`](snapshot::SIGNAL), and that the process uses neither io_uring nor KVM, whose system
    /// calls run the timer's work themselves.
    pub fn take(&self, tid: u32) -> Option<Snapshot> {
        let Some(mapping) = &self.0 else {
            static TURN: Mutex<()> = Mutex::new(());
            let (_turn, asked_ns) = (TURN.try_lock().ok()?, sys::monotonic_ns());
            Mailbox::own().fill(tid);
            return Mailbox::own().read(asked_ns);
        };
        let (mapping, asked_ns) = (mapping.try_lock().ok()?, sys::monotonic_ns());
        // SAFETY: the mapping lasts as long as `self`, and any bytes are valid atomics.
        let mailbox = unsafe { &*mapping.0 };
        let is_idle = || mailbox.request.load(Acquire) == 0;
        if mailbox.is_served.load(Acquire) == 0 || !is_idle() {
            return None;
        }
        mailbox.request.store(tid, Release);
        snapshot::wake(&mailbox.request);
        snapshot::wait_while(&mailbox.request, PATIENCE + Duration::from_millis(1), |it| it != 0);
        is_idle().then(|| mailbox.read(asked_ns))?
    }
}
