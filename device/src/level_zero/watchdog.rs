//! Notices when the loader stops calling its tracing layer.
//!
//! If the layer was switched on after Level Zero had started, the process's first `zeInit` or `zesInit`
//! silently switches it off. We leave it off, since PTI may by then hold events that have been destroyed.

use std::cell::Cell;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use kernspan_probe::{os, warn};
use level_zero_sys::ze;

use super::loader::Loader;
use super::status;
use crate::common::lock;
use crate::fork::Process;

const INTERVAL: Duration = Duration::from_millis(500);

/// The loader, for as long as it is watched. The lock is held during each call of it.
static WATCHED: Mutex<Option<Loader>> = Mutex::new(None);
static PROCESS: OnceLock<Process> = OnceLock::new();

thread_local!(static HOOK_RAN: Cell<bool> = const { Cell::new(false) });

pub(super) fn note_hook() {
    HOOK_RAN.set(true);
}

pub(super) fn start(loader: Loader) {
    PROCESS.get_or_init(Process::this);
    *lock(&WATCHED) = Some(loader);
    os::at_exit(stop_at_exit);
    let _ = os::spawn("kernspan-ze", || {
        while check() {
            std::thread::sleep(INTERVAL);
        }
    });
}

/// Keeps the thread away from a loader that is about to be destroyed.
pub(super) fn stop() {
    *lock(&WATCHED) = None;
}

extern "C" fn stop_at_exit() {
    // A forked child has no such thread, and may have its lock.
    if PROCESS.get().is_some_and(|process| process.is_this()) {
        stop();
    }
}

/// Checks from a new thread: the layer ignores one that is exiting.
pub(super) fn check_once() {
    if lock(&WATCHED).is_some() {
        let _ = os::spawn("kernspan-ze", check).map(|thread| thread.join());
    }
}

/// Makes a harmless call, and sees whether its hook runs. False if there is no more to watch.
fn check() -> bool {
    let mut watched = lock(&WATCHED);
    let Some(loader) = watched.filter(|_| status::is_running() || !super::STARTED.is_completed())
    else {
        return false;
    };
    let Some(&driver) = loader.drivers().first() else { return false };
    // SAFETY: the symbol has this type.
    let get = unsafe { loader.0.symbol::<ze::DriverGetApiVersion>(c"zeDriverGetApiVersion") };
    let Ok(get) = get else { return false };
    HOOK_RAN.set(false);
    // SAFETY: the driver is the loader's, and the pointer is to a temporary.
    unsafe { get(driver, &mut 0) };
    if !HOOK_RAN.get() {
        *watched = None;
        warn(
            "Level Zero spans stop here, because a late zeInit or a late zesInit has switched the loader's tracing off; \
             call kernspan::init() before Level Zero starts, or use `kernspan run`",
        );
    }
    HOOK_RAN.get()
}
