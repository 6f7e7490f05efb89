//! The interface between the engine and a tail sampler, which decides what to keep of a request
//! after it has ended.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use kernspan_probe::SpanContext;

use crate::{Resource, Span};

/// Takes the spans that a tail sampler keeps, of one process at a time.
pub type Release<'a> = &'a mut dyn FnMut(&Arc<Resource>, &[Box<Span>]);

/// Which requests a tail sampler must decide on now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Those that have waited long enough. Each such call advances the watermark: all spans recorded
    /// before the previous one have arrived.
    Routine,
    /// Every request that has ended.
    Flush,
    /// Everything.
    End,
}

/// How a tail sampler's decisions differ from head sampling's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Departures {
    /// Sampled spans that it left out.
    pub folded: u64,
    /// Unsampled spans that it kept.
    pub rescued: u64,
}

/// Some slow requests of one process, kept or not, whose first causes are of one kind.
pub struct SlowCount {
    /// Their process.
    pub resource: Arc<Resource>,
    /// The first word of their `kernspan.slow.cause`, or `unknown` if they have none.
    pub cause: String,
    /// How many they are.
    pub requests: u64,
}

/// What the engine knows of the traced processes at the end of a pass.
pub trait Traced {
    /// Whether any has spans that come much later than their parents, as device work does.
    fn has_late_spans(&self) -> bool {
        false
    }

    /// Shows `visit` each span that has begun and not ended.
    fn open_spans(&self, _visit: &mut dyn FnMut(&SpanContext)) {}
}

/// No process at all.
impl Traced for () {}

/// A tail sampler: it buffers spans until it knows which to keep.
pub trait TailSampling: Send {
    /// Takes spans of one process, sampled or not.
    fn take(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>], release: Release<'_>);

    /// Called after each pass of the engine, and for a flush.
    fn advance(&mut self, traced: &dyn Traced, urgency: Urgency, release: Release<'_>);

    /// Has all requests kept that run in `window`, in nanoseconds since the Unix epoch. An earlier
    /// window ends where this one starts.
    fn capture(&mut self, window: Range<u64>);

    /// Called during a shutdown, with the time from which it must skip all optional work.
    fn hurry_from(&mut self, _: Instant) {}

    /// The slow requests that it has decided on since the last call.
    fn take_slow(&mut self) -> Vec<SlowCount> {
        Vec::new()
    }

    /// Its counts so far.
    fn departures(&self) -> Departures;
}
