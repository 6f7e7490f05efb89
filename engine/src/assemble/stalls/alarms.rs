//! Says which threads the monitor is to sample, without going through all of them in each pass.

use std::cell::LazyCell;

use kernspan_host::Watch;
use rustc_hash::FxHashMap;

use super::watched::Watched;
use crate::assemble::opened::OpenedSpans;
use crate::assemble::partial::Partial;
use crate::assemble::silence::{Place, name_key};
use crate::assemble::thread::{Thread, Threads};
use crate::assemble::usual::{FOREIGN, MARGIN_NS, UsualTimes};

/// All threads are sampled once in this time for each, within these bounds. To wake the monitor at all
/// costs as much as several threads.
const ROUTINE_NS_PER_THREAD: u64 = 5_000_000;
const ROUTINE_NS: [u64; 2] = [35_000_000, 1_000_000_000];
/// With longer between samples, the tail sampler must wait for the stalls of ordinary requests too. Their
/// usual waits would else be missing from the typical request.
const SLOW_ROUTINE_NS: u64 = 120_000_000;

#[derive(Default)]
pub(super) struct Alarms {
    /// When each thread must next be looked at, unless it writes a record first.
    by_thread: FxHashMap<u32, u64>,
    routine_ns: u64,
}

impl Alarms {
    /// For a thread that has just been read.
    pub fn set(
        &mut self,
        thread: &Thread,
        watched: &Watched,
        opened: &OpenedSpans,
        usual: &UsualTimes,
    ) {
        let silent_from = (!opened.is_empty()).then_some(thread.changed_ns + MARGIN_NS);
        let first = deadlines(thread, opened, usual).chain(silent_from).min().unwrap_or(u64::MAX);
        self.by_thread.insert(thread.id, if watched.awaits_urgent_sample() { 0 } else { first });
    }

    fn interval_ns(&self) -> u64 {
        (ROUTINE_NS_PER_THREAD * self.by_thread.len() as u64).clamp(ROUTINE_NS[0], ROUTINE_NS[1])
    }

    pub fn are_slow(&self) -> bool {
        self.interval_ns() > SLOW_ROUTINE_NS
    }

    pub fn forget(&mut self, thread: u32) {
        self.by_thread.remove(&thread);
    }

    /// With `follows_untied`, a thread answers also for the spans that it began and that are tied to none,
    /// as a scheduler does for its steps and an event loop for its requests.
    pub fn orders(
        &mut self,
        all: &mut FxHashMap<u32, Watched>,
        (threads, opened): (&Threads, &OpenedSpans),
        usual: &UsualTimes,
        follows_untied: bool,
        now: u64,
    ) -> Vec<Watch> {
        let is_routine = now - self.routine_ns >= self.interval_ns();
        self.routine_ns = if is_routine { now } else { self.routine_ns };
        let untied = LazyCell::new(|| {
            let mut by_thread = FxHashMap::<u32, Vec<u64>>::default();
            for open in opened.few() {
                by_thread.entry(open.span.thread).or_default().extend(deadline(open, usual));
            }
            by_thread
        });
        let order = |(id, alarm): (&u32, &mut u64)| {
            let watched = all.get_mut(id).filter(|it| !it.has_ended)?;
            let thread = threads.get(*id)?;
            let (mut overdue_ns, mut next) = (None::<u64>, u64::MAX);
            // While the thread keeps writing markers, it is not what holds those spans up.
            let silent_from = thread.changed_ns + MARGIN_NS;
            let own = (follows_untied && now >= silent_from).then(|| untied.get(id)).flatten();
            let own = own.into_iter().flatten().map(|deadline| silent_from.max(*deadline));
            if follows_untied && now < silent_from {
                next = silent_from;
            }
            for deadline in deadlines(thread, opened, usual).chain(own) {
                match now.checked_sub(deadline) {
                    Some(ns) => overdue_ns = Some(overdue_ns.map_or(ns, |it| it.min(ns))),
                    None => next = next.min(deadline),
                }
            }
            let again = overdue_ns.map_or(u64::MAX, |ns| now + ns / 16);
            *alarm = if watched.awaits_urgent_sample() { 0 } else { next.min(again) };
            let is_wanted = is_routine || overdue_ns.is_some() || *alarm == 0;
            is_wanted.then(|| watched.order(thread, overdue_ns, follows_untied, now))?
        };
        let due = self.by_thread.iter_mut().filter(|(_, alarm)| is_routine || **alarm <= now);
        due.filter_map(order).collect()
    }
}

/// When each span of a thread becomes overdue, and when its present silence does.
fn deadlines(
    thread: &Thread,
    opened: &OpenedSpans,
    usual: &UsualTimes,
) -> impl Iterator<Item = u64> {
    let silence =
        thread.place().map(|it| thread.changed_ns + usual.silence_limit_ns(name_at(it, opened)));
    thread.spans().filter_map(|open| deadline(open, usual)).chain(silence)
}

fn deadline(open: &Partial, usual: &UsualTimes) -> Option<u64> {
    Some(open.start_ns.saturating_add(usual.span_limit_ns(&open.span)?))
}

/// The name of the current span, also if another thread began it.
pub(super) fn name_at(place: Place, opened: &OpenedSpans) -> u64 {
    place
        .name
        .or_else(|| opened.get(place.span.span).map(|it| name_key(&it.span)))
        .unwrap_or(FOREIGN)
}
