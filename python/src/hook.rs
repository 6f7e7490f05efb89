//! What the package puts in place of another library's function.

use std::cell::RefCell;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyDict, PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit};

use crate::call::call;
use crate::gil::UnderGil;

pub type Keywords<'py> = Option<Bound<'py, PyDict>>;

/// Calls `around(original, arguments, keywords)`, or only the original while `around` is None.
///
/// It is compiled so that it adds no frame: asyncio's debug mode counts them.
#[pyclass(frozen, subclass, module = "kernspan._core")]
pub struct Hook {
    #[pyo3(get, name = "__wrapped__")]
    original: Py<PyAny>,
    binds: bool,
    around: UnderGil<RefCell<Option<Py<PyAny>>>>,
}

#[pymethods]
impl Hook {
    #[new]
    #[pyo3(signature = (original, /))]
    fn new(original: Bound<'_, PyAny>) -> PyResult<Self> {
        let binds = original.get_type().hasattr("__get__")?;
        Ok(Self { original: original.unbind(), binds, around: UnderGil::default() })
    }

    fn set_around(&self, py: Python<'_>, around: Option<Py<PyAny>>) {
        self.around.get(py).replace(around);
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
