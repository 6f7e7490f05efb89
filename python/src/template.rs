//! Tasks that have not been entered, as patterns for others.

use kernspan_probe::Value;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict, PyType};

use crate::parent::PARENT;
use crate::task::TaskRef;

/// What a decorated function makes the task of each call from.
#[pyclass(frozen, module = "kernspan._core")]
pub struct Template(TaskRef);

#[pymethods]
impl Template {
    #[new]
    #[pyo3(signature = (task, /))]
    pub fn new(py: Python<'_>, task: TaskRef) -> PyResult<Self> {
        task.again(py).map(Self)
    }

    fn task(&self, py: Python<'_>) -> PyResult<TaskRef> {
        self.0.again(py)
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> (Bound<'py, PyType>, (TaskRef,)) {
        (py.get_type::<Self>(), (self.0.clone(),))
    }
}

/// The name of a task's domain, and the name and keywords that make it again.
#[pyfunction]
pub fn arguments_of(
    py: Python<'_>,
    task: TaskRef,
) -> PyResult<(&'static str, Bound<'_, PyAny>, Bound<'_, PyDict>)> {
    let refuse = |what| PyTypeError::new_err(format!("cannot pickle {what}; pass a traceparent"));
    task.check_fresh().map_err(|_| refuse("a task that has been entered"))?;
    let keywords = PyDict::new(py);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_bound_py_any(py);
    let Some(arguments) = task.copy_of_arguments(py) else {
        for (key, value) in task.fields.borrow().as_slice() {
            let value = match *value {
                Value::Bool(flag) => flag.into_bound_py_any(py),
                Value::Int(number) => number.into_bound_py_any(py),
                Value::Float(number) => number.into_bound_py_any(py),
                Value::Text(bytes) => text(bytes),
                _ => unreachable!("a quick field is one of those"),
            };
            keywords.set_item(text(key.text)?, value?)?;
        }
        return Ok((task.domain.name(), text(task.name.get().text)?, keywords));
    };
    if !arguments.members.is_empty() {
        return Err(refuse("the task of a batch"));
    }
    for (key, value) in arguments.fields {
        keywords.set_item(key, value)?;
    }
    if let Some(parent) = arguments.parent {
        let headers = parent.valid().map(|parent| {
            let state = parent.tracestate().unwrap_or_default();
            [("traceparent", parent.to_string()), ("tracestate", state)].into_py_dict(py)
        });
        keywords.set_item(PARENT, headers.transpose()?)?;
    }
    Ok((task.domain.name(), arguments.name.into_bound(py).into_any(), keywords))
}
