//! The trait of a stage in a chain.

use std::sync::Arc;
use std::time::Instant;

use kernspan_model::{Resource, Siblings, Span};

/// Where a span comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The traced program.
    Recorded,
    /// A processor, which made it to stand for other spans. It is in no count.
    Synthetic,
}

/// A stage that owns the next one, and forwards each call to it. Stages are generic over the next,
/// so a whole chain compiles into one loop.
pub trait SpanProcessor: Send {
    /// Takes a finished span.
    fn process(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin);

    /// Takes a run of recorded spans. A stage may decide on them all at once, if that comes to the same.
    fn process_siblings(&mut self, resource: &Arc<Resource>, siblings: &mut Siblings) {
        process_each(self, resource, siblings.spans());
    }

    /// Passes on what has waited long enough, or with `flush`, all that it holds.
    fn tick(&mut self, now: Instant, flush: bool);

    /// How many recorded spans this stage and those after it have left out.
    fn folded(&self) -> u64 {
        0
    }
}

/// Gives `processor` recorded spans one by one.
#[inline(never)]
pub fn process_each<P: SpanProcessor + ?Sized>(
    processor: &mut P,
    resource: &Arc<Resource>,
    spans: &[Box<Span>],
) {
    spans.iter().for_each(|span| processor.process(resource, span, Origin::Recorded));
}
