//! A sink that holds the engine still, also in the middle of a pass, until it is told to go on.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use kernspan_model::{Counts, Destination, Resource, Sink, Span};

/// The sampled spans, and the others.
pub type Spans = Arc<Mutex<[Vec<Span>; 2]>>;

pub struct Stepper {
    /// One message says that the engine stands, and taking a second lets it go.
    stops: Receiver<()>,
    spans: Spans,
}

struct Gate {
    stops: SyncSender<()>,
    spans: Spans,
}

impl Stepper {
    pub fn new() -> (Self, Destination) {
        let ((sender, stops), spans) = (sync_channel(0), Spans::default());
        (
            Self { stops, spans: Arc::clone(&spans) },
            Destination::observer(Gate { stops: sender, spans }),
        )
    }

    /// Waits until the engine stands for the first time.
    pub fn hold(&self) {
        self.stops.recv().unwrap();
    }

    /// Has it go on to its next batch of spans, or to the end of its pass.
    pub fn step(&self) {
        self.stops.recv().unwrap();
        self.hold();
    }

    pub fn let_go(self) -> Spans {
        self.spans
    }
}

impl Gate {
    fn stand(&self) {
        let _ = (self.stops.send(()), self.stops.send(()));
    }

    fn keep(&self, kind: usize, spans: &[Box<Span>]) {
        self.spans.lock().unwrap()[kind].extend(spans.iter().map(|span| (**span).clone()));
    }
}

impl Sink for Gate {
    fn export(&mut self, _: &Arc<Resource>, spans: &[Box<Span>]) {
        let is_sampled = spans[0].context.sampled;
        self.keep(usize::from(!is_sampled), spans);
        if is_sampled {
            self.stand();
        }
    }

    fn tick(&mut self, _: &Counts, _: bool) {
        self.stand();
        // That skips its sleep.
        std::thread::current().unpark();
    }

    fn shutdown(&mut self, _: &Counts, _: Instant) {}
}
