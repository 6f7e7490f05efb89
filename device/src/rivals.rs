//! Gives way to a profiler that the program starts.
//!
//! CUPTI and PTI each serve one client, and tell nobody when a second takes over. Our clock and
//! choice of records would then falsify that client's results. So the calls with which a client
//! begins are pointed at hooks, which switch us off before they pass the call on.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};

use kernspan_probe::contain_panic;
use kernspan_probe::dynamic::Library;
use kernspan_probe::got_patch::{self, Patch};

/// All of these take at most four integers or pointers, so one type can pass them on.
type Function = unsafe extern "C" fn(usize, usize, usize, usize) -> u32;

const MAX_CALLS: usize = 7;

/// A vendor's library that serves one client.
pub(crate) trait Watched {
    /// The functions that a client may call first.
    const FIRST_CALLS: &[&CStr];

    fn state() -> &'static Watch;

    /// Called once, before the newcomer's first call.
    fn give_way();
}

pub(crate) struct Watch {
    originals: [AtomicUsize; MAX_CALLS],
    given: Once,
}

impl Watch {
    pub const fn new() -> Self {
        Self { originals: [const { AtomicUsize::new(0) }; MAX_CALLS], given: Once::new() }
    }
}

/// We go on calling the originals, whose addresses we looked up before.
pub(crate) fn watch<W: Watched>(library: Library) {
    const { assert!(W::FIRST_CALLS.len() <= MAX_CALLS) };
    let hooks: [Function; MAX_CALLS] = [
        hook::<W, 0>,
        hook::<W, 1>,
        hook::<W, 2>,
        hook::<W, 3>,
        hook::<W, 4>,
        hook::<W, 5>,
        hook::<W, 6>,
    ];
    let mut patches = Vec::new();
    for ((name, hook), original) in W::FIRST_CALLS.iter().zip(hooks).zip(&W::state().originals) {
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

unsafe extern "C" fn hook<W: Watched, const INDEX: usize>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
) -> u32 {
    // The library may call its own exports while we switch it off.
    thread_local!(static GIVING: Cell<bool> = const { Cell::new(false) });
    if !GIVING.replace(true) {
        contain_panic(|| W::state().given.call_once(W::give_way));
        GIVING.set(false);
    }
    let original = W::state().originals[INDEX].load(Ordering::Acquire);
    // SAFETY: `watch` stored the address before anything could call the hook. Arguments that the
    // function does not have are registers that it ignores.
    unsafe { std::mem::transmute::<usize, Function>(original)(a, b, c, d) }
}
