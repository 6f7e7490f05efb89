//! Leaves out the spans that a backend has no use for, or gets from another SDK.

use std::sync::Arc;
use std::time::Instant;

use kernspan_model::keys::{API_SCOPE, COUNTER_SCOPE};
use kernspan_model::{Resource, Siblings, Span};

use crate::processor::{Origin, SpanProcessor};

pub(crate) struct ScopeFilter<N> {
    pub omits_api_calls: bool,
    pub omits_counters: bool,
    pub omits_imported: bool,
    pub omitted: u64,
    pub next: N,
}

impl<N> ScopeFilter<N> {
    #[inline(always)]
    fn omits(&self, span: &Span) -> bool {
        self.omits_api_calls && span.scope == API_SCOPE
            || self.omits_counters && span.scope == COUNTER_SCOPE
            || self.omits_imported && span.is_imported()
    }
}

impl<N: SpanProcessor> SpanProcessor for ScopeFilter<N> {
    #[inline(always)]
    fn process(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin) {
        if self.omits(span) {
            return self.omitted += 1;
        }
        self.next.process(resource, span, origin);
    }

    fn process_siblings(&mut self, resource: &Arc<Resource>, siblings: &mut Siblings) {
        if self.omits(&siblings.shared) {
            return self.omitted += siblings.each.len() as u64;
        }
        self.next.process_siblings(resource, siblings);
    }

    fn tick(&mut self, now: Instant, flush: bool) {
        self.next.tick(now, flush);
    }

    fn folded(&self) -> u64 {
        self.omitted + self.next.folded()
    }
}
