//! What the package's hooks call where Python moves between contexts.

use std::sync::atomic::Ordering;

use kernspan_probe::{process, writer};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::object::TaskRef;
use crate::thread::{self, Link, Place};

/// An event loop's callback, around which the thread shows the callback's context.
#[pyclass(frozen, module = "kernspan._core")]
pub struct Step(Py<PyAny>);

#[pymethods]
impl Step {
    #[new]
    #[pyo3(signature = (callback, /))]
    fn new(callback: Py<PyAny>) -> Self {
        Self(callback)
    }

    #[pyo3(signature = (*arguments))]
    fn __call__(&self, arguments: &Bound<'_, PyTuple>) -> PyResult<Py<PyAny>> {
        let py = arguments.py();
        thread::with(py, |now| now.begin_step());
        let result = self.0.call1(py, arguments);
        thread::with(py, |now| now.end_step());
        result
    }

    /// asyncio's messages and checks are to see the callback itself.
    fn __getattr__(&self, name: &Bound<'_, PyString>) -> PyResult<Py<PyAny>> {
        self.0.getattr(name.py(), name)
    }

    #[getter]
    fn __wrapped__(&self) -> &Py<PyAny> {
        &self.0
    }

    fn __repr__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyString>> {
        self.0.bind(py).repr()
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.0)
    }
}

/// A thread pool's work, with the parent that was current where it was submitted.
#[pyclass(frozen, module = "kernspan._core")]
pub struct Job {
    work: Py<PyAny>,
    place: Place,
}

#[pymethods]
impl Job {
    #[pyo3(signature = (*arguments, **keywords))]
    fn __call__(
        &self,
        arguments: &Bound<'_, PyTuple>,
        keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<Py<PyAny>> {
        let py = arguments.py();
        let before = thread::with(py, |now| {
            now.begin_job(self.place.clone());
            now.stored()
        });
        let result = self.work.call(py, arguments, keywords);
        thread::with(py, |now| now.end_job(before.flatten()));
        result
    }

    /// A pool of interpreters pickles its work.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (&Py<PyAny>,))> {
        Ok((py.import("functools")?.getattr("partial")?, (&self.work,)))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.work)
    }
}

/// Has `work` run under the current parent, on a pool's thread.
#[pyfunction]
#[pyo3(signature = (work, /))]
pub fn carry(py: Python<'_>, work: Py<PyAny>) -> PyResult<Py<PyAny>> {
    let look =
        |now: &mut thread::Now<'_>| Some((now.target().context()?, now.ambient(), now.stored()));
    let found = process::is_recording().then(|| thread::with(py, look)?).flatten();
    let Some((context, ambient, stored)) = found else { return Ok(work) };
    let current = Some(TaskRef::carrier(py, context, ambient)?);
    Ok(Py::new(py, Job { work, place: Place { current, stored } })?.into_any())
}

/// OpenTelemetry's current span has changed.
#[pyfunction]
pub fn follow(py: Python<'_>) {
    thread::with(py, |now| now.follow());
}

/// The running context is about to be copied or left.
#[pyfunction]
pub fn publish(py: Python<'_>) {
    thread::with(py, |now| now.publish());
}

/// The running context has been returned to.
#[pyfunction]
pub fn adopt(py: Python<'_>) {
    thread::with(py, |now| now.adopt());
}

/// Contexts may from now on be switched at any time.
#[pyfunction]
pub fn publish_always(py: Python<'_>) {
    thread::PUBLISHES_ALWAYS.store(true, Ordering::Relaxed);
    publish(py);
}

/// In a forked child, puts the inherited spans on record for kernels that follow no marker.
#[pyfunction]
pub fn rejoin(py: Python<'_>) {
    if thread::with(py, |now| now.target().context().is_some()) == Some(true) {
        writer::is_inside_span();
    }
}

/// The innermost task of the running context.
#[pyfunction]
pub fn innermost(py: Python<'_>) -> Link {
    thread::with(py, |now| now.current())?
}

/// Makes `task` the innermost one, and gives the one that was. To resume a generator, `outermost` is
/// the generator's own task: up to that one, tasks then go before OpenTelemetry's current span.
#[pyfunction]
#[pyo3(signature = (task, outermost = None, /))]
pub fn switch(py: Python<'_>, task: Link, outermost: Link) -> Link {
    thread::with(py, |now| {
        if let Some(outermost) = outermost.filter(|task| task.is_open()) {
            outermost.previous.set(now.current());
            let (mut link, former) = (task.clone(), outermost.ambient.get());
            while let Some(inner) = link.filter(|_| former != now.ambient()) {
                if inner.ambient.get() == former {
                    inner.ambient.set(now.ambient());
                }
                link = inner.copy_of_previous().filter(|_| inner.address() != outermost.address());
            }
        }
        now.switch(task)
    })?
}
