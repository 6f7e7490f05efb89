//! *Holds*, which are what Python tells of: a collection, a compilation, or a long step of an event loop.
//! The opening and closing of a window are holds too.
//!
//! A request that awaits something is on no thread, and nothing says when it could have gone on. It is
//! taken to have been held up if it is resumed in the *backlog*: the burst of work that follows a hold.

use std::collections::VecDeque;

use kernspan_model::BoundedMap;
use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::stall::{Stall, StallKind};
use kernspan_probe::SpanContext;

use super::drafts::{Draft, LONG_NS};
use super::view::View;
use crate::assemble::history::Owner;
use crate::assemble::silence::Place;

/// A backlog ends at such a pause, or a tenth of the hold if that is longer.
const PAUSE_NS: u64 = 2_000_000;
/// On a loop that is never idle, a request is charged with the holds of at most so long before.
const REACH_NS: u64 = 1_000_000_000;
/// A collection that no span is known to have waited for by then may be a batch step's.
const UNCLAIMED_NS: u64 = 60_000_000;
/// A rank's span that begins so soon after a collection was waiting to, and the other ranks with it.
const BEFORE_SPAN_NS: u64 = 5_000_000;
const MAX_HOLDS: usize = 1_024;
const MAX_RESUMPTIONS: usize = 100_000;
/// The size of a generation of spans that have been charged.
const CHARGED: usize = 7_000;

pub(super) struct Hold {
    pub draft: Draft,
    /// Whether a span stands for it.
    is_claimed: bool,
    /// Whether it ran between two spans of its thread, and the next has yet to be looked for.
    is_between: bool,
}

impl Hold {
    /// The stall for one more span that it delayed.
    pub fn claim(&mut self) -> Stall {
        Stall {
            is_shared: std::mem::replace(&mut self.is_claimed, true),
            ..self.draft.stall.clone()
        }
    }
}

enum Event {
    Hold(Box<Draft>),
    /// A thread has entered a span.
    Resumption(u32, SpanContext),
}

pub(super) struct Holds {
    /// What waits for the watermark, with its time.
    events: Vec<(u64, Event)>,
    /// By their ends.
    recent: VecDeque<Hold>,
    /// From the start of its first hold, to when it ends unless more is resumed.
    backlog: Interval,
    /// When each span was last charged. A request may await several at once.
    charged: BoundedMap<u64, u64>,
}

impl Default for Holds {
    fn default() -> Self {
        let (events, recent, backlog) = Default::default();
        Self { events, recent, backlog, charged: BoundedMap::new(CHARGED) }
    }
}

impl Holds {
    pub fn add(&mut self, draft: Draft) {
        self.events.push((draft.time.1, Event::Hold(Box::new(draft))));
    }

    #[inline]
    pub fn resume(&mut self, thread: u32, span: SpanContext, ns: u64) {
        if self.events.len() < MAX_RESUMPTIONS {
            self.events.push((ns, Event::Resumption(thread, span)));
        }
    }

    /// Those that overlap `time`.
    pub fn during(&mut self, time: Interval) -> impl Iterator<Item = &mut Hold> {
        let recent = self.recent.iter_mut().rev().take_while(move |it| it.draft.time.1 > time.0);
        recent.filter(move |it| overlap(it.draft.time, time) > 0)
    }

    /// Gives the stalls of the spans that holds ran in, and of the requests that they kept waiting, each
    /// with the thread that told of it.
    pub fn advance(&mut self, view: &View<'_>, has_steps: bool) -> Vec<(u32, Draft)> {
        let (mut events, mut drafts) = (std::mem::take(&mut self.events), Vec::new());
        events.sort_by_key(|(ns, _)| *ns);
        for (ns, event) in events.drain(..events.partition_point(|it| it.0 < view.watermark_ns)) {
            match event {
                Event::Hold(mut draft) => {
                    // Another thread has told of it, and could not know where this one was.
                    if draft.stall.kind == StallKind::Profiler
                        && let Owner::Span(span) =
                            view.threads.owner(draft.thread, draft.time.0.midpoint(draft.time.1))
                    {
                        draft.place = Some(Place { span, root: span, name: None });
                    }
                    drafts.extend(self.hold(*draft, has_steps).map(|it| (it.thread, it)))
                }
                Event::Resumption(thread, span) if ns <= self.backlog.1 => drafts
                    .extend(self.charge(thread, span, ns, view).into_iter().map(|it| (thread, it))),
                Event::Resumption(..) => {}
            }
        }
        self.events = events;
        let is_unclaimed = |it: &&mut Hold| {
            let is_due = view.is_final || it.draft.time.1 + UNCLAIMED_NS < view.watermark_ns;
            it.draft.stall.kind == StallKind::Gc && !it.is_claimed && is_due
        };
        if has_steps {
            for hold in self.recent.iter_mut().filter(is_unclaimed) {
                drafts
                    .push((hold.draft.thread, Draft { stall: hold.claim(), ..hold.draft.clone() }));
            }
        }
        drafts
    }

    /// For a rank: gives each collection between two spans to the later one.
    pub fn before_spans(&mut self, view: &View<'_>) -> Vec<Draft> {
        let is_due = |it: &&mut Hold| {
            it.is_between && (view.is_final || it.draft.time.1 + BEFORE_SPAN_NS < view.watermark_ns)
        };
        let drafts = self.recent.iter_mut().filter(is_due).filter_map(|hold| {
            hold.is_between = false;
            let Draft { thread, time: (_, end), .. } = hold.draft;
            let span = view.threads.first_span(thread, (end, end + BEFORE_SPAN_NS))?;
            let place = Some(Place { span, root: span, name: None });
            Some(Draft { stall: hold.claim(), place, ..hold.draft.clone() })
        });
        drafts.collect()
    }

    fn hold(&mut self, draft: Draft, has_steps: bool) -> Option<Draft> {
        let ((start, end), kind) = (draft.time, draft.stall.kind);
        if matches!(kind, StallKind::Gc | StallKind::EventLoop) {
            let first = if start > self.backlog.1 { start } else { self.backlog.0.min(start) };
            self.backlog = (first, self.backlog.1.max(end + PAUSE_NS.max((end - start) / 10)));
        }
        let is_own = match kind {
            StallKind::EventLoop => false,
            StallKind::Compile | StallKind::Profiler => draft.place.is_some() || has_steps,
            _ => draft.place.is_some(),
        };
        self.recent.drain(..self.recent.len().saturating_sub(MAX_HOLDS));
        self.recent.push_back(Hold {
            draft: draft.clone(),
            is_claimed: is_own,
            is_between: kind == StallKind::Gc && !is_own,
        });
        is_own.then_some(draft)
    }

    fn charge(&mut self, thread: u32, span: SpanContext, ns: u64, view: &View<'_>) -> Vec<Draft> {
        // Steady traffic would keep the backlog from ever ending.
        let last = self.recent.back().map_or((0, 0), |it| it.draft.time);
        let latest = last.1 + (last.1 - last.0).max(PAUSE_NS);
        self.backlog.1 = self.backlog.1.max(latest.min(ns + PAUSE_NS));

        let charged_ns = std::mem::replace(self.charged.touch(span.span, || 0), ns);
        let since = charged_ns.max(self.backlog.0);
        if ns.saturating_sub(since) < LONG_NS {
            return Vec::new();
        }
        // Another SDK's span may be current, inside one of ours.
        let of_trace = || view.opened.few().filter(|it| it.span.context.trace == span.trace);
        let begun = view.opened.get(span.span).or_else(|| of_trace().max_by_key(|it| it.start_ns));
        let Some(since) = begun.map(|it| it.start_ns.max(since)) else { return Vec::new() };

        let mut drafts = Vec::<Draft>::new();
        for kind in [StallKind::Gc, StallKind::EventLoop] {
            let is_anothers = |Draft { stall, place, thread: its, .. }: &Draft| {
                let holder = stall.culprit.or(place.map(|it| it.span));
                stall.kind == kind
                    && (kind == StallKind::Gc || *its == thread)
                    && holder.is_none_or(|it| it.trace != span.trace)
            };
            let waited = |hold: &Hold| overlap(hold.draft.time, (since, ns));
            let holds = self.during((since.max(ns.saturating_sub(REACH_NS)), ns));
            let mut holds = Vec::from_iter(holds.filter(|it| is_anothers(&it.draft)));
            let total: u64 = holds.iter().map(|it| waited(it)).sum();
            let (Some(last), Some(first)) = (holds.first(), holds.last()) else { continue };
            let (time, count) =
                ((first.draft.time.0.max(since), last.draft.time.1), holds.len() as u64);
            // A step that was long for a collection says nothing more.
            if total
                >= LONG_NS + drafts.first().map_or(0, |gc| overlap(gc.time, time).min(gc.stall.ns))
                && let Some(longest) = holds.iter_mut().max_by_key(|it| waited(it))
            {
                let stall = Stall { ns: total, count, ..longest.claim() };
                let place = Some(Place { span, root: span, name: None });
                drafts.push(Draft { time, thread: 0, place, stall, is_inferred: true });
            }
        }
        drafts
    }
}
