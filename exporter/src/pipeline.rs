//! Encodes spans on the engine's thread, and hands whole messages to a delivery.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_model::{Resource, Span};

use crate::delivery::{Delivery, Policy};
use crate::shape::{Origin, Outflow, abridge};
use kernspan_formats::otlp::{Format, MessageBuilder};

/// When a message ends, and what becomes of it.
#[derive(Clone, Copy)]
pub(crate) struct Batching {
    pub message_bytes: usize,
    pub message_spans: u64,
    /// A span that is larger is abridged.
    pub span_bytes: usize,
    /// How long a span may wait for others to share its message.
    pub max_delay: Duration,
    pub delivery: Policy,
}

impl Batching {
    pub const FILE: Self = Self {
        message_bytes: 1 << 20,
        message_spans: u64::MAX,
        span_bytes: usize::MAX,
        max_delay: Duration::from_millis(200),
        delivery: Policy {
            queue_bytes: 32 << 20,
            queue_spans: u64::MAX,
            give_up_after: Duration::from_secs(300),
            is_upload: false,
        },
    };

    /// A usual message is below the 1 MiB that nginx takes by default, and the largest below the
    /// 4 MiB of a gRPC receiver.
    pub const NETWORK: Self = Self {
        message_bytes: 896 << 10,
        span_bytes: 2 << 20,
        delivery: Policy { queue_bytes: 128 << 20, ..Self::FILE.delivery },
        ..Self::FILE
    };
}

pub(crate) struct Pipeline<F> {
    builder: MessageBuilder<F>,
    /// Whose spans are in the builder, and since when.
    pending: Option<(Arc<Resource>, Instant)>,
    /// How many of them no program recorded.
    made_up: u64,
    batching: Batching,
    pub delivery: Delivery,
}

impl<F: Format> Pipeline<F> {
    pub fn new(delivery: Delivery, batching: Batching) -> Self {
        Self { builder: MessageBuilder::default(), pending: None, made_up: 0, batching, delivery }
    }

    pub fn tick(&mut self, flush: bool) {
        let is_due =
            |(_, since): &(_, Instant)| flush || since.elapsed() >= self.batching.max_delay;
        if self.pending.as_ref().is_some_and(is_due) {
            self.send();
        }
    }

    /// Sends a resource with no spans.
    pub fn send_alone(&mut self, resource: Resource) {
        self.begin_message(&Arc::new(resource));
        self.send();
    }

    #[inline(never)]
    fn send(&mut self) {
        if let Some((resource, _)) = self.pending.take() {
            let queue = &self.delivery.queue;
            let mut message = self.builder.finish(&resource, queue.spare_buffer());
            message.spans -= std::mem::take(&mut self.made_up);
            queue.push(message);
        }
    }

    #[cold]
    fn begin_message(&mut self, resource: &Arc<Resource>) {
        self.send();
        self.pending = Some((Arc::clone(resource), Instant::now()));
    }

    #[cold]
    fn abridge_last(&mut self, span: &Span, bytes: usize) {
        self.builder.take_back(bytes);
        self.builder.push(&abridge(span));
    }
}

impl<F: Format> Outflow for Pipeline<F> {
    fn put(&mut self, resource: &Arc<Resource>, span: &Span, origin: Origin) {
        if !self.pending.as_ref().is_some_and(|(pending, _)| Arc::ptr_eq(pending, resource)) {
            self.begin_message(resource);
        }
        let bytes = self.builder.push(span);
        if bytes > self.batching.span_bytes {
            self.abridge_last(span, bytes);
        }
        self.made_up += u64::from(origin == Origin::MadeUp);
        if self.builder.has_reached(self.batching.message_bytes, self.batching.message_spans) {
            self.send();
        }
    }
}
