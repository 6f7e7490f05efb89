//! Notices when the loader stops calling its tracing layer.
//!
//! If the layer was switched on after Level Zero had started, the process's first `zesInit` silently
//! switches it off. We leave it off, since PTI may by then hold events that have been destroyed.

use std::cell::Cell;
use std::sync::Mutex;
use std::time::Duration;

use kernspan_probe::{os, warn};
use level_zero_sys::ze;

use super::loader::Loader;
use super::pti;
use crate::lock;

const INTERVAL: Duration = Duration::from_millis(500);

/// The loader, for as long as it is watched. The lock is held during each call of it.
static WATCHED: Mutex<Option<Loader>> = Mutex::new(None);

thread_local!(static HOOK_RAN: Cell<bool> = const { Cell::new(false) });

pub(super) fn note_hook() {
    HOOK_RAN.set(true);
}

pub(super) fn start(loader: Loader) {
    *lock(&WATCHED) = Some(loader);
    let _ = os::spawn("kernspan-ze", || {
        while look() {
            std::thread::sleep(INTERVAL);
        }
    });
}

/// Keeps the thread away from a loader that is about to be destroyed.
pub(super) fn stop() {
    *lock(&WATCHED) = None;
}

/// Looks from a new thread: the layer ignores one that is exiting.
pub(super) fn look_once() {
    if lock(&WATCHED).is_some() {
        let _ = os::spawn("kernspan-ze", look).map(|thread| thread.join());
    }
}

/// Makes a harmless call, and sees whether its hook runs. False if there is no more to watch.
fn look() -> bool {
    let mut watched = lock(&WATCHED);
    let Some(loader) = watched.filter(|_| pti::is_running()) else { return false };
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
            "Level Zero spans stop here, because a late zesInit has switched the loader's tracing off; \
             call kernspan::init() before Level Zero starts, or use `kernspan run`",
        );
    }
    HOOK_RAN.get()
}
