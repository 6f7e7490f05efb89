//! The order of a destination's processors.

use crate::processor::SpanProcessor;
use crate::rate_limiter::{self, DetailRateLimiter};
use crate::scope_filter::ScopeFilter;
use crate::span_limits::{SpanLimiter, SpanLimits};
use crate::trace_splitter::{self, TraceSplitter};

/// The settings of a [`chain`]. The default changes no span.
#[derive(Clone, Copy, Default)]
pub struct ChainOptions {
    /// Whether the calls of vendors' APIs are left out.
    pub omits_api_calls: bool,
    /// Whether counter samples are left out. Only kernspan's own tools can draw them.
    pub omits_counters: bool,
    /// Whether copies of another SDK's spans are left out. That SDK sends them itself.
    pub omits_imported: bool,
    /// The limits on each span.
    pub limits: SpanLimits,
    /// The most detail spans a second.
    pub detail_rate: Option<usize>,
    /// The most spans in one trace.
    pub trace_spans: Option<usize>,
}

/// The processors before `last`. `destination` is its name in messages.
pub fn chain<N: SpanProcessor>(
    options: ChainOptions,
    destination: String,
    last: N,
) -> impl SpanProcessor {
    let ChainOptions { omits_api_calls, omits_counters, omits_imported, .. } = options;
    let ChainOptions { limits, detail_rate, trace_spans, .. } = options;
    let next = TraceSplitter::new(trace_spans, trace_splitter::SENT_SPANS, last);
    let next = DetailRateLimiter::new(detail_rate, rate_limiter::REMEMBERED_SPANS, next);
    let next = SpanLimiter { limits, warns_of: Some(destination), next };
    ScopeFilter { omits_api_calls, omits_counters, omits_imported, omitted: 0, next }
}
