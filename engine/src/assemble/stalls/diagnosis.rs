//! Says which stalls one silence had.

use std::collections::VecDeque;

use kernspan_host::{Sleep, Subject, Window};
use kernspan_model::intervals::{Interval, overlap};
use kernspan_model::stall::{QUOTA, Stall, StallKind};

use super::drafts::{Draft, LONG_NS};
use super::evidence::{Evidence, NEAR_NS, Sighting};
use super::holds::Holds;
use super::shares::share;
use crate::assemble::silence::Silence;
use crate::assemble::usual::UsualTimes;

const UNKNOWN: &str = "something unknown";
/// Less is the noise of the counters.
const LEAST_NS: u64 = 300_000;
/// Stalls of one kind that are further apart stay apart.
const APART_NS: u64 = 100_000_000;
/// A sleep that is so long is always seen, while the threads are few.
const SURE_NS: u64 = 45_000_000;
/// A little more than Python's usual switch interval.
const GIL_SLEEP_NS: u64 = 7_000_000;

/// When the process's cgroup was throttled, for how long in that time, and its quota in cores.
pub(super) type Throttling = VecDeque<(Interval, u64, Option<f64>)>;

pub(super) struct Diagnosis<'a> {
    pub thread: u32,
    pub silence: Silence,
    /// Those around it too.
    pub silences: &'a VecDeque<Silence>,
    pub windows: &'a VecDeque<Window>,
    pub evidence: &'a Evidence,
    pub throttling: &'a Throttling,
}

impl Diagnosis<'_> {
    pub fn stalls(&self, holds: &mut Holds, usual: &mut UsualTimes) -> Vec<Draft> {
        let mut drafts = self.measured();
        let collections = self.without_holds(&mut drafts, holds);
        self.without_usual_sleeps(&mut drafts, usual);
        drafts.retain_mut(|draft| draft.stall.ns >= LEAST_NS && self.describe(draft));
        drafts.extend(collections);

        let Silence { time, place, .. } = self.silence;
        let stack = self.evidence.stack_in(time, &[Subject::Running]);
        if !stack.is_empty() {
            let own = holds.during(time).filter(|it| self.is_own_hold(&it.draft));
            let held = own.map(|it| overlap(it.draft.time, time));
            let stalled: u64 = drafts.iter().map(|it| it.stall.ns).chain(held).sum();
            // The stack of a thread that was mostly stalled does not show where its time went.
            let stall = Stall { stack, ..Stall::new(StallKind::Running, "", time.1 - time.0) };
            let running = Draft { time, thread: self.thread, place, stall, is_inferred: false };
            drafts.extend((stalled < (time.1 - time.0) / 4 * 3).then_some(running));
        }
        drafts
    }

    /// Whether the thread itself collected or compiled, or was held up by a window.
    fn is_own_hold(&self, hold: &Draft) -> bool {
        hold.thread == self.thread && hold.stall.kind != StallKind::EventLoop
    }

    /// What the windows show, with the stalls of one origin in a row as one.
    fn measured(&self) -> Vec<Draft> {
        let (mut drafts, Silence { time, place, .. }) = (Vec::<Draft>::new(), self.silence);
        let first = self.windows.partition_point(|it| it.time.1 <= time.0);
        let windows =
            (first..).zip(self.windows.range(first..)).take_while(|it| it.1.time.0 < time.1);
        for (index, window) in windows.filter(|(_, it)| it.sleep_ns + it.wait_ns + it.fault_ns > 0)
        {
            let share = share(self.windows, index, self.silences, &self.silence);
            let is_broken = window.sleep_ns <= GIL_SLEEP_NS * window.wakes.max(1);
            let sighting =
                self.evidence.sleep_at(share.time.0.midpoint(share.time.1), time, is_broken);
            let stalls = [
                (share.sleep_ns > 0).then(|| of_sleep(sighting, share.sleep_ns)),
                Some(Stall::new(StallKind::CpuWait, "", share.wait_ns)),
                Some(Stall::new(StallKind::PageFaults, "new memory", share.fault_ns)),
            ];
            for stall in stalls.into_iter().flatten().filter(|it| it.ns > 0) {
                let ((start, end), is_inferred) = (share.time, !window.is_exact);
                let goes_on = |it: &&mut Draft| {
                    (it.stall.kind, &it.stall.reason) == (stall.kind, &stall.reason)
                        && start - it.time.1.min(start) < APART_NS
                };
                let Some(draft) = drafts.iter_mut().rev().take(16).find(goes_on) else {
                    drafts.push(Draft {
                        time: (start, end),
                        thread: self.thread,
                        place,
                        stall,
                        is_inferred,
                    });
                    continue;
                };
                // Where it goes on across the border of two windows, it lies against that border.
                if draft.time.1 == start && draft.stall.count == 1 {
                    draft.time.0 = start - draft.stall.ns;
                }
                let is_adjacent = draft.time.1 == start;
                draft.time.1 = if is_adjacent { start + stall.ns } else { end };
                draft.is_inferred |= is_inferred;
                draft.stall.ns += stall.ns;
                draft.stall.count += 1;
                draft.stall.culprit = draft.stall.culprit.or(stall.culprit);
            }
        }
        // So far it has counted windows.
        drafts.iter_mut().for_each(|draft| draft.stall.count = 1);
        drafts
    }

    /// Takes out the time that holds explain, and gives the stalls for other threads' collections.
    fn without_holds(&self, drafts: &mut [Draft], holds: &mut Holds) -> Vec<Draft> {
        let mut collections = Vec::new();
        for draft in drafts.iter_mut().filter(|it| it.stall.kind != StallKind::CpuWait) {
            let (whole, may_be_gil) =
                (draft.time, draft.stall.kind == StallKind::Gil || draft.stall.reason == UNKNOWN);
            for hold in holds.during(whole) {
                let time = (hold.draft.time.0.max(whole.0), hold.draft.time.1.min(whole.1));
                let ns = draft.stall.ns.min(time.1 - time.0);
                if self.is_own_hold(&hold.draft) {
                    draft.stall.ns -= ns;
                } else if may_be_gil
                    && hold.draft.stall.kind == StallKind::Gc
                    && draft.place.is_some()
                {
                    draft.stall.ns -= ns;
                    let stall = Stall { ns, ..hold.claim() };
                    collections.push(Draft { time, stall, is_inferred: true, ..*draft });
                }
            }
        }
        collections
    }

    /// A short wait that every request has is seen in some and missed in others, and would then pass for
    /// a cause. It would also double the number of spans.
    fn without_usual_sleeps(&self, drafts: &mut Vec<Draft>, usual: &mut UsualTimes) {
        let is_sleep = |it: &Draft| it.stall.kind == StallKind::Blocked;
        let slept_ns: u64 = drafts.iter().filter(|it| is_sleep(it)).map(|it| it.stall.ns).sum();
        let name = self.silence.place.and_then(|place| place.name);
        let is_unusual =
            name.and_then(|name| usual.sleep_limit_ns(name)).map(|limit| slept_ns > limit);
        drafts.retain(|it| {
            let is_known = it.stall.reason != UNKNOWN;
            !is_sleep(it)
                || is_unusual.unwrap_or(is_known || self.silence.is_overdue)
                || is_known && it.stall.ns >= SURE_NS
        });
        if let Some(name) = name.filter(|_| !self.silence.is_overdue) {
            usual.learn_sleep(name, slept_ns);
        }
    }

    /// Adds what else is known. False if too little is.
    fn describe(&self, Draft { time, place, stall, is_inferred, .. }: &mut Draft) -> bool {
        let (whole, evidence) = (self.silence.time, self.evidence);
        // It slept on a thread that was throttled, and nothing could see that, as the monitor was too.
        if stall.reason == UNKNOWN
            && self.silence.is_overdue
            && self.throttled_ns(*time) >= stall.ns
        {
            (stall.kind, *is_inferred) = (StallKind::CpuWait, true);
        }
        match stall.kind {
            StallKind::CpuWait => self.blame_for_wait(*time, stall),
            StallKind::Gil => {
                let around = (time.0.saturating_sub(NEAR_NS), time.1 + NEAR_NS);
                stall.stack = evidence.stack_in(around, &[Subject::Holder]);
            }
            StallKind::PageFaults => {
                stall.stack = evidence.stack_in(*time, &[Subject::Running, Subject::Asleep])
            }
            _ => stall.stack = evidence.stack_in(*time, &[Subject::Asleep]),
        }
        let is_vague = *is_inferred && stall.ns < LONG_NS.max((whole.1 - whole.0) / 4);
        let is_doubtful = stall.reason == UNKNOWN && is_vague;
        // Outside all spans, only a step that is overdue has its stack taken.
        let is_idle = place.is_none() && stall.kind == StallKind::Blocked && stall.stack.is_empty();
        !is_doubtful && !is_idle
    }

    fn throttling_in(
        &self,
        (start, end): Interval,
    ) -> impl Iterator<Item = &(Interval, u64, Option<f64>)> {
        // The kernel counts throttled time when it is over.
        self.throttling.iter().filter(move |it| overlap(it.0, (start, end + NEAR_NS / 5)) > 0)
    }

    fn throttled_ns(&self, time: Interval) -> u64 {
        self.throttling_in(time).map(|(_, ns, _)| ns).sum()
    }

    fn blame_for_wait(&self, time: Interval, stall: &mut Stall) {
        let (neighbour, runnable) = self.evidence.crowd_in(time);
        let runnable =
            runnable.map(|count| format!("runnable threads in traced processes: {count}"));
        let mut details = Vec::from_iter(runnable);
        stall.reason = match (self.throttling_in(time).next(), neighbour) {
            (Some((.., cores)), _) if self.throttled_ns(time) >= stall.ns / 3 => {
                let quota =
                    cores.map(|it| format!("cores in the quota: {}", (it * 100.0).round() / 100.0));
                details.splice(..0, quota);
                QUOTA.into()
            }
            (_, Some(name)) => format!("thread {name}").into(),
            _ => "other work".into(),
        };
        stall.detail = details.join("; ").into();
    }
}

fn of_sleep(sighting: Option<&Sighting>, ns: u64) -> Stall {
    let Some(Sighting { sleep, holder: (name, culprit), .. }) = sighting else {
        return Stall::new(StallKind::Blocked, UNKNOWN, ns);
    };
    match sleep {
        Sleep::Gil(_) => {
            let reason =
                name.as_ref().map_or("another thread".to_owned(), |it| format!("thread {it}"));
            Stall { culprit: *culprit, ..Stall::new(StallKind::Gil, reason, ns) }
        }
        Sleep::PageFault => Stall::new(StallKind::PageFaults, "reading pages in", ns),
        Sleep::Call(what, detail) => {
            Stall { detail: detail.clone().into(), ..Stall::new(StallKind::Blocked, *what, ns) }
        }
    }
}
