//! Finds the [stalls](kernspan_model::stall) of one process.
//!
//! ```text
//! markers ─> silences ──────────────┐
//! monitor ─> windows, evidence ─────┼─> diagnosis ─> drafts ─> spans
//! Python ──> holds ─────────────────┘
//! ```

mod alarms;
mod diagnosis;
mod drafts;
mod evidence;
mod holds;
mod shares;
mod view;
mod watched;

use alarms::{Alarms, name_at};
use diagnosis::Throttling;
use drafts::Draft;
use evidence::{Crowd, Sighting, Stack};
use holds::Holds;
use kernspan_host::{Observation, Sleep, Watch};
use kernspan_model::intervals::overlap;
use kernspan_model::stall::{Stall, StallKind};
use kernspan_model::{BoundedMap, Text};
use kernspan_probe::runtime::{Note, Topic};
use kernspan_probe::{DeviceCall, SpanContext};
use rustc_hash::{FxHashMap, FxHashSet};
pub(super) use view::View;
use watched::Watched;

use super::opened::OpenedSpans;
use super::partial::Output;
use super::silence::{Place, Silence};
use super::thread::{Thread, Threads};
use super::usual::UsualTimes;
use crate::names::Names;

/// The size of a generation of the names of Python's threads.
const THREAD_NAMES: usize = 1_000;
/// About 20 s of them, which is the longest that a silence waits.
const MAX_THROTTLINGS: usize = 1_024;
const SWEEP_NS: u64 = 1_000_000_000;

pub(crate) struct Stalls {
    /// If the process runs Python, the address that describes its interpreter.
    pub interpreter: Option<u64>,
    threads: FxHashMap<u32, Watched>,
    /// The threads that may have something to finish. The others are only looked at now and then.
    pending: FxHashSet<u32>,
    swept_ns: u64,
    alarms: Alarms,
    holds: Holds,
    throttling: Throttling,
    thread_names: BoundedMap<u32, Text>,
}

impl Default for Stalls {
    fn default() -> Self {
        let (interpreter, threads, pending, swept_ns, alarms, holds, throttling) =
            Default::default();
        let thread_names = BoundedMap::new(THREAD_NAMES);
        Self { interpreter, threads, pending, swept_ns, alarms, holds, throttling, thread_names }
    }
}

impl Stalls {
    /// Takes the silences of a thread that has just been read.
    pub(super) fn take_silences(
        &mut self,
        thread: &mut Thread,
        opened: &OpenedSpans,
        usual: &mut UsualTimes,
    ) {
        let watched = self.threads.entry(thread.id).or_default();
        watched.has_ended = false;
        if thread.changed_ns == 0 {
            return;
        }
        let first = thread.silences.first().map_or(thread.changed_ns, |it| it.time.1);
        watched.schedule.known_since(first);
        for silence in thread.silences.drain(..) {
            let name = silence.place.map(|place| name_at(place, opened));
            let ns = silence.time.1 - silence.time.0;
            let is_overdue = name.is_some_and(|name| ns > usual.silence_limit_ns(name));
            if is_overdue {
                watched.urgent_until = silence.time.1;
                self.pending.insert(thread.id);
            }
            name.inspect(|name| usual.learn_silence(*name, ns));
            let is_overdue = is_overdue || watched.was_overdue_near(silence.time.0);
            let place = silence.place.map(|place| Place { name, ..place });
            // An id may be that of a thread that has ended, whose times have been judged.
            let since = watched.silences.back().map_or(0, |it| it.time.1).max(silence.time.0);
            let time = (since, silence.time.1);
            watched.silences.extend((time.0 < time.1).then_some(Silence {
                time,
                place,
                is_overdue,
            }));
        }
        self.alarms.set(thread, watched, opened, usual);
    }

    pub(super) fn end_thread(&mut self, id: u32) {
        self.threads.entry(id).and_modify(|it| it.has_ended = true);
        self.pending.insert(id);
    }

    #[inline]
    pub(super) fn resume(&mut self, thread: u32, span: SpanContext, ns: u64) {
        if self.interpreter.is_some() {
            self.holds.resume(thread, span, ns);
        }
    }

    /// Takes what a thread's runtime says at `ns`.
    pub(super) fn note(&mut self, note: Note<'_>, thread: &Thread, ns: u64, names: &Names) {
        let (reason, time) = (names.text(note.reason), (ns.saturating_sub(note.number), ns));
        let kind = match note.topic {
            Topic::Interpreter => return self.interpreter = Some(note.number),
            Topic::ThreadName => {
                // The thread that starts another learns its name late, if that one takes the GIL at once.
                let id = note.number as u32;
                self.threads.entry(thread.id).and_modify(|it| it.evidence.name_holder(id, &reason));
                self.thread_names.insert(id, reason);
                return;
            }
            Topic::TimedMarker | Topic::Collective | Topic::OpenTelemetry => return,
            Topic::Collection => StallKind::Gc,
            Topic::Compilation => StallKind::Compile,
            Topic::LoopStep => StallKind::EventLoop,
        };
        let mut stall =
            Stall { detail: names.text(note.detail), ..Stall::new(kind, reason, time.1 - time.0) };
        if kind == StallKind::EventLoop {
            let watched = self.threads.get(&thread.id);
            let earlier = watched.into_iter().flat_map(|it| it.silences.iter().rev().take(8));
            let within = earlier.chain(thread.silences.iter().rev().take(8));
            let places = within.filter_map(|it| Some((overlap(it.time, time), it.place?.root)));
            let longest = places.filter(|it| it.0 > stall.ns / 2).map(|(_, root)| root).next();
            stall.culprit = longest.or((thread.last_root.1 > time.0).then_some(thread.last_root.0));
        }
        self.holds.add(Draft {
            time,
            thread: thread.id,
            place: thread.place(),
            stall,
            is_inferred: false,
        });
    }

    /// Takes a time in which a window's opening or closing held a thread up.
    pub(super) fn note_profiler(&mut self, call: &DeviceCall, reason: Text) {
        if let Some(ns) = call.end_ns.checked_sub(call.start_ns) {
            let (time, stall) =
                ((call.start_ns, call.end_ns), Stall::new(StallKind::Profiler, reason, ns));
            self.holds.add(Draft {
                time,
                thread: call.thread,
                place: None,
                stall,
                is_inferred: false,
            });
        }
    }

    /// Takes what the monitor saw just after the last pass, and so while `threads` were where they are.
    pub(super) fn observe(&mut self, observation: Observation, threads: &Threads) {
        let name_of = |id: u32| {
            let given = threads.get(id).and_then(|it| it.name.as_ref());
            given.or(self.thread_names.get(&id)).cloned()
        };
        match observation {
            Observation::Throttled(time, ns, cores) => {
                self.throttling.drain(..self.throttling.len().saturating_sub(MAX_THROTTLINGS));
                self.throttling.push_back((time, ns, cores));
            }
            Observation::Sample(id, mut sample) => {
                let Some(watched) = self.threads.get_mut(&id) else { return };
                if let Some(sleep) = sample.sleep.take() {
                    let holder = if let Sleep::Gil(holder) = sleep { holder } else { None };
                    let place = holder.and_then(|it| threads.get(it)?.place());
                    let holder = (holder.and_then(name_of), place.map(|it| it.root));
                    watched.evidence.sightings.push_back(Sighting { ns: sample.ns, sleep, holder });
                }
                watched.schedule.add(sample);
                self.pending.insert(id);
            }
            Observation::Neighbours(id, ns, neighbours, runnable) => {
                let name = |(id, name): (u32, String)| name_of(id).unwrap_or(name.into());
                let crowd =
                    Crowd { ns, neighbours: neighbours.into_iter().map(name).collect(), runnable };
                self.threads.entry(id).and_modify(|it| it.evidence.crowds.push_back(crowd));
            }
            Observation::Captured(id) => {
                _ = self.threads.entry(id).and_modify(|it| it.awaited_stacks += 1)
            }
            Observation::Stack(id, ns, subject, text) => {
                let Some(watched) = self.threads.get_mut(&id) else { return };
                self.pending.insert(id);
                watched.awaited_stacks -= 1;
                watched.evidence.stacks.extend((!text.is_empty()).then_some(Stack {
                    ns,
                    subject,
                    text,
                }));
            }
        }
    }

    /// The threads to sample now.
    pub(super) fn orders(
        &mut self,
        threads: &Threads,
        opened: &OpenedSpans,
        output: &Output,
        now: u64,
    ) -> Vec<Watch> {
        let Some(usual) = &output.usual else { return Vec::new() };
        let follows_untied = output.has_steps || self.interpreter.is_some();
        self.alarms.orders(&mut self.threads, (threads, opened), usual, follows_untied, now)
    }

    /// Whether some stalls will come later than others.
    pub fn is_late(&self, now: u64) -> bool {
        self.alarms.are_slow()
            || self.pending.iter().filter_map(|id| self.threads.get(id)).any(|it| it.is_late(now))
    }

    /// Finishes the stalls that all is known of. The spans that are tied to no thread must not have been
    /// advanced to this watermark yet.
    pub(super) fn advance(&mut self, view: &View<'_>, output: &mut Output) {
        for (thread, draft) in self.holds.advance(view, output.has_steps) {
            self.pending.insert(thread);
            match self.threads.get_mut(&thread) {
                _ if draft.stall.kind == StallKind::Profiler => draft.finish(view, output),
                Some(watched) if draft.stall.kind == StallKind::EventLoop => {
                    watched.victims.push(draft)
                }
                Some(watched) => watched.sums.add(draft, view, output),
                None if draft.stall.ns >= drafts::LONG_NS => draft.finish(view, output),
                None => {}
            }
        }
        if output.rank.is_some() {
            self.holds.before_spans(view).into_iter().for_each(|draft| draft.finish(view, output));
        }
        if view.is_final || view.watermark_ns.saturating_sub(self.swept_ns) > SWEEP_NS {
            self.swept_ns = view.watermark_ns;
            self.pending.extend(self.threads.keys());
        }
        self.pending.retain(|id| {
            let Some(watched) = self.threads.get_mut(id) else { return false };
            watched.advance(*id, (&mut self.holds, &self.throttling), view, output);
            if watched.is_spent() {
                self.threads.remove(id);
                self.alarms.forget(*id);
                return false;
            }
            watched.is_pending()
        });
    }
}
