//! Requests that wait for a batch.

use kernspan::__private as sdk;
use pyo3::prelude::*;

/// A request that waits for a batch step. `Domain.queued()` makes one.
#[pyclass(frozen, module = "kernspan")]
pub struct Member(pub kernspan::Member);

impl Member {
    /// Any other kind of parent is a member whose wait is not marked here.
    pub fn from_any(request: &Bound<'_, PyAny>) -> PyResult<Py<Self>> {
        if let Ok(member) = request.cast::<Self>() {
            return Ok(member.clone().unbind());
        }
        let context = sdk::context_from(crate::parent::read(request)?);
        Py::new(request.py(), Self(sdk::unqueued_member(context)))
    }
}
