//! A sink behind a guard, so that its panic or its hang does not harm the other sinks.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError, TryLockError};
use std::time::Instant;

use kernspan_model::{Counts, Destination, Resource, Siblings, Sink, SinkInput, SinkStatus, Span};
use kernspan_probe::{contain_panic, warn};

/// The engine's thread uses the sink. Another thread shuts it down, even if the first is stuck.
pub(crate) struct GuardedSink {
    pub name: Option<String>,
    pub input: SinkInput,
    sink: Mutex<Box<dyn Sink>>,
    /// How many spans of sampled traces it has been given.
    given: AtomicU64,
    has_failed: AtomicBool,
    is_shut_down: AtomicBool,
}

impl GuardedSink {
    pub fn new(Destination { name, input, sink }: Destination) -> Self {
        let (given, has_failed, is_shut_down) = Default::default();
        Self { name, input, sink: Mutex::new(sink), given, has_failed, is_shut_down }
    }

    /// Gives the default if the sink panics, has done so, or is being shut down.
    #[inline]
    pub fn call<R: Default>(&self, call: impl FnOnce(&mut dyn Sink) -> R) -> R {
        if self.has_failed.load(Relaxed) || self.is_shut_down.load(Relaxed) {
            return R::default();
        }
        let mut sink = self.sink.lock().unwrap_or_else(PoisonError::into_inner);
        // It may have been shut down while this waited for the lock.
        if self.is_shut_down.load(Relaxed) {
            return R::default();
        }
        contain_panic(|| Some(call(&mut **sink))).unwrap_or_else(|| {
            warn("a destination has failed, and gets no more spans; the others go on");
            self.has_failed.store(true, Relaxed);
            R::default()
        })
    }

    pub fn export(&self, resource: &Arc<Resource>, spans: &[Box<Span>]) {
        self.call(|sink| {
            sink.export(resource, spans);
            self.given.fetch_add(spans.len() as u64, Relaxed);
        });
    }

    pub fn export_siblings(&self, resource: &Arc<Resource>, siblings: &mut Siblings) {
        self.call(|sink| {
            sink.export_siblings(resource, siblings);
            self.given.fetch_add(siblings.each.len() as u64, Relaxed);
        });
    }

    /// The sink's status, where those of the `due` spans that it was never given count as lost. A
    /// sink that is stuck in a call cannot say what it has delivered, so all count as lost.
    pub fn status(&self, due: u64) -> SinkStatus {
        let status = match self.sink.try_lock() {
            Ok(sink) => sink.status(),
            Err(TryLockError::Poisoned(sink)) => sink.into_inner().status(),
            Err(TryLockError::WouldBlock) => return SinkStatus { lost: due, ..Default::default() },
        };
        SinkStatus { lost: status.lost + due.saturating_sub(self.given.load(Relaxed)), ..status }
    }

    /// Even a sink that has failed gets to deliver what it has queued.
    pub fn shutdown(&self, counts: &Counts, deadline: Instant) {
        if !self.is_shut_down.swap(true, Relaxed) {
            let mut sink = self.sink.lock().unwrap_or_else(PoisonError::into_inner);
            contain_panic(|| sink.shutdown(counts, deadline));
        }
    }
}
