//! Requests that wait for a batch.

use pyo3::prelude::*;

/// A request that waits for a batch step. `Domain.queued()` makes one.
#[pyclass(frozen, module = "kernspan")]
pub struct Member(pub kernspan::Member);
