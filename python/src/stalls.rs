//! Tells the engine of the stalls that only Python knows of. `_stalls.py` installs these.
//!
//! None of it runs Python code of ours, in which a signal's exception could be raised, or which
//! `torch.compile` could trace.

use std::cell::Cell;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::runtime::{Note, Topic};
use kernspan_probe::{MAX_TEXT, Name, writer};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::call::call;
use crate::hook::Keywords;

/// Shorter collections and compilations are not told of, and nor are shorter steps of an event loop.
const LEAST_NS: u64 = 1_000_000;
const LEAST_STEP_NS: u64 = 2_000_000;

static IS_ON: AtomicBool = AtomicBool::new(false);
/// The process that has told the engine of its interpreter. A fork has yet to.
static INTRODUCED: AtomicU32 = AtomicU32::new(0);

thread_local!(pub static IS_COMPILING: Cell<bool> = const { Cell::new(false) });

fn tell(topic: Topic, number: u64, reason: &str, detail: &str) {
    if INTRODUCED.swap(std::process::id(), Relaxed) != std::process::id() {
        static ADDRESS: LazyLock<Option<u64>> = LazyLock::new(kernspan_host::python::locate);
        tell(Topic::Interpreter, ADDRESS.unwrap_or(0), "", "");
    }
    let [reason, detail] =
        [reason, detail].map(|it| Name::inline(&it.as_bytes()[..it.len().min(MAX_TEXT)]));
    writer::runtime_note(&Note { topic, number, reason, detail });
}

/// Whether `KERNSPAN_STALLS` allows them.
#[pyfunction]
pub fn wants_stalls() -> bool {
    kernspan_probe::runtime::wants_stalls()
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
    if !is_inner && monotonic_ns() - started >= LEAST_NS {
        let (name, why) = match arguments.get_item(0).and_then(|it| call(describe, (it,), None)) {
            Ok(found) => found.extract().unwrap_or_else(|_| (found.to_string(), String::new())),
            Err(error) if error.is_instance_of::<pyo3::exceptions::PyException>(compile.py()) => {
                ("unknown code".to_owned(), String::new())
            }
            Err(interruption) => return Err(interruption),
        };
        tell(Topic::Compilation, monotonic_ns() - started, &format!("{what} {name}"), &why);
    }
    result
}

/// One step of an event loop that has begun.
pub struct StepTimer(Option<u64>);

impl StepTimer {
    #[inline(always)]
    pub fn start() -> Self {
        Self(IS_ON.load(Relaxed).then(monotonic_ns))
    }

    #[inline(always)]
    pub fn stop<'py>(self, callback: impl FnOnce() -> Option<Bound<'py, PyAny>>) {
        if let Some(ns @ LEAST_STEP_NS..) = self.0.map(|started| monotonic_ns() - started) {
            let described = callback().and_then(|it| describe_step(&it).ok());
            let (reason, detail) = described.unwrap_or(("a callback".to_owned(), String::new()));
            tell(Topic::LoopStep, ns, &reason, &detail);
        }
    }
}

/// The function, and the name of the task if it is one's. Never a `repr`, which would show values.
#[cold]
fn describe_step(callback: &Bound<'_, PyAny>) -> PyResult<(String, String)> {
    let py = callback.py();
    let name = |it: &Bound<'_, PyAny>| it.getattr(intern!(py, "__qualname__"))?.extract::<String>();
    let of_task = || {
        let task = callback.getattr(intern!(py, "__self__"))?;
        let coroutine = name(&task.getattr(intern!(py, "_coro"))?)?;
        let given = task.call_method0(intern!(py, "get_name"))?;
        Ok((format!("task {coroutine}"), format!("the task's name is {given}")))
    };
    of_task().or_else(|_: PyErr| Ok((format!("callback {}", name(callback)?), String::new())))
}
