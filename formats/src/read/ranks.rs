//! Matches the collectives whose ranks were traced by different engines, and puts their hosts on one clock.

use std::sync::Arc;

use kernspan_model::collective::{Arrival, Matcher, Wait, align_clocks};
use kernspan_model::{Processes, Resource, Span, TraceId, Value, keys};
use rustc_hash::FxHashMap;

/// About 250 MB.
const MAX_ARRIVALS: usize = 2_000_000;

/// Gathers those that no engine has matched.
#[derive(Default)]
pub(super) struct Survey {
    processes: Processes,
    matcher: Matcher,
    hosts: Vec<String>,
    host_numbers: FxHashMap<String, usize>,
    arrivals: Vec<Arrival>,
    left_out: u64,
}

/// What all the files together tell.
#[derive(Default)]
pub(super) struct Ranks {
    /// By span id.
    waits: FxHashMap<u64, Wait>,
    /// How far each host's clock is ahead.
    offsets: FxHashMap<String, i64>,
    /// What the reader of an analysis must know.
    pub notes: Vec<String>,
}

impl Survey {
    #[inline]
    pub fn add(&mut self, resource: &Arc<Resource>, span: &Span) {
        if span.scope == keys::GPU_SCOPE && span.attribute(keys::COMMUNICATOR).is_some() {
            self.add_collective(resource, span);
        }
    }

    fn add_collective(&mut self, resource: &Arc<Resource>, span: &Span) {
        let process = self.processes.of(resource);
        let Some(arrival) = Arrival::read(&process, span).filter(|_| Wait::read(span).is_none())
        else {
            return;
        };
        if self.arrivals.len() == MAX_ARRIVALS {
            return self.left_out += 1;
        }
        let host = *self.host_numbers.entry(process.host.clone()).or_insert_with(|| {
            self.hosts.push(process.host.clone());
            self.hosts.len() - 1
        });
        let mut arrival = self.matcher.count(arrival);
        arrival.host = host as u32;
        self.arrivals.push(arrival);
    }

    pub fn finish(mut self) -> Ranks {
        let mut ranks = Ranks::default();
        let offsets = align_clocks(&mut self.arrivals);
        let ms = |ns: u64| format!("{:.3} ms", ns as f64 / 1e6);
        for offset in &offsets {
            let [host, reference] =
                [offset.host, offset.reference].map(|it| &self.hosts[it as usize]);
            let side = if offset.ns < 0 { "behind" } else { "ahead of" };
            ranks.notes.push(format!(
                "The clock of host {host} is {} (±{}) {side} that of {reference}, by {} collectives. Its times are corrected.",
                ms(offset.ns.unsigned_abs()),
                ms(offset.error_ns),
                offset.collectives
            ));
            ranks.offsets.insert(host.clone(), offset.ns);
        }
        self.matcher.settle(&mut self.arrivals, |arrival, wait| {
            ranks.waits.extend(wait.map(|wait| (arrival.context.span, wait)));
        });
        if offsets.is_empty() && self.hosts.len() > 1 {
            let note = "No numbered collective is shared by two hosts, so their clocks are taken to agree.";
            ranks.notes.push(note.to_owned());
        }
        // A few are left at the ends of any recording.
        if self.arrivals.len() > ranks.waits.len() || self.left_out > 0 {
            let unmatched = self.arrivals.len();
            let note = "Collectives that lack another rank's part, so that their waits count as their own time";
            ranks.notes.push(format!("{note}: {}.", unmatched as u64 + self.left_out));
        }
        ranks
    }
}

impl Ranks {
    pub fn is_empty(&self) -> bool {
        self.waits.is_empty() && self.offsets.is_empty()
    }

    /// `origins` has the trace that each part of a split one is joined into.
    pub fn correct(
        &self,
        resource: &Resource,
        spans: &mut [Box<Span>],
        origins: &FxHashMap<TraceId, TraceId>,
    ) {
        let host = resource.attribute(keys::HOST_NAME).and_then(Value::as_text);
        let offset = self.offsets.get(host.map_or("", |it| it)).map_or(0, |it| it.saturating_neg());
        for span in spans.iter_mut().filter(|span| span.has_possible_times()) {
            if let Some(mut wait) =
                self.waits.get(&span.context.span).copied().filter(|_| span.is_device_work())
            {
                if let Some(other) = &mut wait.other {
                    other.trace = origins.get(&other.trace).copied().unwrap_or(other.trace);
                }
                wait.write_on(span);
            }
            let Span { start, end, events, .. } = &mut **span;
            for time in [start, end].into_iter().chain(events.iter_mut().map(|it| &mut it.time)) {
                *time = time.saturating_add_signed(offset);
            }
        }
    }
}
