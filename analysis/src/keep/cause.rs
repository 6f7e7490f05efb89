//! Names the cause of a slow request on its root.

use std::sync::Arc;

use kernspan_engine::{Resource, Span};

use super::held::Looks;
use super::open::Request;

#[derive(Default)]
pub(super) struct Causes {}

impl Causes {
    /// Sees each piece of device work as it arrives.
    pub fn see_work(&mut self, _resource: &Arc<Resource>, _work: &Span) {}

    /// Sees each request that is neither slow nor failed. Unpacking one costs far more than folding it.
    pub fn sample(&mut self, _root: &Span, _request: &Request, _looks: &Looks) {}

    /// Sees each slow request before it is let go.
    pub fn explain(&mut self, _root: &mut Span, request: &Request, looks: &Looks) {
        let _ = request.spans(looks);
    }
}
