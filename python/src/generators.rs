//! Tasks that a generator has open at a `yield`. `_generators.py` does the looking.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::call::with_pyo3;
use crate::signals::try_call;
use crate::task::TaskRef;

const MODULE: &str = "kernspan._generators";

/// The open tasks of the generators that `work` can resume.
pub fn held_by(work: &Bound<'_, PyAny>) -> Vec<TaskRef> {
    static HELD_BY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let function = HELD_BY.import(work.py(), MODULE, "held_by").ok();
    let look = || try_call(function?, (work,))?.extract().ok();
    let mut held: Vec<TaskRef> = look().unwrap_or_default();
    held.retain(|task| task.is_open());
    held
}

/// Whether a generator is on this thread's call stack.
pub fn is_any_running(py: Python<'_>) -> bool {
    ask(py, "is_any_running")
}

/// Whether a task is being ended by the `with` of a function that is no generator.
pub fn is_block_ending(py: Python<'_>) -> bool {
    ask(py, "is_block_ending")
}

#[cold]
fn ask(py: Python<'_>, question: &str) -> bool {
    let answer =
        || try_call(&py.import(MODULE).ok()?.getattr(question).ok()?, ())?.is_truthy().ok();
    with_pyo3(py, || answer().unwrap_or(false))
}
