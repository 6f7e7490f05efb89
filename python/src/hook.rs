//! What the package puts in place of another library's function.

use std::cell::{Cell, RefCell};
use std::ffi::c_uint;

use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple, PyType};
use pyo3::{Borrowed, PyTraverseError, PyVisit};

use crate::call::{Vectorcall, call, entry};
use crate::class::{ARGUMENTS_OFFSET, HAVE_VECTORCALL, new_class, vectorcall_at};
use crate::gil::UnderGil;

pub type Keywords<'py> = Option<Bound<'py, PyDict>>;

thread_local! {
    /// Whether the thread is in a call of a hook that is only for outermost calls.
    pub static IS_NESTED: Cell<bool> = const { Cell::new(false) };
}

/// Calls `around(original, arguments, keywords)`, or only the original while `around` is None.
///
/// It is compiled so that it adds no frame: asyncio's debug mode counts them.
#[pyclass(frozen, subclass, module = "kernspan._core")]
pub struct Hook {
    #[pyo3(get, name = "__wrapped__")]
    original: Py<PyAny>,
    binds: bool,
    /// How to call the original, if a nested call is to go straight to it.
    bypass: UnderGil<Cell<Option<Vectorcall>>>,
    /// Python reads it, for the instances of [`method_class`].
    vectorcall: unsafe extern "C" fn(
        *mut PyObject,
        *const *mut PyObject,
        usize,
        *mut PyObject,
    ) -> *mut PyObject,
    around: UnderGil<RefCell<Option<Py<PyAny>>>>,
}

#[pymethods]
impl Hook {
    #[new]
    #[pyo3(signature = (original, /))]
    fn new(original: Bound<'_, PyAny>) -> PyResult<Self> {
        let binds = original.get_type().hasattr("__get__")?;
        Ok(Self {
            original: original.unbind(),
            binds,
            bypass: UnderGil::default(),
            vectorcall,
            around: UnderGil::default(),
        })
    }

    fn set_around(&self, py: Python<'_>, around: Option<Py<PyAny>>) {
        self.around.get(py).replace(around);
    }

    /// For a method that is called hundreds of times within one call of itself. `around` sets [`IS_NESTED`].
    fn bypass_when_nested(&self, py: Python<'_>) {
        self.bypass.get(py).set(Vectorcall::find());
    }

    #[pyo3(signature = (*arguments, **keywords))]
    fn __call__(
        &self,
        arguments: &Bound<'_, PyTuple>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        let py = arguments.py();
        let around = self.around.get(py).borrow().as_ref().map(|around| around.bind(py).clone());
        let result = match around {
            Some(around) => call(&around, (&self.original, arguments, keywords), None),
            None => call(self.original.bind(py), arguments, keywords),
        };
        result.map(Bound::unbind)
    }

    fn __get__<'py>(
        this: Bound<'py, Self>,
        instance: Option<&Bound<'py, PyAny>>,
        _class: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        static METHOD: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        match instance.filter(|_| this.get().binds) {
            Some(instance) => {
                METHOD.import(this.py(), "types", "MethodType")?.call1((this, instance))
            }
            None => Ok(this.into_any()),
        }
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.original)
    }
}

/// A subclass of `sample`'s class, for hooks that bind. Python calls those with the instance as their first
/// argument, as it does a function, and makes no bound method. PyO3 cannot declare that.
#[pyfunction]
pub fn method_class<'py>(sample: &Bound<'py, Hook>) -> PyResult<Bound<'py, PyAny>> {
    const METHOD_DESCRIPTOR: c_uint = 1 << 17;
    let offset = (&raw const sample.get().vectorcall).addr() - sample.as_ptr().addr();
    let class = (c"kernspan._core.MethodHook", 0, HAVE_VECTORCALL | METHOD_DESCRIPTOR);
    let base = (ffi::Py_tp_base, sample.get_type_ptr().cast_const().cast());
    new_class(sample.py(), class, &[base, vectorcall_at(offset)])
}

unsafe extern "C" fn vectorcall(
    hook: *mut PyObject,
    values: *const *mut PyObject,
    count: usize,
    names: *mut PyObject,
) -> *mut PyObject {
    // SAFETY: Python calls this attached, on a hook, with `count` live values and one more for each name.
    unsafe {
        entry(|py| {
            let hook = Borrowed::from_ptr(py, hook);
            let hook = hook.cast_unchecked::<Hook>().get();
            if let Some(direct) = hook.bypass.get(py).get().filter(|_| IS_NESTED.get()) {
                return Ok(direct.call(hook.original.as_ptr(), values, count, names));
            }
            let (value, count) =
                (|index| Borrowed::from_ptr(py, *values.add(index)), count & !ARGUMENTS_OFFSET);
            let keywords = Borrowed::from_ptr_or_opt(py, names).map(|names| {
                let (names, keywords) = (names.cast_unchecked::<PyTuple>(), PyDict::new(py));
                let mut pairs = names.iter_borrowed().zip((count..).map(value));
                pairs.try_for_each(|(name, it)| keywords.set_item(name, it)).map(|()| keywords)
            });
            let arguments = PyTuple::new(py, (0..count).map(value))?;
            hook.__call__(&arguments, keywords.transpose()?.as_ref()).map(Py::into_ptr)
        })
    }
}
