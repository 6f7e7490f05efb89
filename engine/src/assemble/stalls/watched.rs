//! One thread that has spans: when to sample it, and when its silences can be judged.

use std::collections::VecDeque;

use kernspan_host::{Schedule, Subject, Watch};
use kernspan_model::stall::{Stall, StallKind};
use kernspan_probe::SpanContext;

use super::diagnosis::{Diagnosis, Throttling};
use super::drafts::{Draft, Sums};
use super::evidence::{Evidence, NEAR_NS, Stack};
use super::holds::Holds;
use super::view::View;
use crate::assemble::partial::Output;
use crate::assemble::silence::{Place, Silence};
use crate::assemble::thread::Thread;

const SECOND_NS: u64 = 1_000_000_000;
/// A silence waits so long for its last sample, and for the symbols of its stacks.
const PATIENCE_NS: u64 = 1_300_000_000;
/// A silence that goes on is judged in parts of this length, which bounds what is kept for it.
const PART_NS: u64 = 20 * SECOND_NS;
/// An overdue silence that has not been judged by then keeps the tail sampler waiting.
const LATE_NS: u64 = 60_000_000;

#[derive(Default)]
pub(super) struct Watched {
    pub schedule: Schedule,
    pub evidence: Evidence,
    /// In order. Those that end by `judged_until` are kept only while they share a window with others.
    pub silences: VecDeque<Silence>,
    judged_until: u64,
    pub sums: Sums,
    /// The stalls of the requests that its event loop kept waiting, until their stacks have arrived.
    pub victims: Vec<Draft>,
    pub has_ended: bool,
    /// How many stacks have been taken and have yet to arrive. One may overtake the news that it was taken.
    pub awaited_stacks: i32,
    /// When it was last ordered to be sampled, and to have its stack taken.
    ordered_ns: u64,
    stack_ordered_ns: u64,
    /// When it was last seen with a span that was overdue.
    overdue_ns: u64,
    /// Its outermost span when each of the latest stacks was ordered.
    roots: VecDeque<(u64, SpanContext)>,
    stacks_seen_until: u64,
    /// When its last overdue silence ended.
    pub urgent_until: u64,
}

impl Watched {
    /// `overdue_ns` says by how much the span is that became overdue last.
    pub fn order(
        &mut self,
        thread: &Thread,
        overdue_ns: Option<u64>,
        follows_untied: bool,
        now: u64,
    ) -> Option<Watch> {
        let (quiet_ns, place) = (now.saturating_sub(thread.last_ns), thread.place());
        let is_behind = self.silences.back().is_some_and(|it| it.time.1 > self.schedule.until());
        // The longer a thing lasts, the less often it needs to be looked at.
        let wants_stack = overdue_ns.is_some_and(|ns| now - self.stack_ordered_ns >= ns / 4);
        let is_due = now - self.ordered_ns >= (quiet_ns / 10).min(SECOND_NS);
        let is_active = place.is_some() || quiet_ns < SECOND_NS || overdue_ns.is_some();
        if !(wants_stack || is_due && (is_active || is_behind)) {
            return None;
        }
        self.ordered_ns = now;
        self.overdue_ns = overdue_ns.map_or(self.overdue_ns, |_| now);
        if wants_stack {
            self.stack_ordered_ns = now;
            self.roots.truncate(64);
            place.inspect(|place| self.roots.push_front((now, place.root)));
        }
        let is_urgent = wants_stack
            || overdue_ns.is_some_and(|ns| ns < 2 * SECOND_NS)
            || self.awaits_urgent_sample();
        Some(Watch {
            thread: thread.id,
            is_in_span: place.is_some(),
            wants_sleep: place.is_some() || follows_untied && (wants_stack || quiet_ns < SECOND_NS),
            is_urgent,
            wants_stack,
        })
    }

    /// The first that has yet to be judged.
    fn next_silence(&self) -> Option<&Silence> {
        self.silences.get(self.silences.partition_point(|it| it.time.1 <= self.judged_until))
    }

    /// Whether stalls that matter are behind their spans, as when symbols are slow or the monitor is.
    pub fn is_late(&self, now: u64) -> bool {
        let matters = self.urgent_until > self.judged_until || self.awaited_stacks > 0;
        matters && self.next_silence().is_some_and(|it| now.saturating_sub(it.time.1) > LATE_NS)
    }

    pub fn was_overdue_near(&self, ns: u64) -> bool {
        self.overdue_ns + NEAR_NS > ns
    }

    pub fn awaits_urgent_sample(&self) -> bool {
        self.urgent_until > self.schedule.until().max(self.judged_until)
    }

    /// Whether it may have something to finish though no new sample comes.
    pub fn is_pending(&self) -> bool {
        self.urgent_until > self.judged_until
            || !self.sums.is_empty()
            || !self.victims.is_empty()
            || self
                .next_silence()
                .is_some_and(|it| self.has_ended || it.time.1 <= self.schedule.until())
    }

    pub fn is_spent(&self) -> bool {
        self.has_ended && !self.is_pending()
    }

    /// Judges the silences that all has been seen of.
    pub fn advance(
        &mut self,
        id: u32,
        (holds, throttling): (&mut Holds, &Throttling),
        view: &View<'_>,
        output: &mut Output,
    ) {
        let thread = view.threads.get(id).filter(|_| !self.has_ended);
        let present = thread.map(|it| Silence {
            time: (it.changed_ns, u64::MAX),
            place: it.place(),
            is_overdue: true,
        });
        let mut present =
            present.map(|it| Silence { time: (it.time.0.max(self.judged_until), u64::MAX), ..it });
        let until = self.schedule.until().min(view.watermark_ns);
        if let Some(present) = &mut present
            && until.saturating_sub(present.time.0) > PART_NS
        {
            self.silences.push_back(Silence { time: (present.time.0, until), ..*present });
            present.time.0 = until;
        }

        let first = self.silences.partition_point(|it| it.time.1 <= self.judged_until);
        let is_ready = |it: &&Silence| {
            let age = view.watermark_ns.saturating_sub(it.time.1);
            let is_seen = (it.time.1 <= until || self.has_ended) && self.awaited_stacks <= 0;
            view.is_final || age > PATIENCE_NS || age > 0 && is_seen
        };
        let ready = self.silences.range(first..).take_while(is_ready).count();
        self.silences.extend(present);
        for index in first..first + ready {
            let mut silence = self.silences[index];
            silence.time.0 = silence.time.0.max(self.judged_until);
            self.judged_until = silence.time.1;
            if silence.place.is_some() || output.has_steps {
                let (silences, windows, evidence) =
                    (&self.silences, &self.schedule.windows, &self.evidence);
                let diagnosis =
                    Diagnosis { thread: id, silence, silences, windows, evidence, throttling };
                let drafts = diagnosis.stalls(holds, output.usual.get_or_insert_default());
                drafts.into_iter().for_each(|it| self.sums.add(it, view, output));
            }
        }
        thread.inspect(|thread| self.finish_loose_stacks(thread, view, output));
        self.finish_victims(view, output);
        let later = self.silences.range(first + ready..);
        let goes_on =
            |root: &_| later.clone().any(|it| it.place.is_some_and(|it| it.root == *root));
        self.sums.finish(goes_on, view, output);

        let needed = self.silences.get(first + ready).map_or(until, |it| it.time.0);
        self.silences.truncate(self.silences.len() - usize::from(present.is_some()));
        self.forget_before(needed.min(until));
    }

    /// A stack that is in no silence, since markers came thick and fast, gets a span for its moment.
    fn finish_loose_stacks(&mut self, thread: &Thread, view: &View<'_>, output: &mut Output) {
        let is_new = |it: &&Stack| (self.stacks_seen_until..view.watermark_ns).contains(&it.ns);
        for Stack { ns, subject, text } in
            Vec::from_iter(self.evidence.stacks.iter().filter(is_new))
        {
            self.stacks_seen_until = ns + 1;
            let silence = self.silences.get(self.silences.partition_point(|it| it.time.1 < *ns));
            let is_loose = *subject == Subject::Running && silence.is_none_or(|it| it.time.0 > *ns);
            // Its span was open when the stack was ordered, and must have been when it was taken.
            let was_open = |root: &SpanContext| {
                thread.spans().any(|it| it.span.context == *root)
                    || thread.last_root.0 == *root && thread.last_root.1 > *ns
            };
            let ordered = self.roots.iter().find(|(ordered_ns, _)| ordered_ns <= ns);
            if let Some(&(_, root)) = ordered.filter(|(_, root)| is_loose && was_open(root)) {
                let stall = Stall {
                    stack: text.clone().into(),
                    ..Stall::new(StallKind::Running, "", 1_000)
                };
                let (time, place) = (
                    (ns.saturating_sub(stall.ns), *ns),
                    Some(Place { span: root, root, name: None }),
                );
                Draft { time, thread: thread.id, place, stall, is_inferred: true }
                    .finish(view, output);
            }
        }
    }

    /// Gives the requests that its event loop kept waiting the stack of that time.
    fn finish_victims(&mut self, view: &View<'_>, output: &mut Output) {
        let is_ready = |it: &mut Draft| {
            self.awaited_stacks <= 0 || view.is_final || it.time.1 + PATIENCE_NS < view.watermark_ns
        };
        for mut draft in self.victims.extract_if(.., is_ready) {
            draft.stall.stack =
                self.evidence.stack_in(draft.time, &[Subject::Running, Subject::Asleep]);
            draft.finish(view, output);
        }
    }

    fn forget_before(&mut self, ns: u64) {
        // Two more, since the shares of a window depend on those beside it.
        let windows = &mut self.schedule.windows;
        windows.drain(..windows.partition_point(|it| it.time.1 <= ns).saturating_sub(2));
        let since = windows.front().map_or(u64::MAX, |it| it.time.0).min(self.judged_until);
        let old = self.silences.partition_point(|it| it.time.1 <= since);
        let judged = self.silences.partition_point(|it| it.time.1 <= self.judged_until);
        self.silences.drain(..old.max(judged.saturating_sub(1_024)));
        // The stack of a long step of an event loop is wanted a little later.
        self.evidence.forget_before(ns.saturating_sub(SECOND_NS / 5));
    }
}
