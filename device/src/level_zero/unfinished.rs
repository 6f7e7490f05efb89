//! The command lists and queues that may have work running. Older versions of Level Zero have no
//! call that waits for a whole device.

use std::collections::BTreeMap;
use std::sync::{Mutex, RwLock};

use level_zero_sys::ze;

use super::loader::Loader;
use super::status;
use crate::common::lock;

/// By handle: whether it is a queue, and not an immediate list.
static USED: Mutex<BTreeMap<usize, bool>> = Mutex::new(BTreeMap::new());
/// Held for writing during a wait, so that nothing is destroyed under it.
static WAITING: RwLock<()> = RwLock::new(());

pub(super) fn note_launch(handle: usize, is_queue: bool) {
    lock(&USED).insert(handle, is_queue);
}

/// For a handle that is about to be destroyed.
pub(super) fn forget(handle: usize) {
    if status::is_running() {
        let _not_waiting = WAITING.read();
        lock(&USED).remove(&handle);
    }
}

/// Waits for all work that was launched since the last time. PTI reports none before such a wait.
pub(super) fn synchronize() {
    let Some(loader) = status::is_running().then(Loader::if_loaded).flatten() else { return };
    let _waiting = WAITING.write();
    let used = std::mem::take(&mut *lock(&USED));
    for (handle, is_queue) in used {
        let name =
            if is_queue { c"zeCommandQueueSynchronize" } else { c"zeCommandListHostSynchronize" };
        // SAFETY: both take a handle and a timeout, from any thread, and the handle is still alive.
        unsafe {
            let wait = loader.0.symbol::<unsafe extern "C" fn(usize, u64) -> ze::Status>(name);
            let _ = wait.map(|wait| wait(handle, u64::MAX));
        }
    }
}
