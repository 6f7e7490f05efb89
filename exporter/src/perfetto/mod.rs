//! Perfetto's trace format, written as a stream.

mod arguments;
mod encoder;
mod lanes;
mod launches;
mod processes;
mod proto;
mod streams;

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_engine::Sink;
use kernspan_model::{Resource, Span};
use kernspan_probe::warn;

use crate::delivery::Delivery;
use encoder::Encoder;
use kernspan_formats::otlp::Message;
use proto::{Fields, event};

/// How long a span may wait for those that it is sorted with.
const MAX_DELAY: Duration = Duration::from_millis(500);

/// What device work becomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum DeviceLayout {
    /// Slices on plain nested tracks, which any version of the UI shows under their process.
    #[default]
    Tracks,
    /// GPU slices, which the plugin GpuByProcess groups.
    Slices,
}

impl DeviceLayout {
    pub fn parse(text: &str) -> Result<Self, String> {
        match &*text.to_ascii_lowercase() {
            "tracks" => Ok(Self::Tracks),
            "slices" => Ok(Self::Slices),
            _ => Err("tracks or slices".to_owned()),
        }
    }

    /// Adds to a `TrackEvent` the start of an arrow to the work that has `link`.
    fn begin_arrow(self, out: &mut Vec<u8>, link: u64) {
        match self {
            Self::Tracks => out.fixed(event::FLOW, link),
            Self::Slices => out.nested(event::GPU_CORRELATION, |out| _ = out.number(1, link)),
        };
    }
}

/// Ids that differ from those of any other session, so that traces can be joined end to end.
struct Ids {
    hasher: RandomState,
    last: u64,
}

impl Ids {
    fn new() -> Self {
        Self { hasher: RandomState::new(), last: kernspan_probe::os::random_u64() >> 2 }
    }

    /// The same for the same `key`.
    fn of(&self, key: impl Hash) -> u64 {
        (self.hasher.hash_one(key) >> 1).max(1)
    }

    fn fresh(&mut self) -> u64 {
        self.last += 1;
        self.last << 32 >> 32 | self.last.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 33 << 32
    }

    /// Sequence 1 is the tracing service's own.
    fn sequence(&self) -> u32 {
        self.of("sequence") as u32 >> 4 | 2
    }
}

/// The sink of a `.pftrace` file.
pub(crate) struct Perfetto {
    encoder: Encoder,
    delivery: Delivery,
    window_bytes: usize,
    /// When the window began, and how many spans it has.
    window: Option<(Instant, u64)>,
    impossible: u64,
}

impl Perfetto {
    pub fn sink(layout: DeviceLayout, delivery: Delivery, window_bytes: usize) -> Box<dyn Sink> {
        let encoder = Encoder::new(layout);
        Box::new(Self { encoder, delivery, window_bytes, window: None, impossible: 0 })
    }

    /// A window goes on for longer while work waits for the call that launched it.
    fn stretch(&self) -> u32 {
        if self.encoder.awaits_launches() { 3 } else { 1 }
    }

    fn send(&mut self, is_last: bool) {
        let mut bytes = self.delivery.queue.spare_buffer();
        bytes.clear();
        self.encoder.write(&mut bytes, is_last);
        let spans = self.window.take().map_or(0, |(_, spans)| spans);
        self.delivery.queue.push(Message { bytes, spans });
    }
}

impl Sink for Perfetto {
    fn name(&self) -> Option<&str> {
        Some(&self.delivery.name)
    }

    fn follows_retention(&self) -> bool {
        true
    }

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

    fn tick(&mut self, flush: bool) {
        if self
            .window
            .is_some_and(|(since, _)| flush || since.elapsed() >= MAX_DELAY * self.stretch())
        {
            self.send(false);
        }
    }

    fn wants_pause(&self) -> bool {
        self.delivery.queue.wants_pause()
    }

    fn is_idle(&self) -> bool {
        self.delivery.queue.is_idle()
    }

    fn lost(&self) -> u64 {
        self.delivery.queue.lost()
    }

    fn folded(&self) -> u64 {
        self.delivery.queue.deleted() + self.impossible
    }

    fn close(&mut self, deadline: Instant) {
        self.send(true);
        self.delivery.close(deadline);
        if self.impossible > 0 {
            let name = &self.delivery.name;
            warn(format_args!("{name} lacks {} spans whose times are impossible", self.impossible));
        }
    }
}
