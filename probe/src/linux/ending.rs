//! Detects whether a thread is running its thread-local destructors. The C library has no flag for
//! that, so this walks the call stack.

use std::ffi::{c_int, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::dynamic::Library;

/// A destructor's marker lies near the end of the stack, and a deep stack need not be walked.
const MAX_FRAMES: usize = 48;
const GO_ON: c_int = 0;
const STOP: c_int = 4;
const UNKNOWN: usize = 1;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        search: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetRegionStart(frame: *mut c_void) -> usize;
}

struct Search {
    functions: [usize; 2],
    frames: usize,
    found: bool,
}

/// Whether the calling thread is known to be running its destructors, or the process's `exit`. It
/// takes some microseconds.
#[cold]
pub fn thread_is_ending() -> bool {
    unsafe extern "C" fn visit(frame: *mut c_void, search: *mut c_void) -> c_int {
        // SAFETY: the unwinder passes its frame, and the `Search` that it was given.
        let (function, search) =
            unsafe { (_Unwind_GetRegionStart(frame), &mut *search.cast::<Search>()) };
        search.found = function != 0 && search.functions.contains(&function);
        search.frames += 1;
        if search.found || search.frames == MAX_FRAMES { STOP } else { GO_ON }
    }
    static KNOWN: [AtomicUsize; 2] = [const { AtomicUsize::new(UNKNOWN) }; 2];
    for (known, name) in KNOWN.iter().zip([c"__call_tls_dtors", c"exit"]) {
        if known.load(Relaxed) == UNKNOWN {
            // SAFETY: the address is only compared.
            known.store(unsafe { Library::GLOBAL.symbol(name) }.unwrap_or(0), Relaxed);
        }
    }
    let functions = KNOWN.each_ref().map(|known| known.load(Relaxed));
    let mut search = Search { functions, frames: 0, found: false };
    // SAFETY: `visit` takes the pointer as the same type, and only during this call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut search).cast()) };
    search.found
}
