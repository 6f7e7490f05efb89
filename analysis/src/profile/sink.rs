//! A profile of all that an engine or a file gives.

use std::sync::{Arc, mpsc};
use std::time::Instant;

use kernspan_engine::Sink;
use kernspan_model::{Counts, Resource, Span};

use super::{Profiler, Window};

struct ProfileSink {
    profiler: Option<Profiler>,
    done: mpsc::Sender<Profiler>,
}

impl Profiler {
    /// A sink, and where its profile arrives when it is closed.
    pub fn sink(window: Window) -> (Box<dyn Sink>, mpsc::Receiver<Self>) {
        let (done, profile) = mpsc::channel();
        (Box::new(ProfileSink { profiler: Some(Self::new(window)), done }), profile)
    }

    /// Like [`set_counts`](Self::set_counts), for one that is shown every span. What other
    /// destinations lose is no loss to it.
    pub fn observe_counts(&mut self, counts: &Counts) {
        self.set_counts(&counts.for_sink(self.spans));
    }
}

impl Sink for ProfileSink {
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.profiler.iter_mut().for_each(|it| it.add(resource, spans.iter().map(|span| &**span)));
    }

    fn observe_unsampled(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.export(resource, spans);
    }

    fn observe_counts(&mut self, counts: &Counts) {
        self.profiler.iter_mut().for_each(|profiler| profiler.observe_counts(counts));
    }

    fn close(&mut self, _: Instant) {
        if let Some(profiler) = self.profiler.take() {
            // Whoever asked for it may have lost interest.
            let _ = self.done.send(profiler);
        }
    }
}
