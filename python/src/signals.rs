//! Python may run a signal's handler in any Python code that we call, also where we cannot fail.

use std::ffi::{c_int, c_void};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::call::call;

/// For an error that cannot be returned. If it is a handler's, Python raises it at its next chance,
/// as if the signal had come a little later. Any other is dropped.
#[cold]
pub fn postpone(py: Python<'_>, error: PyErr) {
    let error = error.into_value(py).into_bound(py);
    let is_from_signal = || {
        let test = py.import("kernspan._faults")?.getattr("is_from_signal")?;
        call(&test, (&error,), None)?.is_truthy()
    };
    if is_from_signal().unwrap_or(false) {
        // SAFETY: `raise` takes the reference over. It leaks if Python's queue is full.
        unsafe { ffi::Py_AddPendingCall(Some(raise), error.into_ptr().cast()) };
    }
}

extern "C" fn raise(error: *mut c_void) -> c_int {
    let error = error.cast::<ffi::PyObject>();
    // SAFETY: Python calls this once, attached, with the exception from `postpone`.
    unsafe {
        ffi::PyErr_SetObject(ffi::Py_TYPE(error).cast(), error);
        ffi::Py_DecRef(error);
    }
    -1
}

/// Calls Python code for an answer that we can do without.
pub fn try_call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Target = PyTuple>,
) -> Option<Bound<'py, PyAny>> {
    call(function, arguments, None).map_err(|error| postpone(function.py(), error)).ok()
}
