//! What a `kernspan.Span` holds. Its methods read parents, and it is one, so they are in `span`.

use std::cell::RefCell;

use kernspan_probe::SpanContext;
use pyo3::prelude::*;

use crate::gil::UnderGil;

/// A marker that is tied to no block of code and no thread. `Domain.span()` begins one.
///
/// It ends at `end()`, or else when it is no longer referenced.
#[pyclass(frozen, module = "kernspan")]
pub struct Span {
    pub open: UnderGil<RefCell<Option<kernspan::Span>>>,
    pub context: SpanContext,
}
