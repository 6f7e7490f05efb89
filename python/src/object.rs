//! The Python class `Task`, written by hand: PyO3's layers would cost more than the marker.
//!
//! `with` looks up two methods, and making them costs as much again. So a task stands for its own
//! bound `__enter__` and `__exit__`, and a call is told apart by its count of arguments.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::offset_of;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use pyo3::Borrowed;
use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;

use crate::task::Task;

/// Both have had these values since Python 3.8, and are in the stable ABI from 3.12 on.
const HAVE_VECTORCALL: c_uint = 1 << 11;
const ARGUMENTS_OFFSET: usize = 1 << (usize::BITS - 1);
/// Free-threaded builds have a larger header, with no plain count.
const COUNT_IS_PLAIN: bool = size_of::<PyObject>() == 2 * size_of::<usize>();

type Vectorcall = unsafe extern "C" fn(
    *mut PyObject,
    *const *mut PyObject,
    usize,
    *mut PyObject,
) -> *mut PyObject;

unsafe extern "C" {
    fn PyVectorcall_Call(_: *mut PyObject, _: *mut PyObject, _: *mut PyObject) -> *mut PyObject;
}

#[repr(C)]
struct Object {
    header: PyObject,
    vectorcall: Vectorcall,
    task: Task,
}

static CLASS: AtomicPtr<ffi::PyTypeObject> = AtomicPtr::new(ptr::null_mut());

/// A counted reference to a task. It may be touched only with the GIL: whatever is dropped without,
/// as a thread's state is, must leak it.
pub struct TaskRef(NonNull<Object>);

// SAFETY: the GIL orders all uses, and the module declares that it needs the GIL.
unsafe impl Send for TaskRef {}
// SAFETY: as above.
unsafe impl Sync for TaskRef {}

impl TaskRef {
    #[inline(always)]
    pub fn new(py: Python<'_>, domain: &'static kernspan::Domain) -> PyResult<Self> {
        // SAFETY: the thread is attached, the class exists since the module's start, and the memory
        // is of the class's size and is filled before anybody sees it.
        unsafe {
            let object = ffi::PyObject_Malloc(size_of::<Object>()).cast::<Object>();
            let object = NonNull::new(object).ok_or_else(|| out_of_memory(py))?;
            ffi::PyObject_Init(object.as_ptr().cast(), CLASS.load(Relaxed));
            (&raw mut (*object.as_ptr()).vectorcall).write(call);
            (&raw mut (*object.as_ptr()).task).write(Task::new(domain));
            Ok(Self(object))
        }
    }

    /// Another reference to `object`, if that is a task.
    #[inline(always)]
    pub fn of(object: &Bound<'_, PyAny>) -> Option<Self> {
        let is_task = object.get_type_ptr() == CLASS.load(Relaxed);
        // SAFETY: the object is alive, and of our class, which has no subclasses.
        is_task.then(|| unsafe { Self::borrow(object.as_ptr()) })
    }

    /// `object` must be a live task.
    #[inline(always)]
    unsafe fn borrow(object: *mut PyObject) -> Self {
        // SAFETY: the caller's promise. Code built for the stable ABI of 3.10 counts like this.
        unsafe {
            if COUNT_IS_PLAIN {
                *object.cast::<isize>() += 1
            } else {
                ffi::Py_IncRef(object)
            }
            Self(NonNull::new_unchecked(object.cast()))
        }
    }

    /// Tells it from all others that are alive.
    #[inline(always)]
    pub fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    #[inline(always)]
    pub fn into_ptr(self) -> *mut PyObject {
        std::mem::ManuallyDrop::new(self).0.as_ptr().cast()
    }
}

#[cold]
fn out_of_memory(_: Python<'_>) -> PyErr {
    pyo3::exceptions::PyMemoryError::new_err(())
}

impl Deref for TaskRef {
    type Target = Task;

    #[inline(always)]
    fn deref(&self) -> &Task {
        // SAFETY: our count keeps it alive.
        unsafe { &(*self.0.as_ptr()).task }
    }
}

impl Clone for TaskRef {
    #[inline(always)]
    fn clone(&self) -> Self {
        // SAFETY: our count keeps it alive.
        unsafe { Self::borrow(self.0.as_ptr().cast()) }
    }
}

impl Drop for TaskRef {
    #[inline(always)]
    fn drop(&mut self) {
        let count = self.0.as_ptr().cast::<isize>();
        // SAFETY: we own one count, and have the GIL.
        unsafe {
            if COUNT_IS_PLAIN && *count > 1 { *count -= 1 } else { ffi::Py_DecRef(count.cast()) }
        }
    }
}

impl<'py> IntoPyObject<'py> for TaskRef {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = std::convert::Infallible;

    fn into_pyobject(self, py: Python<'py>) -> Result<Self::Output, Self::Error> {
        // SAFETY: our count passes to it.
        Ok(unsafe { Bound::from_owned_ptr(py, self.into_ptr()) })
    }
}

impl FromPyObject<'_, '_> for TaskRef {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Self::of(&object).ok_or_else(|| PyTypeError::new_err("a Task is needed"))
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

fn new_class<'py>(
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
    // SAFETY: the callers' slots are of the right types, and the call gives a reference or an error.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyType_FromSpec(&mut spec)) }
}

/// Makes the class. `_task.py` adds the methods that need not be fast.
pub fn task_class(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    let offset = ffi::PyMemberDef {
        name: c"__vectorcalloffset__".as_ptr(),
        type_code: ffi::Py_T_PYSSIZET,
        offset: offset_of!(Object, vectorcall) as ffi::Py_ssize_t,
        flags: ffi::Py_READONLY,
        doc: ptr::null(),
    };
    let members = Box::leak(Box::new([offset, ffi::PyMemberDef::default()]));
    let flags = HAVE_VECTORCALL | ffi::Py_TPFLAGS_DISALLOW_INSTANTIATION as c_uint;
    let slots = [
        (ffi::Py_tp_doc, c"A marker. Use it in `with`, once, or as a decorator.".as_ptr().cast()),
        (ffi::Py_tp_members, members.as_ptr().cast()),
        (ffi::Py_tp_call, PyVectorcall_Call as *const c_void),
        (ffi::Py_tp_dealloc, free as *const c_void),
    ];
    let class = new_class(py, (c"kernspan.Task", size_of::<Object>(), flags), &slots)?;
    let method = (c"kernspan._core.TaskMethod", size_of::<PyObject>(), 0);
    let method =
        new_class(py, method, &[(ffi::Py_tp_descr_get, bind as *const c_void)])?.call0()?;
    class.setattr("__enter__", &method)?;
    class.setattr("__exit__", &method)?;
    CLASS.store(class.clone().into_ptr().cast(), Relaxed);
    Ok(class)
}
