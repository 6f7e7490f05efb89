//! The times of a generation's tokens. A server gives these for each member of each step.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

#[pyclass(frozen, subclass, module = "kernspan._core")]
#[derive(Default)]
pub struct TokenTimes {
    last_ns: AtomicU64,
    longest_ns: AtomicU64,
}

#[pymethods]
impl TokenTimes {
    /// The arguments are the subclass's.
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    /// The time of the latest token, or zero before the first.
    #[getter]
    fn last_ns(&self) -> u64 {
        self.last_ns.load(Relaxed)
    }

    /// The longest gap between two tokens.
    #[getter]
    fn longest_ns(&self) -> u64 {
        self.longest_ns.load(Relaxed)
    }

    /// Notes a token, and returns whether the gap before it is the longest so far.
    fn note(&self, now_ns: u64) -> bool {
        let last_ns = self.last_ns.swap(now_ns, Relaxed);
        let gap = now_ns.saturating_sub(last_ns);
        last_ns > 0 && self.longest_ns.fetch_max(gap, Relaxed) < gap
    }
}

/// Notes a token for each output whose `request_id` is in `live`. It returns those that would be a first
/// token or end a longest gap, and leaves them to the caller.
#[pyfunction]
pub fn note_usual_tokens<'py>(
    outputs: &Bound<'py, PyAny>,
    live: &Bound<'py, PyDict>,
    now_ns: u64,
) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let (key, mut others) = (intern!(live.py(), "request_id"), Vec::new());
    for output in outputs.try_iter()? {
        let output = output?;
        let Some(times) = live.get_item(output.getattr(key)?)? else { continue };
        let times = times.cast::<TokenTimes>()?.get();
        if now_ns.saturating_sub(times.last_ns()) <= times.longest_ns() {
            times.last_ns.store(now_ns, Relaxed);
        } else {
            others.push(output);
        }
    }
    Ok(others)
}
