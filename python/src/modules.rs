//! A marker around the outermost call of a PyTorch module.
//!
//! It is compiled so that the inner calls cost next to nothing, and so that `torch.compile` finds no
//! frame of ours to compile.

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arguments::Arguments;
use crate::call::call;
use crate::domain::Domain;
use crate::hook::IS_NESTED;
use crate::stalls::IS_COMPILING;
use crate::streams;
use crate::task::TaskRef;

/// What a hook on `Module.__call__` calls.
#[pyfunction]
pub fn call_module<'py>(
    domain: &Domain,
    original: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = original.py();
    // A compiler calls modules only to trace them. Their markers would make its victims a kind of their own.
    let is_outermost = |_: &_| !IS_NESTED.get() && !IS_COMPILING.get();
    let Some(module) = arguments.get_item(0).ok().filter(is_outermost) else {
        return call(original, arguments, keywords);
    };
    let task = TaskRef::new(py, domain.0)?;
    task.set_arguments(Arguments::new(module.get_type().name()?.unbind()));
    let stream = streams::of_module(&module)?;
    task.enter(py)?;
    let timer = streams::timer(Some(&task), stream);
    IS_NESTED.set(true);
    let result = call(original, arguments, keywords);
    drop(timer);
    IS_NESTED.set(false);
    match &result {
        Ok(_) => task.exit(py.None().bind(py)),
        Err(error) => task.exit(error.value(py)),
    }
    result
}
