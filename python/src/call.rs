//! Calls between Rust and Python code.
//!
//! Before Python 3.14, a daemon thread that wants the GIL while the interpreter shuts down is ended
//! by `pthread_exit`. Unwinding through Rust that way would abort the process. So the thread is
//! parked at our first frame until the process ends, as later versions of Python do themselves.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{hint, mem, ptr};

use pyo3::BoundObject;
use pyo3::exceptions::PyRuntimeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

type Call =
    unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;

struct ParkThread;

impl Drop for ParkThread {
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
    // SAFETY: that is the function's type, and it returns null or a new reference. The compiler must
    // not see which function it is, since PyO3 declares that it never unwinds.
    unsafe {
        let call = mem::transmute::<*const (), Call>(hint::black_box(ffi::PyObject_Call as _));
        let hold = ParkThread;
        let result = call(function.as_ptr(), arguments.as_ptr(), keywords);
        mem::forget(hold);
        Bound::from_owned_ptr_or_err(py, result)
    }
}

/// `PyObject_Vectorcall`, which passes arguments on as they came.
#[derive(Clone, Copy)]
pub struct Vectorcall(
    unsafe extern "C-unwind" fn(
        *mut PyObject,
        *const *mut PyObject,
        usize,
        *mut PyObject,
    ) -> *mut PyObject,
);

impl Vectorcall {
    /// Python exports it from 3.11 on.
    pub fn find() -> Option<Self> {
        // SAFETY: that has always been its signature.
        unsafe { crate::system::symbol(c"PyObject_Vectorcall") }.map(Self)
    }

    /// The thread must be attached, and all but `function` be as Python gave them to a `vectorcallfunc`.
    #[inline(always)]
    pub unsafe fn call(
        self,
        function: *mut PyObject,
        values: *const *mut PyObject,
        count: usize,
        names: *mut PyObject,
    ) -> *mut PyObject {
        let hold = ParkThread;
        // SAFETY: the caller's promise.
        let result = unsafe { self.0(function, values, count, names) };
        mem::forget(hold);
        result
    }
}

/// Runs the body of a function that Python calls with no PyO3 between. It must be attached.
#[inline(always)]
pub unsafe fn entry(body: impl FnOnce(Python<'_>) -> PyResult<*mut PyObject>) -> *mut PyObject {
    #[cold]
    fn raise(py: Python<'_>, error: Option<PyErr>) -> *mut PyObject {
        error.unwrap_or_else(|| PyRuntimeError::new_err("kernspan has a bug")).restore(py);
        ptr::null_mut()
    }
    // SAFETY: the caller's promise.
    let py = unsafe { Python::assume_attached() };
    let run = || body(py).unwrap_or_else(|error| raise(py, Some(error)));
    catch_unwind(AssertUnwindSafe(run)).unwrap_or_else(|_| raise(py, None))
}

/// For slow paths under [`entry`]: PyO3 puts off its own drops unless it knows that we are attached.
#[inline(never)]
pub fn with_pyo3<R>(_: Python<'_>, work: impl FnOnce() -> R) -> R {
    let mut work = Some(work);
    let done = Python::try_attach(|_| work.take().map(|work| work())).flatten();
    done.or_else(|| work.map(|work| work())).expect("it runs in one place or the other")
}
