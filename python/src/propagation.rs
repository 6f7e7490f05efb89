//! Context propagation: carries the current task to a pool's thread, into a forked child, and in
//! and out of a generator.

use std::cell::Cell;
use std::sync::atomic::Ordering;

use kernspan::__private as sdk;
use kernspan_probe::{process, writer};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use pyo3::{PyTraverseError, PyVisit};

use crate::call::call;
use crate::chain;
use crate::generators;
use crate::gil::UnderGil;
use crate::task::{Link, TaskRef};
use crate::thread::{self, ContextState};

/// A thread pool's work, with the parent that was current where it was submitted.
#[pyclass(frozen, module = "kernspan._core")]
pub struct Job {
    work: Py<PyAny>,
    place: ContextState,
    left: UnderGil<Cell<Vec<TaskRef>>>,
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
        let before = thread::with(py, |view| {
            view.begin_job(self.place.clone(), std::ptr::from_ref(self).addr());
            view.stored()
        });
        let result = call(self.work.bind(py), arguments, keywords).map(Bound::unbind);
        let left = thread::with(py, |view| view.end_job(before.flatten()));
        self.left.get(py).set(left.unwrap_or_default());
        result
    }

    /// The tasks that it began and left open, innermost first.
    fn take_open_tasks(&self, py: Python<'_>) -> Vec<TaskRef> {
        self.left.get(py).take()
    }

    /// A pool of interpreters pickles its work.
    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (&Py<PyAny>,))> {
        Ok((py.import("functools")?.getattr("partial")?, (&self.work,)))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        visit.call(&self.work)
    }
}

/// Has `work` run under the current parent on a pool's thread, or else under the task of a
/// generator that it resumes. `arguments` are those that it will get.
#[pyfunction]
pub fn carry(work: Bound<'_, PyAny>, arguments: Bound<'_, PyTuple>) -> PyResult<Job> {
    let py = work.py();
    let look = |view: &mut thread::ThreadView<'_>| {
        if sdk::pins_carried() {
            view.under_target(sdk::pin_current);
        }
        let open = chain::outwards(view.current()).find(|task| task.is_open());
        (view.target().context(), view.ambient(), open, view.stored())
    };
    let (context, ambient, open, stored) = thread::with(py, look).unwrap_or_default();
    let call = (&work, arguments).into_pyobject(py)?;
    let current = match (resumed_by(&call), context) {
        (None, Some(context)) if process::is_recording() => {
            Some(TaskRef::carrier(py, context, ambient, open)?)
        }
        (resumed, _) => resumed,
    };
    Ok(Job {
        work: work.unbind(),
        place: ContextState { current, stored },
        left: UnderGil::default(),
    })
}

/// The parent for `work`, if it resumes a generator inside a task. It has none if the tasks that it
/// could mean do not nest, or if the current task lies inside them already.
pub fn resumed_by(work: &Bound<'_, PyAny>) -> Link {
    let held = generators::held_by(work);
    let is_within = |inner: &TaskRef, outer: &TaskRef| {
        chain::outwards(Some(inner.clone())).any(|task| task.address() == outer.address())
    };
    let innermost = held.iter().find(|inner| held.iter().all(|outer| is_within(inner, outer)))?;
    let current = thread::with(work.py(), |view| view.current())?;
    chain::inside(current, innermost).is_empty().then(|| innermost.clone())
}

/// OpenTelemetry's current span has changed.
#[pyfunction]
pub fn follow(py: Python<'_>) {
    thread::with(py, |view| view.follow());
}

/// Says whether contexts may be switched at any time, with no hook.
#[pyfunction]
pub fn publish_always(py: Python<'_>, always: bool) {
    thread::PUBLISHES_ALWAYS.store(always, Ordering::Relaxed);
    thread::with(py, |view| view.publish());
}

/// In a forked child, puts the inherited spans on record for kernels that follow no marker.
#[pyfunction]
pub fn rejoin(py: Python<'_>) {
    if thread::with(py, |view| view.target().context().is_some()) == Some(true) {
        writer::is_inside_span();
    }
}

/// The innermost task of the running context.
#[pyfunction]
pub fn innermost(py: Python<'_>) -> Link {
    thread::with(py, |view| view.current())?
}

/// Makes `task` the innermost one, and returns the one that was. To resume a generator, `outermost` is
/// the generator's own task: up to that one, tasks move to this context, and go before
/// OpenTelemetry's current span.
#[pyfunction]
#[pyo3(signature = (task, outermost = None, /))]
pub fn switch(py: Python<'_>, task: Link, outermost: Link) -> Link {
    thread::with(py, |view| {
        if let Some(outermost) = outermost.filter(|task| task.is_open()) {
            let former = outermost.ambient.get();
            let inner = chain::outwards(task.clone());
            let inner = inner.take_while(|inner| inner.address() != outermost.address());
            for moved in inner.chain([outermost.clone()]) {
                moved.home.set(view.context());
                moved.published_in.set(0);
                if moved.ambient.get() == former {
                    moved.ambient.set(view.ambient());
                }
            }
            // The consumer can lie inside it, if the generator started that.
            let is_around = |it: TaskRef| it.address() == outermost.address();
            if !chain::outwards(view.current()).any(is_around) {
                outermost.previous.set(view.current());
            }
        }
        view.switch(task)
    })?
}
