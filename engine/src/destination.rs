//! A sink, and the guard that keeps its panic or its hang from the other sinks.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Instant;

use kernspan_probe::{contain_panic, warn};

use kernspan_model::{Counts, Resource, Span};

/// A destination. No method but [`close`](Self::close) may wait.
pub trait Sink: Send {
    /// What stands for it in messages, if it is a place that the user sends spans to.
    fn name(&self) -> Option<&str> {
        None
    }

    /// Hears the engine's address first, if it serves one, so that it can take requests of its own.
    fn listen_beside(&mut self, _engine: &str) {}

    /// Whether it gets only what a [`Retention`](crate::Retention) lets go. Those that count or choose for themselves
    /// get every span.
    fn follows_retention(&self) -> bool {
        false
    }

    /// Takes spans of one process. If it is full, it counts them as lost.
    fn export(&mut self, resource: &Arc<Resource>, spans: &[Box<Span>]);

    /// Sees the spans of unsampled traces, which are to be counted but not exported.
    fn observe_unsampled(&mut self, _: &Arc<Resource>, _: &[Box<Span>]) {}

    /// Hears the counts of all processes so far, after each pass and last before it is closed.
    fn observe_counts(&mut self, _: &Counts) {}

    /// Called often, so that no span waits long for more. `_flush` asks for all to be sent now.
    fn tick(&mut self, _flush: bool) {}

    /// Whether the engine should leave records in the pool until this sink has caught up.
    fn wants_pause(&self) -> bool {
        false
    }

    /// Whether all that was flushed has been delivered or counted as lost.
    fn is_idle(&self) -> bool {
        true
    }

    /// How many spans it has lost so far.
    fn lost(&self) -> u64 {
        0
    }

    /// How many spans it has left out by policy so far.
    fn folded(&self) -> u64 {
        0
    }

    /// Delivers what it can by `deadline`, and counts the rest as lost.
    fn close(&mut self, deadline: Instant);
}

/// The engine's thread uses the sink, and another one closes it, also if the first is stuck.
pub(crate) struct Destination {
    pub name: Option<String>,
    /// Whether it gets only what the retention lets go.
    pub is_retained: bool,
    sink: Mutex<Box<dyn Sink>>,
    /// How many spans it has been given.
    given: AtomicU64,
    has_failed: AtomicBool,
    is_closing: AtomicBool,
}

impl Destination {
    pub fn new(sink: Box<dyn Sink>, has_retention: bool) -> Self {
        Self {
            name: sink.name().map(str::to_owned),
            is_retained: has_retention && sink.follows_retention(),
            sink: Mutex::new(sink),
            given: AtomicU64::new(0),
            has_failed: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
        }
    }

    fn sink(&self) -> MutexGuard<'_, Box<dyn Sink>> {
        self.sink.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the default if the sink panics, has done so, or is being closed.
    #[inline]
    pub fn call<R: Default>(&self, call: impl FnOnce(&mut dyn Sink) -> R) -> R {
        if self.has_failed.load(Relaxed) || self.is_closing.load(Relaxed) {
            return R::default();
        }
        let mut sink = self.sink();
        // It may have been closed while this waited for it.
        if self.is_closing.load(Relaxed) {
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

    /// How many of the `due` spans it has lost, and how many it has folded. One that is stuck in a
    /// call cannot say what it has delivered, so all count as lost.
    pub fn lost_and_folded(&self, due: u64) -> [u64; 2] {
        let sink = match self.sink.try_lock() {
            Ok(sink) => sink,
            Err(TryLockError::Poisoned(sink)) => sink.into_inner(),
            Err(TryLockError::WouldBlock) => return [due, 0],
        };
        [sink.lost() + due.saturating_sub(self.given.load(Relaxed)), sink.folded()]
    }

    /// Even one that has failed delivers what it has queued. `counts` is the last that it hears.
    pub fn close(&self, counts: &Counts, deadline: Instant) {
        if self.is_closing.swap(true, Relaxed) {
            return;
        }
        let mut sink = self.sink();
        if !self.has_failed.load(Relaxed) {
            contain_panic(|| sink.observe_counts(counts));
        }
        contain_panic(|| sink.close(deadline));
    }
}
