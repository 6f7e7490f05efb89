//! The kernels that [windows](kernspan_model::window) have found to be slow.

use std::collections::VecDeque;

use kernspan_model::window::SlowKernel;
use kernspan_model::{Span, TraceId};

/// The latest so many are remembered.
const MAX_FOUND: usize = 1_024;

#[derive(Clone)]
pub(crate) struct FoundKernel {
    pub slow: SlowKernel,
    pub process: u32,
    /// The window's.
    pub trace: TraceId,
}

#[derive(Clone, Default)]
pub(crate) struct SlowKernels(pub VecDeque<FoundKernel>);

impl SlowKernels {
    /// Takes any span.
    #[inline]
    pub fn see(&mut self, process: u32, span: &Span) {
        if let Some(slow) = SlowKernel::read(span) {
            self.0.truncate(MAX_FOUND - 1);
            self.0.push_front(FoundKernel { slow, process, trace: span.context.trace });
        }
    }
}
