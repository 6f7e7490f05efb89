//! Level Zero, through Intel's PTI.
//!
//! Starting PTI initialises Level Zero. We must never be the first to do that: only the first
//! initialisation's flags and environment count, and with no driver PTI aborts. So PTI is started
//! when the program is seen to have a driver: at once if it has, else at its first command list.

mod buffers;
mod hooks;
mod loader;
mod pti;
mod records;

use std::sync::OnceLock;
use std::time::Instant;

use kernspan_probe::process::{self, Claim};
use kernspan_probe::{contain_panic, os, warn};

use loader::Loader;

/// The process in which PTI runs, or `None` if it could not be started.
static STARTED: OnceLock<Option<u32>> = OnceLock::new();

pub(crate) fn start() {
    if !process::claim(Claim::LevelZero) {
        return;
    }
    let loader = Loader::if_loaded();
    let initialised = loader.as_ref().is_some_and(Loader::has_driver);
    let hooked = hooks::install(loader.as_ref(), initialised);
    if initialised {
        start_pti();
    } else if let Err(reason) = hooked {
        // Most programs have no Level Zero at all, and need not hear of it.
        if loader.is_some() || hooks::layer_is_loaded() {
            warn_host_only(&reason);
        }
    }
}

fn start_pti() {
    STARTED.get_or_init(|| {
        process::expect_device_work();
        pti::start().inspect_err(|reason| warn_host_only(reason)).ok()?;
        // Registered after PTI's destructors, so it runs before them. They drop what is queued.
        os::at_exit(drain_at_exit);
        Some(std::process::id())
    });
}

extern "C" fn drain_at_exit() {
    contain_panic(|| drain(Instant::now() + crate::EXIT_TIMEOUT));
}

fn warn_host_only(reason: &str) {
    warn(format_args!("Level Zero work is not traced, only host spans: {reason}"));
}

/// PTI's threads do not survive a fork.
fn is_running() -> bool {
    STARTED.get() == Some(&Some(std::process::id()))
}

pub(crate) fn drain(deadline: Instant) {
    if is_running() {
        buffers::wait_for_filled(deadline);
    }
}
