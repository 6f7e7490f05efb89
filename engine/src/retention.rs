//! The stage that chooses which spans reach the destinations.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use kernspan_probe::SpanContext;

use kernspan_model::{Resource, Span};

/// Takes the spans that a [`Retention`] lets go, of one process at a time.
pub type Release<'a> = &'a mut dyn FnMut(&Arc<Resource>, &[Box<Span>]);

/// How much a [`Retention`] must let go of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// What has waited long enough. All that was recorded before the last such call has been taken.
    Routine,
    /// Every request that has ended.
    Flush,
    /// Everything.
    End,
}

/// How a [`Retention`] has departed from exporting exactly the sampled spans.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Departures {
    /// Sampled spans that it left out.
    pub folded: u64,
    /// Unsampled spans that it let go.
    pub rescued: u64,
}

/// What the engine knows of the traced processes at the end of a pass.
pub trait Traced {
    /// Whether any has device records, which come late.
    fn has_devices(&self) -> bool {
        false
    }

    /// Shows `visit` each span that has begun and not ended.
    fn open_spans(&self, _visit: &mut dyn FnMut(&SpanContext)) {}
}

/// No process at all.
impl Traced for () {}

/// A policy that holds spans until it knows which to keep.
pub trait Retention: Send {
    /// Takes spans of one process, sampled or not.
    fn take(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>], release: Release<'_>);

    /// Called after each pass of the engine, and for a flush.
    fn advance(&mut self, traced: &dyn Traced, urgency: Urgency, release: Release<'_>);

    /// Has all requests kept that run in `window`, in nanoseconds since the Unix epoch. An earlier
    /// window ends where this one starts.
    fn capture(&mut self, window: Range<u64>);

    /// Hears that a shutdown has begun, and from when it has no time for what can be left out.
    fn hurry_from(&mut self, _: Instant) {}

    /// Its counts so far.
    fn departures(&self) -> Departures;
}
