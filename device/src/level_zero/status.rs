//! Whether PTI is collecting for us.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::fork::Process;

/// PTI's threads do not survive a fork.
static PROCESS: OnceLock<Process> = OnceLock::new();
static ENABLED: AtomicBool = AtomicBool::new(false);

pub(super) fn is_running() -> bool {
    ENABLED.load(Ordering::Acquire) && PROCESS.get().is_some_and(|process| process.is_this())
}

pub(super) fn set_running(is_running: bool) {
    PROCESS.get_or_init(Process::this);
    ENABLED.store(is_running, Ordering::Release);
}
