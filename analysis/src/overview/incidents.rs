//! What befell the run as a whole, and when: stalls, throttling, windows and restarts.

use std::sync::Arc;

use kernspan_model::card::THROTTLE_REASONS;
use kernspan_model::intervals::Interval;
use kernspan_model::request::{Class, Request};
use kernspan_model::stall::{QUOTA, Stall, StallKind};
use kernspan_model::{ProcessKey, Span, TraceId, Value, keys};
use rustc_hash::FxHashMap;

use crate::survey::Cards;

/// Of more, the longest are listed.
pub(super) const MAX_INCIDENTS: usize = 5_000;
/// Later processes are not listed.
const MAX_PROCESSES: usize = 1_000;

/// The lane that an [`Incident`] is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum IncidentKind {
    /// A stall of the host.
    Stall,
    /// One in which the cgroup's quota had run out.
    CpuThrottled,
    /// A card's clocks were held down.
    GpuThrottled,
    /// Kernels were recorded.
    Window,
}

/// Something that may have slowed any request at that time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Incident {
    /// When.
    pub time: Interval,
    /// Of what kind.
    pub kind: IncidentKind,
    /// Such as `gc: generation 2`.
    pub name: Arc<str>,
    /// The number of its process, if it is of one.
    pub process: Option<u32>,
    /// A trace that it delayed.
    pub trace: Option<TraceId>,
}

/// The time of a process's spans.
#[derive(Clone, Debug)]
pub struct Lifetime {
    /// The process.
    pub process: Arc<ProcessKey>,
    /// From the first start to the last end.
    pub time: Interval,
    /// The number of the process that it took over from: one that served the same, and had ended.
    pub replaces: Option<u32>,
    serves: Option<Class>,
    requests: u64,
}

#[derive(Clone, Default)]
pub(super) struct Incidents {
    pub all: Vec<Incident>,
    /// None that is shorter than this is among the longest.
    pub least_ns: u64,
    lifetimes: FxHashMap<u32, Lifetime>,
}

impl Incidents {
    /// Takes any span.
    #[inline]
    pub fn see(&mut self, process: &Arc<ProcessKey>, span: &Span) {
        let time = (span.start, span.end.max(span.start));
        if matches!(&*span.scope, keys::HOST_SCOPE | keys::WINDOW_SCOPE) {
            self.add(process.number, span, time);
        }
        if let Some(Lifetime { time: known, .. }) = self.lifetimes.get_mut(&process.number) {
            *known = (known.0.min(time.0), known.1.max(time.1));
        } else if self.lifetimes.len() < MAX_PROCESSES {
            let new = Lifetime {
                process: Arc::clone(process),
                time,
                replaces: None,
                serves: None,
                requests: 0,
            };
            self.lifetimes.insert(process.number, new);
        }
    }

    pub fn see_request(&mut self, request: &Request) {
        if let Some(Lifetime { serves, requests, .. }) = self.lifetimes.get_mut(&request.process) {
            *serves = Some(request.class).max(*serves);
            *requests += 1;
        }
    }

    fn add(&mut self, process: u32, span: &Span, (start, end): Interval) {
        let (kind, name, start, trace) = match Stall::read(span) {
            Some(Stall { kind: StallKind::Running, .. }) => return,
            Some(stall) => {
                let is_quota = (stall.kind, &*stall.reason) == (StallKind::CpuWait, QUOTA);
                let kind = if is_quota { IncidentKind::CpuThrottled } else { IncidentKind::Stall };
                (kind, stall.title(), end - stall.ns, Some(span.context.trace))
            }
            None if span.scope == keys::WINDOW_SCOPE => {
                let reason = span.attribute(keys::WINDOW_REASON).and_then(Value::as_text);
                let name = format!("{}: {}", span.name, reason.map_or("kernels", |it| it));
                (IncidentKind::Window, name, start, None)
            }
            None => return,
        };
        if end - start < self.least_ns {
            return;
        }
        let (time, name, process) = ((start, end), name.into(), Some(process));
        self.all.push(Incident { time, kind, name, process, trace });
        if self.all.len() >= 2 * MAX_INCIDENTS {
            self.keep_longest(MAX_INCIDENTS);
        }
    }

    /// Leaves them in the order of their times.
    pub fn keep_longest(&mut self, count: usize) {
        // One stall has a span under each span that it delayed, and some of those have only a part of it.
        self.all.sort_by_cached_key(|it| {
            (it.name.clone(), it.process, it.time.0, !it.time.1, it.trace)
        });
        self.all.dedup_by(|next, kept| {
            (&next.name, next.process) == (&kept.name, kept.process) && next.time.1 <= kept.time.1
        });
        if self.all.len() > count {
            self.all.sort_by_key(|it| !(it.time.1 - it.time.0));
            self.least_ns = self.all[count].time.1 - self.all[count].time.0;
            self.all.truncate(count);
        }
        self.all.sort_unstable();
    }

    /// Adds the throttling of `cards`, and gives the processes by their starts.
    pub fn finish(&mut self, cards: &Cards) -> Vec<Lifetime> {
        let mut lifetimes = Vec::from_iter(std::mem::take(&mut self.lifetimes).into_values());
        let end = lifetimes.iter().map(|it| it.time.1).max().unwrap_or(0);
        for (time, card, bits) in cards.throttled(end) {
            let reasons = THROTTLE_REASONS.iter().filter(|(bit, _)| bits & bit != 0);
            let name = format!("{card}: {}", Vec::from_iter(reasons.map(|it| it.1)).join(", "));
            let (kind, name) = (IncidentKind::GpuThrottled, name.into());
            self.all.push(Incident { time, kind, name, process: None, trace: None });
        }
        self.keep_longest(MAX_INCIDENTS);

        lifetimes.sort_by_key(|it| (it.time, it.process.number));
        let mut unreplaced = Vec::<Lifetime>::new();
        for new in lifetimes.iter_mut().filter(|it| it.serves.is_some()) {
            let was_before = |old: &Lifetime| {
                (&old.process.service, old.serves) == (&new.process.service, new.serves)
                    && old.time.1 < new.time.0
            };
            let old = unreplaced.iter().rposition(was_before);
            new.replaces = old.map(|place| unreplaced.remove(place).process.number);
            // A server may start a process for each request.
            unreplaced.extend((new.requests > 1).then(|| new.clone()));
        }
        lifetimes
    }
}
