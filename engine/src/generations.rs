//! Completes the span of a generation that batch steps served, with what only other processes know:
//! how often it was preempted, its share of its steps' device time, and the stalls that it waited behind.
//!
//! Device work is reported late, so such a span is held back for a moment. That is shorter than the
//! tail sampler's wait for the same work.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernspan_model::{BoundedMap, Folded, Resource, Span, TraceId, keys, set_attribute};
use kernspan_probe::SpanContext;

use crate::step_stalls::StepStalls;

/// How long a step waits for the records of its device work.
const DEVICE_WAIT: Duration = Duration::from_secs(1);
/// How much longer a generation waits, for spans of other processes.
const PROCESS_WAIT: Duration = Duration::from_millis(100);
/// Each table holds at least so many of its latest entries.
const REMEMBERED: usize = 57_000;

struct Step {
    ended: Instant,
    trace: TraceId,
    /// The span id and the tokens of each.
    members: Vec<(u64, u64)>,
}

#[derive(Default)]
struct Totals {
    device_ns: f64,
    preemptions: u64,
    /// The process in whose queue it waited, and when that wait ended.
    admission: Option<(Arc<Resource>, u64)>,
}

/// Spans to export, each with its process.
type Released = Vec<(Arc<Resource>, Box<Span>)>;

pub(crate) struct Generations {
    /// Until a program has one, no span is looked at.
    pub is_active: bool,
    device_ns: BoundedMap<TraceId, u64>,
    steps: VecDeque<Step>,
    /// By the generation's span id.
    totals: BoundedMap<u64, Totals>,
    held: VecDeque<(Instant, Arc<Resource>, Box<Span>)>,
}

impl Default for Generations {
    fn default() -> Self {
        let (device_ns, totals) = (BoundedMap::new(REMEMBERED), BoundedMap::new(REMEMBERED));
        Self { is_active: false, device_ns, steps: VecDeque::new(), totals, held: VecDeque::new() }
    }
}

impl Generations {
    /// Looks at finished spans, and takes the generations out of them.
    #[expect(clippy::vec_box, reason = "the engine reuses the boxes")]
    pub fn take(&mut self, resource: &Arc<Resource>, spans: &mut Vec<Box<Span>>) {
        let now = Instant::now();
        let generations =
            Vec::from_iter(spans.extract_if(.., |span| self.see(resource, span, now)));
        self.held.extend(generations.into_iter().map(|span| (now, Arc::clone(resource), span)));
    }

    /// For device work that has not come through [`take`](Self::take).
    pub fn see_work(&mut self, work: &Span) {
        if self.is_active {
            *self.device_ns.touch(work.context.trace, u64::default) += Folded::of(work).device_ns;
        }
    }

    /// True for a generation.
    fn see(&mut self, resource: &Arc<Resource>, span: &Span, now: Instant) -> bool {
        if span.is_device_work() {
            self.see_work(span);
        } else if !keys::is_phase(&span.scope) {
            return false;
        } else if span.name == keys::PREEMPTED {
            self.totals.touch(span.parent, Totals::default).preemptions += 1;
        } else if span.name == keys::QUEUE {
            let admission = (Arc::clone(resource), span.end);
            self.totals.touch(span.parent, Totals::default).admission = Some(admission);
        } else if span.attribute(keys::BATCH_TOKENS).is_some() {
            let links = span.links.iter();
            let members =
                links.filter_map(|it| Some((it.context.span, it.count(keys::BATCH_TOKENS)?)));
            let members = members.collect();
            self.steps.push_back(Step { ended: now, trace: span.context.trace, members });
        } else {
            return span.attribute(keys::PREEMPTIONS).is_some();
        }
        false
    }

    /// The generations that have waited long enough, or with `flush` all of them, and the new copies of
    /// `stalls` that go under them.
    pub fn release(
        &mut self,
        stalls: &StepStalls,
        has_devices: bool,
        flush: bool,
    ) -> (Released, Released) {
        let wait = if has_devices { DEVICE_WAIT } else { Duration::ZERO };
        let is_due = |since: &Instant, wait| flush || since.elapsed() >= wait;
        let due = self.held.partition_point(|(since, ..)| is_due(since, wait + PROCESS_WAIT));
        for step in self.steps.drain(..self.steps.partition_point(|it| is_due(&it.ended, wait))) {
            let Some(ns) = self.device_ns.remove(&step.trace) else { continue };
            let all: f64 = step.members.iter().map(|(_, tokens)| *tokens as f64).sum();
            for (member, tokens) in step.members {
                self.totals.touch(member, Totals::default).device_ns +=
                    ns as f64 * tokens as f64 / all.max(1.0);
            }
        }
        let mut copies = Vec::new();
        let complete = |(_, resource, mut span): (_, _, Box<Span>)| {
            let totals = self.totals.remove(&span.context.span).unwrap_or_default();
            let counts = [
                (keys::PREEMPTIONS, totals.preemptions),
                (keys::GPU_SHARE, totals.device_ns as u64),
            ];
            for (key, count) in counts.into_iter().filter(|(_, count)| *count > 0) {
                set_attribute(&mut span.attributes, (key.into(), count.into()));
            }
            if let Some((scheduler, admitted)) = totals.admission {
                let behind = stalls.waited_behind(&span, &scheduler, admitted);
                copies.extend(behind.into_iter().map(|copy| (Arc::clone(&scheduler), copy)));
            }
            (resource, span)
        };
        (self.held.drain(..due).map(complete).collect(), copies)
    }

    /// To the tail sampler, these have not ended yet.
    pub fn held(&self) -> impl Iterator<Item = &SpanContext> {
        self.held.iter().map(|(.., span)| &span.context)
    }
}
