//! Calls of Python code.
//!
//! Before Python 3.14, a daemon thread that wants the GIL while the interpreter shuts down is ended
//! by `pthread_exit`. To unwind that way through Rust would abort the process. So the thread is
//! held at our first frame until the process ends, as later Pythons hold it themselves.

use std::{hint, mem, ptr};

use pyo3::BoundObject;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

type Call =
    unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;

struct HoldThread;

impl Drop for HoldThread {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

/// To be used in place of PyO3's `call` for whatever may run Python code.
pub fn call<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Target = PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = function.py();
    let arguments = arguments.into_pyobject(py).map_err(Into::into)?.into_bound();
    let keywords = keywords.map_or(ptr::null_mut(), Bound::as_ptr);
    // SAFETY: that is the function's type, and it gives null or a new reference. The compiler must
    // not see which function it is, since PyO3 declares that it never unwinds.
    unsafe {
        let call = mem::transmute::<*const (), Call>(hint::black_box(ffi::PyObject_Call as _));
        let hold = HoldThread;
        let result = call(function.as_ptr(), arguments.as_ptr(), keywords);
        mem::forget(hold);
        Bound::from_owned_ptr_or_err(py, result)
    }
}
