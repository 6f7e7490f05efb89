//! `kernspan_context`.
//!
//! Its layout is fixed, and has no room for the other trace flags or for a `tracestate`. Those of the
//! contexts that C was last given are remembered here, by their ids.

use std::sync::atomic::{AtomicBool, Ordering};

use kernspan::__private as sdk;
use kernspan_probe::{ContextCache, SpanContext};

static FULL_CONTEXTS: ContextCache<16_384> = ContextCache::new();
/// Spares most programs the table.
static HAS_ANY: AtomicBool = AtomicBool::new(false);

/// Its flags are bytes, since C may leave anything in them.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Context {
    trace_id: [u8; 16],
    span_id: [u8; 8],
    sampled: u8,
    remote: u8,
}

impl Context {
    pub(crate) fn of(context: Option<kernspan::SpanContext>) -> Self {
        let context = sdk::parent_context(&context);
        let rest = |context: SpanContext| (context.other_flags, context.state_id);
        // Writing what is there already would hide it from another thread meanwhile.
        if rest(context) != remembered(&context).map_or((0, 0), rest) {
            HAS_ANY.store(true, Ordering::Relaxed);
            FULL_CONTEXTS.set(key(&context), Some(context).filter(|it| rest(*it) != (0, 0)));
        }
        Self {
            trace_id: context.trace_id().to_be_bytes(),
            span_id: context.span.to_be_bytes(),
            sampled: context.sampled.into(),
            remote: context.remote.into(),
        }
    }

    pub(crate) fn get(&self) -> Option<kernspan::SpanContext> {
        let (trace, span) = (u128::from_be_bytes(self.trace_id), u64::from_be_bytes(self.span_id));
        let ids = SpanContext::new(trace, span, false);
        let (sampled, remote) = (self.sampled != 0, self.remote != 0);
        sdk::context_from(SpanContext { sampled, remote, ..remembered(&ids).unwrap_or(ids) })
    }
}

fn key(context: &SpanContext) -> u64 {
    let mix = |key: u64, part: u64| key.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(32) ^ part;
    context.trace.into_iter().fold(context.span, mix)
}

fn remembered(context: &SpanContext) -> Option<SpanContext> {
    let found = HAS_ANY.load(Ordering::Relaxed).then(|| FULL_CONTEXTS.get(key(context)))??;
    (found.trace == context.trace && found.span == context.span).then_some(found)
}
