//! The Python class `Task`, written by hand: PyO3's layers would cost more than the marker.
//!
//! `with` looks up two methods, and making them costs as much again. So a task stands for its own
//! bound `__enter__` and `__exit__`, and a call is told apart by its count of arguments.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::Borrowed;
use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use crate::call::{entry, with_pyo3};
use crate::task::{CLASS, Object, TaskRef, VECTORCALL};

/// Both have had these values since Python 3.8, and are in the stable ABI from 3.12 on.
pub const HAVE_VECTORCALL: c_uint = 1 << 11;
pub const ARGUMENTS_OFFSET: usize = 1 << (usize::BITS - 1);
unsafe extern "C" {
    fn PyVectorcall_Call(_: *mut PyObject, _: *mut PyObject, _: *mut PyObject) -> *mut PyObject;
}

unsafe extern "C" fn call(
    task: *mut PyObject,
    arguments: *const *mut PyObject,
    count: usize,
    keywords: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: Python calls this attached, on a task, with so many live arguments.
    unsafe {
        entry(|py| {
            let task = TaskRef::borrow(task);
            let argument = |index| Borrowed::from_ptr(py, *arguments.add(index));
            match (count & !ARGUMENTS_OFFSET, keywords.is_null()) {
                (0, true) => task.enter(py).map(|()| task.into_ptr()),
                (3, true) => {
                    task.exit(&argument(1));
                    Ok(py.None().into_ptr())
                }
                (1, true) => with_pyo3(py, || task.decorate(&argument(0)).map(Bound::into_ptr)),
                _ => Err(PyTypeError::new_err("a task decorates one function")),
            }
        })
    }
}

unsafe extern "C" fn free(object: *mut PyObject) {
    // SAFETY: Python calls this attached and once, on a task. Each holds a count of its class.
    unsafe {
        entry(|py| {
            let task = &raw mut (*object.cast::<Object>()).task;
            if (*task).has_python_objects() {
                with_pyo3(py, || task.drop_in_place());
            } else {
                task.drop_in_place();
            }
            Ok(ptr::null_mut())
        });
        ffi::PyObject_Free(object.cast());
        ffi::Py_DecRef(CLASS.load(Relaxed).cast());
    }
}

/// The `__get__` of `__enter__` and `__exit__`. From the class, as `ExitStack` takes them, they are
/// a function that calls its first argument with the rest.
unsafe extern "C" fn bind(
    _: *mut PyObject,
    task: *mut PyObject,
    _: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: Python calls this attached, with null or a live object.
    unsafe {
        entry(|py| match Borrowed::from_ptr_or_opt(py, task).and_then(|task| TaskRef::of(&task)) {
            Some(task) => Ok(task.into_ptr()),
            None => with_pyo3(py, || crate::support(py, "call").map(Bound::into_ptr)),
        })
    }
}

pub fn new_class<'py>(
    py: Python<'py>,
    (name, size, flags): (&'static std::ffi::CStr, usize, c_uint),
    slots: &[(c_int, *const c_void)],
) -> PyResult<Bound<'py, PyAny>> {
    let slots = slots.iter().chain(&[(0, ptr::null())]);
    let mut slots: Vec<_> =
        slots.map(|&(slot, value)| ffi::PyType_Slot { slot, pfunc: value.cast_mut() }).collect();
    let mut spec = ffi::PyType_Spec {
        name: name.as_ptr(),
        basicsize: size as c_int,
        itemsize: 0,
        flags,
        slots: slots.as_mut_ptr(),
    };
    // SAFETY: the callers' slots are of the right types, and the call returns a reference or an error.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec)) }
}

/// The slot that says where in an instance its `vectorcallfunc` is.
pub fn vectorcall_at(offset: usize) -> (c_int, *const c_void) {
    let offset = ffi::PyMemberDef {
        name: c"__vectorcalloffset__".as_ptr(),
        type_code: ffi::Py_T_PYSSIZET,
        offset: offset as ffi::Py_ssize_t,
        flags: ffi::Py_READONLY,
        doc: ptr::null(),
    };
    let members = Box::leak(Box::new([offset, ffi::PyMemberDef::default()]));
    (ffi::Py_tp_members, members.as_ptr().cast())
}

/// Makes the class. `_task.py` adds the methods that need not be fast.
pub fn task_class(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let flags = HAVE_VECTORCALL | ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION as c_uint;
    let slots = [
        (ffi::Py_tp_doc, c"A marker. Use it in `with`, once, or as a decorator.".as_ptr().cast()),
        vectorcall_at(offset_of!(Object, vectorcall)),
        (ffi::Py_tp_call, PyVectorcall_Call as *const c_void),
        (ffi::Py_tp_dealloc, free as *const c_void),
    ];
    let class = new_class(py, (c"kernspan.Task", size_of::<Object>(), flags), &slots)?;
    let method = (c"kernspan._core.TaskMethod", size_of::<PyObject>(), 0);
    let method =
        new_class(py, method, &[(ffi::Py_tp_descr_get, bind as *const c_void)])?.call0()?;
    class.setattr("__enter__", &method)?;
    class.setattr("__exit__", &method)?;
    VECTORCALL.store(call as *mut (), Relaxed);
    CLASS.store(class.clone().into_ptr().cast(), Relaxed);
    Ok(class)
}
