//! Notices a thread's end while it still has the GIL, which the destructors of Rust do not.

use kernspan_probe::os;
use pyo3::prelude::*;
use pyo3::{Borrowed, ffi};

/// Lies in Python's state of the thread with this id, and is dropped with it.
#[pyclass(frozen, module = "kernspan._core")]
struct Watcher(u32, fn(Python<'_>));

pub fn watch(py: Python<'_>, at_end: fn(Python<'_>)) {
    // SAFETY: the thread is attached, and the call returns null or a dict that the thread keeps alive.
    let state = unsafe { Borrowed::from_ptr_or_opt(py, ffi::PyThreadState_GetDict()) };
    // Failing that, a task that outlives the thread is marked as unfinished.
    let _ = state.map(|state| state.set_item("kernspan", Watcher(os::thread_id(), at_end)));
}

impl Drop for Watcher {
    fn drop(&mut self) {
        // SAFETY: it may be called at any time.
        let is_exiting = unsafe { ffi::Py_IsInitialized() } == 0;
        // After a fork, the thread that is left drops the states of the others.
        if !is_exiting && self.0 == os::thread_id() {
            Python::try_attach(self.1);
        }
    }
}
