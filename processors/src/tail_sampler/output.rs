//! Spans on their way out, gathered by process.

use std::sync::Arc;

use kernspan_model::{Departures, Release, Resource, SlowCount, Span};

const BATCH_SPANS: usize = 256;

#[derive(Default)]
pub(super) struct Output {
    pub departures: Departures,
    pub slow: Vec<SlowCount>,
    /// A destination ends its message whenever the process changes, so each has a batch of its own.
    #[expect(clippy::vec_box, reason = "sinks take them boxed")]
    batches: Vec<(Arc<Resource>, Vec<Box<Span>>)>,
}

impl Output {
    pub fn put(&mut self, resource: &Arc<Resource>, mut span: Span, release: Release<'_>) {
        self.departures.rescued += u64::from(!std::mem::replace(&mut span.context.sampled, true));
        let index = self
            .batches
            .iter()
            .rposition(|(known, _)| Arc::ptr_eq(known, resource))
            .unwrap_or_else(|| {
                self.batches.push((Arc::clone(resource), Vec::new()));
                self.batches.len() - 1
            });
        let batch = &mut self.batches[index].1;
        batch.push(Box::new(span));
        if batch.len() >= BATCH_SPANS {
            release(resource, batch);
            batch.clear();
        }
    }

    /// `cause` is the request's `kernspan.slow.cause`.
    pub fn count_slow(&mut self, resource: &Arc<Resource>, cause: Option<&str>) {
        let cause = cause.and_then(|it| it.split(':').next()).unwrap_or("unknown");
        match self
            .slow
            .iter_mut()
            .find(|it| it.cause == cause && Arc::ptr_eq(&it.resource, resource))
        {
            Some(count) => count.requests += 1,
            None => {
                let (resource, cause) = (Arc::clone(resource), cause.to_owned());
                self.slow.push(SlowCount { resource, cause, requests: 1 });
            }
        }
    }

    pub fn flush(&mut self, release: Release<'_>) {
        for (resource, batch) in self.batches.drain(..).filter(|(_, batch)| !batch.is_empty()) {
            release(&resource, &batch);
        }
    }
}
