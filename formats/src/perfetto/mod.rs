//! Perfetto's trace format, written as a stream. Each message is a window: the spans of a short
//! time, sorted and encoded together.

mod arguments;
mod encoder;
mod ids;
mod lanes;
mod launches;
mod processes;
mod proto;
mod streams;

use std::sync::Arc;
use std::time::{Duration, Instant};

pub use encoder::DeviceLayout;
use encoder::Encoder;
use kernspan_model::{Counts, Resource, Sink, SinkStatus, Span};
use kernspan_probe::warn;

use crate::queue::{Message, MessageQueue};
use crate::read::SmallMessage;

/// How long a span may wait for those that it is sorted with.
const MAX_DELAY: Duration = Duration::from_millis(500);

/// A trace with no spans has only the packet that begins a window.
pub(crate) fn is_blank(trace: &[u8]) -> bool {
    SmallMessage::parse(trace).is_some_and(|trace| trace.messages(1).count() == 1)
}

/// The sink of a `.pftrace` file.
pub(crate) struct Perfetto {
    encoder: Encoder,
    queue: Arc<dyn MessageQueue>,
    window_bytes: usize,
    /// When the window began, and how many spans it has.
    window: Option<(Instant, u64)>,
    impossible: u64,
}

impl Perfetto {
    pub fn sink(
        layout: DeviceLayout,
        queue: Arc<dyn MessageQueue>,
        window_bytes: usize,
    ) -> Box<dyn Sink> {
        let encoder = Encoder::new(layout);
        Box::new(Self { encoder, queue, window_bytes, window: None, impossible: 0 })
    }

    /// A window goes on for longer while work waits for the call that launched it.
    fn stretch(&self) -> u32 {
        if self.encoder.awaits_launches() { 3 } else { 1 }
    }

    fn send(&mut self, is_last: bool) {
        let mut bytes = self.queue.spare_buffer();
        bytes.clear();
        self.encoder.write(&mut bytes, is_last);
        let spans = self.window.take().map_or(0, |(_, spans)| spans);
        self.queue.push(Message { bytes, spans });
    }
}

impl Sink for Perfetto {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        for span in spans {
            if !self.encoder.push(resource, span) {
                self.impossible += 1;
                continue;
            }
            self.window.get_or_insert_with(|| (Instant::now(), 0)).1 += 1;
            if self.encoder.bytes() >= self.window_bytes * self.stretch() as usize {
                self.send(false);
            }
        }
    }

    fn tick(&mut self, _: &Counts, flush: bool) {
        if self
            .window
            .is_some_and(|(since, _)| flush || since.elapsed() >= MAX_DELAY * self.stretch())
        {
            self.send(false);
        }
    }

    fn status(&self) -> SinkStatus {
        let status = self.queue.status();
        SinkStatus { folded: status.folded + self.impossible, ..status }
    }

    fn shutdown(&mut self, _: &Counts, deadline: Instant) {
        self.send(true);
        self.queue.close(deadline);
        if self.impossible > 0 {
            let name = self.queue.name();
            warn(format_args!("{name} lacks {} spans whose times are impossible", self.impossible));
        }
    }
}
