//! What we need of `contextvars.Context` beyond its methods.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

/// Runs `work` in `context`, unless that is no `Context` or is in use.
pub fn run_in(context: &Bound<'_, PyAny>, work: impl FnOnce()) {
    type Switch = unsafe extern "C" fn(*mut PyObject) -> c_int;
    static SWITCHES: OnceLock<[Option<Switch>; 2]> = OnceLock::new();
    // SAFETY: both have had that signature since Python 3.7, though not in the stable ABI.
    let find = |name| unsafe { crate::system::symbol::<Switch>(name) };
    let switches = SWITCHES.get_or_init(|| [c"PyContext_Enter", c"PyContext_Exit"].map(find));
    let [Some(enter), Some(exit)] = *switches else { return };
    // SAFETY: the thread is attached, the object is alive, and both functions check its class.
    let succeeds = |switch: Switch| unsafe { switch(context.as_ptr()) } == 0;
    let is_done = succeeds(enter) && {
        work();
        succeeds(exit)
    };
    if !is_done {
        PyErr::take(context.py());
    }
}

/// The address of the context in which a variable was set, which only the token of that knows.
pub fn of_token(token: &Bound<'_, PyAny>) -> usize {
    unsafe extern "C" fn take_first(referent: *mut PyObject, first: *mut c_void) -> c_int {
        // SAFETY: it is the local below.
        unsafe { first.cast::<usize>().write(referent.addr()) };
        1
    }
    let mut first = 0_usize;
    // SAFETY: the token is alive, and that slot of its class is null or a `traverseproc`.
    unsafe {
        let slot = ffi::PyType_GetSlot(token.get_type_ptr(), ffi::Py_tp_traverse);
        if let Some(traverse) = std::mem::transmute::<*mut c_void, Option<ffi::traverseproc>>(slot)
        {
            traverse(token.as_ptr(), take_first, (&raw mut first).cast());
        }
    }
    first
}
