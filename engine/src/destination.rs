//! Keeps one sink's panic from the engine, and so from the other sinks.

use std::sync::Arc;
use std::time::Instant;

use kernspan_probe::{contain_panic, warn};

use crate::{Resource, Sink, Span};

pub(crate) struct Destination {
    sink: Box<dyn Sink>,
    /// After a panic, the spans that it has not been given.
    missed: Option<u64>,
}

impl Destination {
    pub fn new(sink: Box<dyn Sink>) -> Self {
        Self { sink, missed: None }
    }

    /// Gives the default if the sink panics, or has.
    #[inline]
    pub fn call<R: Default>(&mut self, call: impl FnOnce(&mut dyn Sink) -> R) -> R {
        if self.missed.is_some() {
            return R::default();
        }
        contain_panic(|| Some(call(&mut *self.sink))).unwrap_or_else(|| {
            warn("a destination has failed, and gets no more spans; the others go on");
            self.missed = Some(0);
            R::default()
        })
    }

    pub fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.call(|sink| sink.export(resource, spans));
        if let Some(missed) = &mut self.missed {
            *missed += spans.len() as u64;
        }
    }

    pub fn lost(&self) -> u64 {
        self.sink.lost() + self.missed.unwrap_or(0)
    }

    pub fn folded(&self) -> u64 {
        self.sink.folded()
    }

    /// Even one that has failed delivers what it has queued.
    pub fn close(&mut self, deadline: Instant) {
        contain_panic(|| self.sink.close(deadline));
    }
}
