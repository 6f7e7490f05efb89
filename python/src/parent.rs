//! The current parent, and parents that the program names.

use std::sync::Once;

use kernspan::__private as sdk;
use kernspan_probe::{SpanContext, process, warn, writer};
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::batch::Member;
use crate::call::call;
use crate::span_state::Span;
use crate::task::TaskRef;
use crate::{thread, variables};

/// The keyword that names a parent.
pub const PARENT: &str = "parent";

/// The parent that a marker begun here would get.
pub fn current(py: Python<'_>) -> Option<SpanContext> {
    let ours = thread::with(py, |view| view.target().context())?;
    ours.or_else(|| process::is_recording().then(|| writer::current(None))?)
}

/// Reads a `parent=`. [`SpanContext::NONE`] starts a new trace.
pub fn read(parent: &Bound<'_, PyAny>) -> PyResult<SpanContext> {
    let py = parent.py();
    let context = if parent.is_none() {
        None
    } else if let Some(task) = TaskRef::of(parent) {
        task.context()
    } else if let Ok(span) = parent.cast_exact::<Span>() {
        Some(span.get().context)
    } else if let Ok(member) = parent.cast::<Member>() {
        Some(sdk::parent_context(&member.get().0))
    } else if let Ok(header) = parent.cast::<PyString>() {
        parse(header)
    } else if let Some((header, state)) = headers_in(parent)? {
        header.as_ref().and_then(parse).map(|context| variables::with_tracestate(context, &state))
    } else {
        variables::from_ids(&call(&crate::support(py, "ids_of")?, (parent,), None)?)
    };
    Ok(context.unwrap_or(SpanContext::NONE))
}

/// Reads a member of a batch. Any other kind of parent is a member whose wait is not marked here.
pub fn read_member(request: &Bound<'_, PyAny>) -> PyResult<Py<Member>> {
    if let Ok(member) = request.cast::<Member>() {
        return Ok(member.clone().unbind());
    }
    Py::new(request.py(), Member(sdk::unqueued_member(sdk::context_from(read(request)?))))
}

/// A traceparent, if there is one, and a tracestate.
type Headers<'py> = (Option<Bound<'py, PyString>>, Bound<'py, PyAny>);

fn headers_in<'py>(parent: &Bound<'py, PyAny>) -> PyResult<Option<Headers<'py>>> {
    call(&crate::support(parent.py(), "headers_of")?, (parent,), None)?.extract()
}

/// A client chooses the header, so a bad one must not fail the request. W3C says the same.
fn parse(traceparent: &Bound<'_, PyString>) -> Option<SpanContext> {
    static WARNED: Once = Once::new();
    let complain = |error: &_| {
        if process::is_recording() {
            WARNED.call_once(|| warn(format_args!("a parent is ignored: {error}")));
        }
    };
    traceparent.to_string_lossy().parse().inspect_err(complain).ok()
}

/// The W3C tracestate of `task`, or else of the current marker or OpenTelemetry span, or None.
#[pyfunction]
#[pyo3(signature = (task = None, /))]
pub fn tracestate(py: Python<'_>, task: Option<TaskRef>) -> Option<String> {
    task.map_or_else(|| current(py), |task| task.context())?.tracestate()
}

/// The W3C traceparent of the current marker or OpenTelemetry span, or None.
#[pyfunction]
pub fn traceparent(py: Python<'_>) -> Option<String> {
    current(py).map(|context| context.to_string())
}

/// The traceparent and tracestate of the current span, if an OpenTelemetry span that starts now lies inside
/// a request of ours. That span will be exported whatever we fold, so its parent is pinned.
#[pyfunction]
pub fn lend_parent(py: Python<'_>) -> Option<(String, Option<String>)> {
    let parent = thread::with(py, |view| {
        let parent = view.target().context().filter(writer::is_in_request)?;
        view.under_target(sdk::pin_current);
        Some(parent)
    })??;
    Some((parent.to_string(), parent.tracestate()))
}

/// Tells the tail sampler (`--keep slow`) to keep all spans of this request.
#[pyfunction]
pub fn keep(py: Python<'_>) {
    thread::with(py, |view| view.under_target(kernspan::keep));
}
