//! The engine's way to ask a process for a snapshot of a running thread.

use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::linux::snapshot::{self, Mailbox, PATIENCE, Snapshot};
use crate::segment::{HEADER_BYTES, Segment};
use crate::sys;

/// Takes snapshots in one process. It may outlive the [`Reader`](super::Reader) that it came from.
#[derive(Clone)]
pub struct Snapshots(Option<Arc<Mutex<Mapping>>>);

/// A second mapping of a segment's header, which holds its mailbox.
struct Mapping {
    base: *mut libc::c_void,
    mailbox: *const Mailbox,
}

// SAFETY: the memory is only reached through atomics.
unsafe impl Send for Mapping {}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours alone.
        unsafe { libc::munmap(self.base, HEADER_BYTES) };
    }
}

impl Snapshots {
    /// For the threads of this process. `None` if the kernel could not do it unnoticed.
    pub fn of_this_process() -> Option<Self> {
        snapshot::is_supported().then_some(Self(None))
    }

    pub(super) fn of(segment: &Segment) -> Option<Self> {
        let offset = segment.mailbox::<Mailbox>().addr() - segment.base().addr();
        // SAFETY: with an old size of zero the call maps shared pages again, and changes no others.
        let base =
            unsafe { libc::mremap(segment.base().cast(), 0, HEADER_BYTES, libc::MREMAP_MAYMOVE) };
        let mapping = || Mapping { base, mailbox: base.wrapping_byte_add(offset).cast() };
        (base != libc::MAP_FAILED).then(|| Self(Some(Arc::new(Mutex::new(mapping())))))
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
        let mailbox = unsafe { &*mapping.mailbox };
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
