//! A profile of all the spans of an engine.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use kernspan_model::{Counts, Destination, Resource, Sink, Span};

use super::{Profiler, Window};

struct ProfileSink {
    profiler: Profiler,
    done: mpsc::Sender<Profiler>,
}

impl Profiler {
    /// A sink, and where its profile arrives when it is shut down.
    pub fn sink(window: Window) -> (Destination, mpsc::Receiver<Self>) {
        let (done, profile) = mpsc::channel();
        (Destination::observer(ProfileSink { profiler: Self::new(window), done }), profile)
    }

    /// Like [`set_counts`](Self::set_counts), for one that is shown every span. What other
    /// destinations lose is no loss to it.
    pub fn observe_counts(&mut self, counts: &Counts) {
        self.set_counts(&counts.for_sink(self.spans));
    }
}

impl Sink for ProfileSink {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.profiler.add(resource, spans.iter().map(|span| &**span));
    }

    fn shutdown(&mut self, counts: &Counts, _: Instant) {
        self.profiler.observe_counts(counts);
        // The receiver may have been dropped.
        let _ = self.done.send(std::mem::take(&mut self.profiler));
    }
}
