//! A sink that holds the engine still, also in the middle of a pass, until it is told to go on.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use kernspan_engine::Sink;
use kernspan_model::{Resource, Span};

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
    pub fn new() -> (Self, Box<dyn Sink>) {
        let ((sender, stops), spans) = (sync_channel(0), Spans::default());
        (Self { stops, spans: Arc::clone(&spans) }, Box::new(Gate { stops: sender, spans }))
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
        self.keep(0, spans);
        self.stand();
    }

    fn observe_unsampled(&mut self, _: &Arc<Resource>, spans: &[Box<Span>]) {
        self.keep(1, spans);
    }

    fn tick(&mut self, _: bool) {
        self.stand();
        // That skips its sleep.
        std::thread::current().unpark();
    }

    fn close(&mut self, _: Instant) {}
}
