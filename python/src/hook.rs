//! What the package puts in place of another library's function.

use std::cell::{Cell, RefCell};

use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

use crate::call::call;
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
    /// How the original binds to an instance, if a nested call is to go straight to it.
    bypass: UnderGil<Cell<Option<ffi::descrgetfunc>>>,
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
            around: UnderGil::default(),
        })
    }

    fn set_around(&self, py: Python<'_>, around: Option<Py<PyAny>>) {
        self.around.get(py).replace(around);
    }

    /// For a method that is called hundreds of times within one call of itself. `around` sets [`IS_NESTED`].
    fn bypass_when_nested(&self, py: Python<'_>) {
        // SAFETY: the type is alive, and that slot is null or such a function.
        let bind = unsafe {
            let slot =
                ffi::PyType_GetSlot(self.original.bind(py).get_type_ptr(), ffi::Py_tp_descr_get);
            std::mem::transmute::<*mut std::ffi::c_void, Option<ffi::descrgetfunc>>(slot)
        };
        // Only a function is known to run no Python code as it binds.
        let is_function = self.original.bind(py).get_type().name().is_ok_and(|it| it == "function");
        self.bypass.get(py).set(bind.filter(|_| is_function));
    }

    #[pyo3(signature = (*arguments, **keywords))]
    fn __call__(
        &self,
        arguments: &Bound<'_, PyTuple>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        let py = arguments.py();
        let around = self.around.get(py).borrow().as_ref().map(|around| around.clone_ref(py));
        let result = match around {
            Some(around) => call(around.bind(py), (&self.original, arguments, keywords), None),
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
        let (py, Self { original, bypass, .. }) = (this.py(), this.get());
        if let Some((bind, instance)) =
            bypass.get(py).get().zip(instance).filter(|_| IS_NESTED.get())
        {
            // SAFETY: it is the original's own slot, which returns null or a new reference.
            return unsafe {
                Bound::from_owned_ptr_or_err(
                    py,
                    bind(original.as_ptr(), instance.as_ptr(), std::ptr::null_mut()),
                )
            };
        }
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
