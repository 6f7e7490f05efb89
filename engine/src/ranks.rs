//! Completes each rank's span of a [collective](kernspan_model::collective) with what the other ranks'
//! processes know: who came last, and for how long it was waited for.
//!
//! Such a span is held back until all ranks have reported. If some are another engine's, it goes on as it
//! is, and a command that reads all the files completes it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_model::collective::{Arrival, Matcher};
use kernspan_model::{Processes, Resource, Span};
use rustc_hash::FxHashMap;

/// Ranks end together, and report every 100 ms. It is well within the tail sampler's wait.
const PATIENCE: Duration = Duration::from_millis(500);
const MATCH_INTERVAL: Duration = Duration::from_millis(50);
const MAX_HELD: usize = 50_000;

struct Held {
    since: Instant,
    resource: Arc<Resource>,
    span: Box<Span>,
}

#[derive(Default)]
pub(crate) struct Ranks {
    processes: Processes,
    matcher: Matcher,
    arrivals: Vec<Arrival>,
    /// By span id.
    held: FxHashMap<u64, Held>,
    last_match: Option<Instant>,
}

impl Ranks {
    /// Takes the collectives out of finished spans.
    #[expect(clippy::vec_box, reason = "the engine reuses the boxes")]
    pub fn take(&mut self, resource: &Arc<Resource>, spans: &mut Vec<Box<Span>>) {
        let (process, since) = (self.processes.of(resource), Instant::now());
        let is_collective = |span: &mut Box<Span>| {
            let arrival = Arrival::read(&process, span).map(|it| self.matcher.count(it));
            arrival.map(|it| self.arrivals.push(it)).is_some()
        };
        for span in spans.extract_if(.., is_collective) {
            self.held
                .insert(span.context.span, Held { since, resource: Arc::clone(resource), span });
        }
    }

    /// Those that are complete or have waited long enough, or with `flush` all of them.
    pub fn release(&mut self, flush: bool) -> Vec<(Arc<Resource>, Box<Span>)> {
        let flush = flush || self.held.len() > MAX_HELD;
        let is_due = flush || self.last_match.is_none_or(|at| at.elapsed() >= MATCH_INTERVAL);
        if self.held.is_empty() || !is_due {
            return Vec::new();
        }
        let (mut done, now) = (Vec::new(), *self.last_match.insert(Instant::now()));
        self.matcher.settle(&mut self.arrivals, |arrival, wait| {
            if let Some(mut held) = self.held.remove(&arrival.context.span) {
                wait.inspect(|wait| wait.write_on(&mut held.span));
                done.push(held);
            }
        });
        done.extend(
            self.held.extract_if(|_, it| flush || now - it.since >= PATIENCE).map(|it| it.1),
        );
        self.arrivals.retain(|it| self.held.contains_key(&it.context.span));
        done.sort_by_key(|it| (Arc::as_ptr(&it.resource), it.span.end));
        done.into_iter().map(|it| (it.resource, it.span)).collect()
    }
}
