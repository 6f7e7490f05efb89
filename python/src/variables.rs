//! The two context variables that decide a parent: ours, and OpenTelemetry's.

use std::cell::Cell;
use std::ffi::c_int;
use std::ptr;
use std::sync::OnceLock;

use kernspan_probe::SpanContext;
use pyo3::Borrowed;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::PyString;

use crate::gil::UnderGil;
use crate::signals::try_call;
use crate::task::{Link, TaskRef};

type Get = unsafe extern "C" fn(*mut PyObject, *mut PyObject, *mut *mut PyObject) -> c_int;

struct Ours {
    variable: Py<PyAny>,
    /// Its bound method.
    set: Py<PyAny>,
    /// `PyContextVar_Get` is public and several times faster than the method. It is not in the
    /// stable ABI, so it is looked up rather than linked.
    get: Get,
}

struct Theirs {
    /// A `ContextVar`, or else a function that returns the context.
    source: Py<PyAny>,
    is_variable: bool,
    describe: Py<PyAny>,
}

static OURS: OnceLock<Ours> = OnceLock::new();
static THEIRS: UnderGil<Cell<Option<&'static Theirs>>> = UnderGil::new(Cell::new(None));

fn variable_type(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    py.import("contextvars")?.getattr("ContextVar")
}

pub fn create(py: Python<'_>) -> PyResult<()> {
    // SAFETY: that has been its signature since Python 3.7.
    let get = unsafe { crate::system::symbol::<Get>(c"PyContextVar_Get") };
    let variable = variable_type(py)?.call1(("kernspan",))?.unbind();
    let set = variable.getattr(py, "set")?;
    let _ = OURS.set(Ours { variable, set, get: get.unwrap_or(get_by_method) });
    Ok(())
}

/// Stands in for `PyContextVar_Get` where that is not looked up.
unsafe extern "C" fn get_by_method(
    variable: *mut PyObject,
    _default: *mut PyObject,
    value: *mut *mut PyObject,
) -> c_int {
    // SAFETY: `read` is attached, and passes a live variable and the address of a local.
    unsafe {
        let variable = Borrowed::from_ptr(Python::assume_attached(), variable);
        *value = variable.call_method0("get").map_or(ptr::null_mut(), Bound::into_ptr);
    }
    0
}

/// `describe` turns one of OpenTelemetry's contexts into its span's ids.
#[pyfunction]
pub fn watch_opentelemetry(source: Bound<'_, PyAny>, describe: Py<PyAny>) -> PyResult<()> {
    let py = source.py();
    let is_variable = source.is_exact_instance(&variable_type(py)?);
    let theirs = Theirs { source: source.unbind(), is_variable, describe };
    THEIRS.get(py).set(Some(Box::leak(Box::new(theirs))));
    Ok(())
}

/// `variable` must be a `ContextVar`, so that this cannot fail.
#[inline(always)]
fn read<'py>(py: Python<'py>, variable: &Py<PyAny>) -> Option<Bound<'py, PyAny>> {
    let mut value = ptr::null_mut();
    // SAFETY: the thread is attached, and the function stores null or a new reference.
    unsafe {
        (OURS.get()?.get)(variable.as_ptr(), ptr::null_mut(), &mut value);
        Bound::from_owned_ptr_or_opt(py, value)
    }
}

/// The task that the running context holds.
#[inline(always)]
pub fn stored(py: Python<'_>) -> Link {
    TaskRef::of(&read(py, &OURS.get()?.variable)?)
}

/// Returns the token. It allocates, so a collection may run any code meanwhile.
pub fn store(py: Python<'_>, task: Link) -> Option<Bound<'_, PyAny>> {
    OURS.get()?.set.bind(py).call1((task,)).ok()
}

/// OpenTelemetry's current context. Those never change, so its identity stands for its span.
#[inline(always)]
pub fn opentelemetry_context(py: Python<'_>) -> Option<Bound<'_, PyAny>> {
    let theirs = THEIRS.get(py).get()?;
    if theirs.is_variable { read(py, &theirs.source) } else { try_call(theirs.source.bind(py), ()) }
}

/// `None` if the question failed, as when a signal's handler raised in it.
pub fn span_in(context: &Bound<'_, PyAny>) -> Option<Option<SpanContext>> {
    let theirs = THEIRS.get(context.py()).get()?;
    Some(from_ids(&try_call(theirs.describe.bind(context.py()), (context,))?))
}

/// Reads what `_support.ids_of` returns.
pub fn from_ids(ids: &Bound<'_, PyAny>) -> Option<SpanContext> {
    let (high, low, span, flags, remote, continues_request, state): (
        _,
        _,
        _,
        _,
        _,
        _,
        Bound<'_, PyAny>,
    ) = ids.extract().ok()?;
    let context =
        SpanContext { trace: [high, low], span, remote, continues_request, ..SpanContext::NONE };
    Some(with_tracestate(context.with_flags(flags).valid()?, &state))
}

/// Anything but a `str` is no header.
pub fn with_tracestate(context: SpanContext, header: &Bound<'_, PyAny>) -> SpanContext {
    match header.cast::<PyString>().map(|header| header.to_string_lossy()) {
        Ok(header) if !header.is_empty() => context.with_tracestate(header.as_bytes()),
        _ => context,
    }
}
