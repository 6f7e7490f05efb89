//! Keeps PTI's destructors from running in forked children.
//!
//! They wait for PTI's thread, which a child does not have, so its `exit` would hang for ever.

use std::ffi::{c_char, c_int, c_void};

use kernspan_probe::dynamic::Library;
use kernspan_probe::got_patch::{self, Patch};

use crate::fork::Process;

type Destructor = unsafe extern "C" fn(object: *mut c_void);

unsafe extern "C" {
    fn __cxa_atexit(destructor: Destructor, object: *mut c_void, library: *mut c_void) -> c_int;
}

struct Registered {
    process: Process,
    destructor: Destructor,
    object: *mut c_void,
}

/// Call it before PTI starts, which is when it registers them.
pub(super) fn keep_from_forks(pti: Library) {
    type NameOf = unsafe extern "C" fn(u32) -> *const c_char;
    // SAFETY: the symbol has this type. It starts nothing, but has PTI load its core library.
    let _ = unsafe { pti.symbol::<NameOf>(c"ptiViewMemoryTypeToString").map(|name_of| name_of(0)) };
    let patch = Patch {
        name: Some(c"__cxa_atexit"),
        from: __cxa_atexit as *const () as usize,
        to: register as *const () as usize,
    };
    // SAFETY: `register` has the type and the effect of the function that it stands for.
    unsafe { got_patch::patch_callers(&[patch], super::find::is_core) };
}

unsafe extern "C" fn register(
    destructor: Destructor,
    object: *mut c_void,
    library: *mut c_void,
) -> c_int {
    let registered =
        Box::into_raw(Box::new(Registered { process: Process::this(), destructor, object }));
    // SAFETY: `run` takes the pointer as the same type, and stays loaded.
    unsafe { __cxa_atexit(run, registered.cast(), library) }
}

unsafe extern "C" fn run(registered: *mut c_void) {
    // SAFETY: `register` made the box, and the C library calls each destructor once.
    unsafe {
        let Registered { process, destructor, object } = *Box::from_raw(registered.cast());
        if process.is_this() {
            destructor(object);
        }
    }
}
