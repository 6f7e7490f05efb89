//! Begins a task, adds to it and ends it.

use std::sync::atomic::Ordering;

use kernspan::__private as sdk;
use pyo3::exceptions::{PyException, PyGeneratorExit, PyStopAsyncIteration, PyStopIteration};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::arguments::Arguments;
use crate::call::{call, with_pyo3};
use crate::fields::Fields;
use crate::names::Label;
use crate::signals::postpone;
use crate::task::{NO_DOMAIN, PendingAnnotation, Stage, TaskRef, Visibility};
use crate::template::Template;
use crate::thread;

impl TaskRef {
    #[inline(always)]
    pub fn enter(&self, py: Python<'_>) -> PyResult<()> {
        self.check_fresh()?;
        self.stage.set(Stage::Unrecorded);
        let arguments = self.cold.borrow_mut().as_mut().and_then(|cold| cold.arguments.take());
        if let Some(arguments) = arguments {
            with_pyo3(py, || self.begin_slowly(py, arguments));
        } else if sdk::is_on() {
            if sdk::is_wanted(self.domain) {
                thread::begin(py, self, None, |parent| {
                    let fields = self.fields.borrow();
                    sdk::begin_task(self.domain, self.name.get(), fields.as_slice(), parent)
                });
            } else {
                self.skip(py);
            }
        }
        Ok(())
    }

    /// Whatever names it as a parent gets the one that it would have had.
    #[inline(never)]
    fn skip(&self, py: Python<'_>) {
        self.context.set(crate::parent::current(py).unwrap_or_default());
    }

    fn begin_slowly(&self, py: Python<'_>, arguments: Arguments) {
        if !sdk::is_on() {
            return;
        }
        let members = arguments.members.iter().map(|member| &member.get().0);
        if std::ptr::eq(self.domain, &NO_DOMAIN) || !sdk::is_wanted(self.domain) {
            drop(sdk::begin_step(members, || sdk::TASK_OFF));
            match arguments.parent {
                None => self.skip(py),
                Some(parent) if parent.valid().is_none() => {}
                parent => thread::begin(py, self, parent, sdk::skip_task),
            }
            return;
        }
        let label = Label::new(arguments.name.bind(py));
        let mut fields = Fields::default();
        for (key, value) in &arguments.fields {
            fields.add(key.bind(py), value.bind(py));
        }
        thread::begin(py, self, arguments.parent, |parent| {
            sdk::begin_step(members, || {
                fields.lend(|fields| sdk::begin_task(self.domain, label.name(), fields, parent))
            })
        });
        self.with_cold(|cold| cold.label = Some(label));
    }

    #[inline(always)]
    pub fn exit(&self, error: &Bound<'_, PyAny>) {
        if self.is_open() {
            if !error.is_none() {
                with_pyo3(error.py(), || self.add_raised(error));
            }
            self.stage.set(Stage::Ended);
            if !thread::end(error.py(), self) {
                self.end_remotely();
            }
            // With no hooks, we cannot tell its home from the copy in which a loop closes it.
            if !error.is_none()
                && thread::PUBLISHES_ALWAYS.load(Ordering::Relaxed)
                && error.is_instance_of::<PyGeneratorExit>()
            {
                self.visibility.set(Visibility::Suspended);
            }
        }
    }

    /// Cancellation and the end of an iteration are no failures.
    fn add_raised(&self, error: &Bound<'_, PyAny>) {
        if error.is_instance_of::<PyException>()
            && !error.is_instance_of::<PyStopIteration>()
            && !error.is_instance_of::<PyStopAsyncIteration>()
        {
            // The program's own exception must not be replaced.
            self.add_exception(error).unwrap_or_else(|it| postpone(error.py(), it));
        }
    }

    fn add_exception(&self, error: &Bound<'_, PyAny>) -> PyResult<()> {
        let (message, event) = describe_exception(error)?;
        self.add(error.py(), event);
        self.add(error.py(), PendingAnnotation::Failure(message));
        Ok(())
    }

    fn add(&self, py: Python<'_>, note: PendingAnnotation) {
        if thread::with(py, |view| note.lend(|it| view.annotate(self, it))) != Some(true) {
            self.with_cold(|cold| match &cold.untied {
                Some(span) => note.lend(|it| sdk::annotate_span(span, it)),
                None => cold.late.push(note),
            });
        }
    }

    pub fn decorate<'py>(&self, function: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let decorate = function.py().import("kernspan._decorate")?.getattr("decorate")?;
        call(&decorate, (Template::new(function.py(), self.clone())?, function), None)
    }
}

/// A status message, and OpenTelemetry's `exception` event.
pub fn describe_exception(error: &Bound<'_, PyAny>) -> PyResult<(String, PendingAnnotation)> {
    let described = call(&crate::support(error.py(), "describe_exception")?, (error,), None)?;
    let (message, fields): (Bound<'_, PyString>, Bound<'_, PyDict>) = described.extract()?;
    let event = PendingAnnotation::Exception(Fields::from_keywords(Some(&fields)));
    Ok((message.to_string_lossy().into_owned(), event))
}

/// `Task.record`.
#[pyfunction]
pub fn record(task: TaskRef, fields: &Bound<'_, PyDict>) {
    if task.takes_notes() {
        task.add(fields.py(), PendingAnnotation::Fields(Fields::from_keywords(Some(fields))));
    }
}

/// `Task.fail`.
#[pyfunction]
pub fn fail(task: TaskRef, error: &Bound<'_, PyAny>) -> PyResult<()> {
    match error.cast::<PyString>() {
        _ if !task.takes_notes() => {}
        Ok(text) => {
            task.add(error.py(), PendingAnnotation::Failure(text.to_string_lossy().into_owned()))
        }
        Err(_) => task.add_exception(error)?,
    }
    Ok(())
}

/// `Task.traceparent`.
#[pyfunction]
pub fn traceparent_of(task: TaskRef) -> Option<String> {
    task.context().map(|context| context.to_string())
}
