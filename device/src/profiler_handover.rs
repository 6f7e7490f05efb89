//! Hands a vendor's profiling library over to a profiler that the program starts.
//!
//! CUPTI and PTI each serve one client, and tell nobody when a second takes over. Our clock and
//! choice of records would then falsify that client's results. So the calls with which a client
//! begins are redirected to hooks, which switch our collection off before they pass the call on.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

use kernspan_probe::dynamic::Library;
use kernspan_probe::got_patch::{self, Patch};
use kernspan_probe::{DeviceApi, contain_panic, warn};

/// All of these take at most four integers or pointers, so one type can pass them on.
type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;

const MAX_CALLS: usize = 8;

/// A vendor's library that serves one client.
pub(crate) trait SingleClient {
    const API: DeviceApi;
    /// The functions that a client may call first, and any others that we must hear of.
    const CALLS: &[&CStr];

    /// Called before the other profiler calls one of them, with its first two arguments.
    fn before_call(function: &CStr, arguments: [usize; 2]);
}

/// For each API, the addresses of its `CALLS`.
static ORIGINALS: [[AtomicUsize; MAX_CALLS]; DeviceApi::ALL.len()] =
    [const { [const { AtomicUsize::new(0) }; MAX_CALLS] }; _];

/// We go on calling the originals, whose addresses we looked up before.
pub(crate) fn watch<W: SingleClient>(library: Library) {
    const { assert!(W::CALLS.len() <= MAX_CALLS) };
    macro_rules! hooks { ($($index:literal)*) => { [$(hook::<W, $index>),*] } }
    let hooks: [Function; MAX_CALLS] = hooks!(0 1 2 3 4 5 6 7);
    let mut patches = Vec::new();
    for ((name, hook), original) in W::CALLS.iter().zip(hooks).zip(&ORIGINALS[W::API as usize]) {
        // SAFETY: the symbol is a function's address, which fits a `usize`.
        if let Ok(address) = unsafe { library.symbol::<usize>(name) } {
            original.store(address, Ordering::Release);
            patches.push(Patch { name: None, from: address, to: hook as usize });
        }
    }
    // SAFETY: each hook can stand for its original, and both stay loaded.
    unsafe {
        got_patch::patch_definitions(&patches);
        got_patch::patch_callers(&patches, |_| true);
    }
}

unsafe extern "C" fn hook<W: SingleClient, const INDEX: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
) -> u32 {
    // The library may call its own exports while we switch it off.
    thread_local!(static HANDING_OVER: Cell<bool> = const { Cell::new(false) });
    if !HANDING_OVER.replace(true) {
        contain_panic(|| W::CALLS.get(INDEX).inspect(|function| W::before_call(function, [a, b])));
        HANDING_OVER.set(false);
    }
    let original = ORIGINALS[W::API as usize][INDEX].load(Ordering::Acquire);
    // SAFETY: `watch` stored the address before anything could call the hook. Arguments that the
    // function does not have are registers that it ignores.
    unsafe { std::mem::transmute::<usize, Function>(original)(a, b, c, d) }
}

/// For a collector that will not come back. `stop` is called once, and gives false if we were not collecting.
pub(crate) fn hand_over(api: DeviceApi, stop: impl FnOnce() -> bool) {
    static HANDED_OVER: [Once; DeviceApi::ALL.len()] = [const { Once::new() }; _];
    HANDED_OVER[api as usize].call_once(|| {
        if stop() {
            warn(format_args!(
                "GPU spans stop here, because the program has started another {} profiler, such as torch.profiler; host spans go on",
                api.info().title
            ));
        }
    });
}
