//! Detects, with no system call, that the process has forked. Vendors' threads do not survive a
//! fork, and a lock of ours may stay locked in the child forever.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicU32, Ordering};

use kernspan_probe::os;

static FORKS: AtomicU32 = AtomicU32::new(0);

/// The process in which something was started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Process(u32);

impl Process {
    pub fn this() -> Self {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Ordering::Relaxed);
        }
        static WATCHING: Once = Once::new();
        // SAFETY: the handler only adds to an atomic, and stays loaded.
        WATCHING.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        Self(FORKS.load(Ordering::Relaxed))
    }

    pub fn is_this(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }
}

/// The calling thread's id.
pub(crate) fn thread_id() -> u32 {
    thread_local!(static KNOWN: Cell<Option<(Process, u32)>> = const { Cell::new(None) });
    let known = KNOWN.get().filter(|(process, _)| process.is_this());
    let known = known.unwrap_or_else(|| (Process::this(), os::thread_id()));
    KNOWN.set(Some(known));
    known.1
}
