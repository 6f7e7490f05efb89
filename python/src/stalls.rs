//! Tells the engine of the stalls that only Python knows of. `_stalls.py` installs these.
//!
//! It is compiled so that it adds no frame to a traceback, or for `torch.compile` to trace.

use std::cell::{Cell, RefCell};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::runtime::{Note, Topic};
use kernspan_probe::{MAX_TEXT, Name, process, writer};
use pyo3::exceptions::PyAttributeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::call::call;
use crate::hook::Keywords;

/// Shorter collections and compilations are not told of, and nor are shorter steps of an event loop.
const LEAST_NS: u64 = 1_000_000;
const LEAST_STEP_NS: u64 = 2_000_000;
const MAX_UNTOLD_NAMES: usize = 256;

static IS_ON: AtomicBool = AtomicBool::new(false);
/// The process that has told the engine of its interpreter. A fork has yet to.
static INTRODUCED: AtomicU32 = AtomicU32::new(0);

thread_local!(pub static IS_COMPILING: Cell<bool> = const { Cell::new(false) });

fn tell(topic: Topic, number: u64, reason: &str, detail: &str) {
    thread_local!(static UNTOLD_NAMES: RefCell<Vec<(u64, String)>> = RefCell::default());
    // A fork joins the engine at its first marker, and most never have one.
    if !process::is_attached() {
        let keep = |names: &RefCell<Vec<_>>| {
            let mut names = names.borrow_mut();
            let is_kept = topic == Topic::ThreadName && names.len() < MAX_UNTOLD_NAMES;
            names.extend(is_kept.then(|| (number, reason.to_owned())));
        };
        return UNTOLD_NAMES.try_with(keep).unwrap_or(());
    }
    if INTRODUCED.swap(std::process::id(), Relaxed) != std::process::id() {
        static ADDRESS: LazyLock<Option<u64>> = LazyLock::new(crate::system::locate);
        tell(Topic::Interpreter, ADDRESS.unwrap_or(0), "", "");
    }
    for (id, name) in UNTOLD_NAMES.try_with(RefCell::take).unwrap_or_default() {
        tell(Topic::ThreadName, id, &name, "");
    }
    let [reason, detail] =
        [reason, detail].map(|it| Name::inline(&it.as_bytes()[..it.len().min(MAX_TEXT)]));
    writer::runtime_note(&Note { topic, number, reason, detail });
}

/// Whether `KERNSPAN_STALLS` allows them.
#[pyfunction]
pub fn wants_stalls() -> bool {
    kernspan_probe::setting::wants_stalls()
}

/// Switches the timing of event loops on or off. `threads` has the ids and names of those running.
#[pyfunction]
pub fn watch_stalls(is_on: bool, threads: Vec<(u64, Bound<'_, PyString>)>) {
    IS_ON.store(is_on, Relaxed);
    INTRODUCED.store(0, Relaxed);
    for (id, name) in threads {
        tell(Topic::ThreadName, id, &name.to_string_lossy(), "");
    }
}

/// Around `Thread.start`. Before Python 3.14, the kernel does not learn the names of threads.
#[pyfunction]
pub fn start_thread<'py>(
    start: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Keywords<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let result = call(start, arguments, keywords.as_ref())?;
    let name = || {
        let thread = arguments.get_item(0)?;
        let name = thread.getattr("_name")?.cast_into::<PyString>()?;
        tell(
            Topic::ThreadName,
            thread.getattr("_native_id")?.extract()?,
            &name.to_string_lossy(),
            "",
        );
        PyResult::Ok(())
    };
    // It only goes without a name.
    let _ = name();
    Ok(result)
}

/// For `gc.callbacks`.
#[pyfunction]
pub fn time_collection(phase: &Bound<'_, PyString>, info: &Bound<'_, PyDict>) {
    static STARTED_NS: AtomicU64 = AtomicU64::new(0);
    let now = monotonic_ns();
    let started = STARTED_NS.swap(if phase == "start" { now } else { 0 }, Relaxed);
    if started != 0 && now - started >= LEAST_NS && phase == "stop" {
        let number =
            |key| info.get_item(key).ok().flatten().and_then(|it| it.extract::<i64>().ok());
        let reason = format!("generation {}", number("generation").unwrap_or(0));
        let detail = format!("objects freed: {}", number("collected").unwrap_or(0));
        tell(Topic::Collection, now - started, &reason, &detail);
    }
}

/// Around a function that compiles. `describe` takes its first argument, and gives what is compiled, or
/// that and why.
#[pyfunction]
pub fn time_compilation<'py>(
    what: &str,
    describe: &Bound<'py, PyAny>,
    compile: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Keywords<'py>,
) -> PyResult<Bound<'py, PyAny>> {
    let (started, is_inner) = (monotonic_ns(), IS_COMPILING.replace(true));
    let result = call(compile, arguments, keywords.as_ref());
    IS_COMPILING.set(is_inner);
    if !is_inner && monotonic_ns() - started >= LEAST_NS && result.is_ok() {
        let found = arguments.get_item(0).ok().map(|it| call(describe, (it,), None));
        let found = found.map(|it| unless_missing(compile.py(), it)).transpose()?.flatten();
        let pair = found.as_ref().and_then(|it| it.extract().ok());
        let name = || found.as_ref().and_then(text).unwrap_or("unknown code".to_owned());
        let (name, why): (String, String) = pair.unwrap_or_else(|| (name(), String::new()));
        tell(Topic::Compilation, monotonic_ns() - started, &format!("{what} {name}"), &why);
    }
    result
}

/// Any other error may be that of a signal's handler, which Python can run at any call, and is the
/// program's to see.
fn unless_missing<T>(py: Python<'_>, result: PyResult<T>) -> PyResult<Option<T>> {
    match result {
        Err(error) if error.is_instance_of::<PyAttributeError>(py) => Ok(None),
        result => result.map(Some),
    }
}

/// Never `str()` or `repr()`, which would show values.
fn text(value: &Bound<'_, PyAny>) -> Option<String> {
    Some(value.cast::<PyString>().ok()?.to_string_lossy().into_owned())
}

/// One step of an event loop that has begun.
pub struct StepTimer(Option<u64>);

impl StepTimer {
    #[inline(always)]
    pub fn start() -> Self {
        Self(IS_ON.load(Relaxed).then(monotonic_ns))
    }

    #[inline(always)]
    pub fn stop<'py>(self, callback: impl FnOnce() -> Option<Bound<'py, PyAny>>) -> PyResult<()> {
        if let Some(ns @ LEAST_STEP_NS..) = self.0.map(|started| monotonic_ns() - started) {
            let described = callback().map(|it| describe_step(&it)).transpose()?.flatten();
            let (reason, detail) = described.unwrap_or(("a callback".to_owned(), String::new()));
            tell(Topic::LoopStep, ns, &reason, &detail);
        }
        Ok(())
    }
}

/// The function, and the name of the task if it is one's.
#[cold]
fn describe_step(callback: &Bound<'_, PyAny>) -> PyResult<Option<(String, String)>> {
    let py = callback.py();
    let follow = |path: &[&str]| {
        unless_missing(py, path.iter().try_fold(callback.clone(), |it, name| it.getattr(*name)))
    };
    let Some(coroutine) = follow(&["__self__", "_coro", "__qualname__"])?.as_ref().and_then(text)
    else {
        let function = follow(&["__qualname__"])?.as_ref().and_then(text);
        return Ok(function.map(|it| (format!("callback {it}"), String::new())));
    };
    let name = follow(&["__self__", "get_name"])?.map(|it| call(&it, (), None)).transpose()?;
    let detail = name.as_ref().and_then(text).map(|it| format!("the task's name is {it}"));
    Ok(Some((format!("task {coroutine}"), detail.unwrap_or_default())))
}
