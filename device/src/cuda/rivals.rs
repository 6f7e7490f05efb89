//! Gives way to a profiler that the program starts.
//!
//! CUPTI serves one client, and tells nobody when a second takes over. Our clock, thread ids and
//! kinds would then falsify that client's results. So the calls with which a client begins are
//! pointed at hooks, which switch us off before they pass the call on.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use kernspan_probe::dynamic::Library;
use kernspan_probe::{contain_panic, warn};

use super::{CUPTI, flusher, rebind};

/// All of these take at most four integers or pointers, so one type can pass them on.
type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;

const HOOKS: [(&CStr, Function); 7] = [
    (c"cuptiSubscribe", hook::<0>),
    (c"cuptiSubscribe_v2", hook::<1>),
    (c"cuptiActivityRegisterCallbacks", hook::<2>),
    (c"cuptiActivityRegisterTimestampCallback", hook::<3>),
    (c"cuptiActivityEnable", hook::<4>),
    (c"cuptiSetThreadIdType", hook::<5>),
    (c"cuptiFinalize", hook::<6>),
];

static ORIGINALS: [AtomicUsize; HOOKS.len()] = [const { AtomicUsize::new(0) }; HOOKS.len()];

/// We go on calling the originals, whose addresses we looked up before.
pub(super) fn watch(library: Library) {
    let mut changes = Vec::new();
    for ((name, hook), original) in HOOKS.into_iter().zip(&ORIGINALS) {
        // SAFETY: the symbol is a function's address, which fits a `usize`.
        if let Ok(address) = unsafe { library.symbol::<usize>(name) } {
            original.store(address, Ordering::Release);
            changes.push(rebind::Change { from: address, to: hook as usize });
        }
    }
    // SAFETY: each hook can stand for its original, and stays loaded.
    unsafe { rebind::apply(&changes) };
}

unsafe extern "C" fn hook<const INDEX: usize>(a: usize, b: usize, c: usize, d: usize) -> u32 {
    contain_panic(give_way);
    // SAFETY: `watch` stored the address before anything could call the hook. Arguments that the
    // function does not have are registers that it ignores.
    unsafe {
        std::mem::transmute::<usize, Function>(ORIGINALS[INDEX].load(Ordering::Acquire))(a, b, c, d)
    }
}

fn give_way() {
    static GIVEN: Once = Once::new();
    // CUPTI may call its own exports while we switch it off.
    thread_local!(static GIVING: Cell<bool> = const { Cell::new(false) });
    if !flusher::is_in_this_process() || GIVING.replace(true) {
        return;
    }
    GIVEN.call_once(|| {
        flusher::stop(Instant::now() + crate::EXIT_TIMEOUT);
        CUPTI.get().inspect(|cupti| cupti.disable());
        warn("GPU spans stop here, because the program has started another CUDA profiler, such as torch.profiler; host spans go on");
    });
    GIVING.set(false);
}
