//! The steps and the windows of one process.

use std::collections::VecDeque;
use std::time::Duration;

use kernspan_model::intervals::Interval;
use kernspan_model::window::{Reason, SlowKernel};
use kernspan_model::{BoundedMap, TraceId};
use kernspan_probe::window::{Closed, WindowSwitch};
use rustc_hash::FxHashMap;

use super::kernels::{Profile, profiles};
use super::news::{Kernel, News, SizeClass, Timing};
use super::pace::{Kind, Pace};

/// A step waits so long for the end of its batch step, and a window for its last steps.
const LATE_NS: u64 = 150_000_000;
/// The first steps after a window have graphs to set up again.
const AFTERMATH_NS: u64 = 30_000_000;
/// Of a long capture, so many steps and kernels are looked at.
const MAX_ITEMS: usize = 200_000;
const MAX_BASELINES: usize = 256;
/// A window is meant to hold so many steps, within these lengths.
const STEPS: u32 = 12;
const LENGTHS: [Duration; 2] = [Duration::from_millis(60), Duration::from_secs(2)];

/// A window that would be of use now.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub reason: Reason,
    pub length: Duration,
    /// Whether the steps may be slow only because the host is.
    pub is_doubtful: bool,
}

/// A window that is over, with what it found.
pub(super) struct Outcome {
    pub closed: Closed,
    /// `None` for a capture.
    pub need: Option<Need>,
    pub slow_kernel: Option<SlowKernel>,
    /// Whether it gave neither a baseline nor a kernel's name.
    pub was_in_vain: bool,
}

#[derive(Default)]
pub(crate) struct Watch {
    waiting: VecDeque<Timing>,
    pace: Pace,
    /// The time that a step keeps the process busy, as a moving average.
    step_ns: u64,
    steps_in_window: Vec<(Kind, Timing)>,
    kernels: Vec<Kernel>,
    baselines: FxHashMap<Kind, Profile>,
    /// What the engine has asked for a window for, from then until that is over.
    pub(super) asked: Option<Need>,
    /// The start of the last window that [`opened`](Self::opened) gave.
    opened_ns: u64,
    /// The start of the last window that is over.
    finished_ns: u64,
}

impl Watch {
    pub(super) fn take(&mut self, News { steps, kernels, .. }: &mut News) {
        self.waiting.extend(steps.drain(..));
        kernels.truncate(MAX_ITEMS - self.kernels.len());
        self.kernels.append(kernels);
    }

    /// Judges the steps that have waited long enough, and shows `busy` the time of each.
    pub(super) fn advance(
        &mut self,
        now_ns: u64,
        switch: &WindowSwitch,
        sizes: &BoundedMap<TraceId, SizeClass>,
        mut busy: impl FnMut(Interval) -> u64,
    ) {
        let Closed { start_ns, end_ns, .. } = switch.last();
        let due = self.waiting.iter().take_while(|it| it.device.1 + LATE_NS <= now_ns).count();
        for step in self.waiting.drain(..due) {
            let time = (step.host.0, step.device.1);
            self.step_ns = (15 * self.step_ns + busy(time)) / 16;
            let kind = (step.name.clone(), sizes.get(&step.trace).copied().unwrap_or_default());
            let is_slowed = switch.open_since().is_some_and(|since| since < time.1)
                || start_ns < time.1 && time.0 < end_ns.saturating_add(AFTERMATH_NS);
            if step.is_in_window && self.steps_in_window.len() < MAX_ITEMS {
                self.steps_in_window.push((kind, step));
            } else if !is_slowed && !step.is_in_window {
                self.pace.add(kind, step.host, step.device);
            }
        }
    }

    pub(super) fn need(&self) -> Option<Need> {
        let reason = match self.pace.slow_since {
            Some(_) => Reason::Slow,
            None if self.baselines.is_empty() && self.pace.is_known() => Reason::Baseline,
            None => return None,
        };
        let length = (STEPS * Duration::from_nanos(self.step_ns)).clamp(LENGTHS[0], LENGTHS[1]);
        Some(Need {
            reason,
            length,
            is_doubtful: reason == Reason::Slow && self.pace.is_doubtful(),
        })
    }

    /// The length of an automatic window, once, as soon as it has opened.
    pub fn opened(&mut self, switch: &WindowSwitch) -> Option<Duration> {
        let start_ns = switch.open_since().unwrap_or(switch.last().start_ns);
        (std::mem::replace(&mut self.opened_ns, start_ns) < start_ns).then_some(self.asked?.length)
    }

    /// Whether a window has begun that has no outcome yet.
    pub(super) fn has_window(&self, switch: &WindowSwitch) -> bool {
        switch.open_since().is_some() || switch.last().start_ns > self.finished_ns
    }

    /// That of the last window, once its steps are in, or at once if the next has opened.
    pub(super) fn outcome(&mut self, now_ns: u64, switch: &WindowSwitch) -> Option<Outcome> {
        let closed = switch.last();
        let is_due =
            closed.end_ns.saturating_add(2 * LATE_NS) <= now_ns || switch.open_since().is_some();
        (closed.start_ns > self.finished_ns && is_due).then_some(())?;
        self.finished_ns = closed.start_ns;
        let (steps, mut kernels) =
            (std::mem::take(&mut self.steps_in_window), std::mem::take(&mut self.kernels));
        let profiles = profiles(&steps, &mut kernels, |kind| self.pace.typical_ns(kind));
        let need = self.asked.take();
        let mut outcome =
            Outcome { closed, need, slow_kernel: None, was_in_vain: profiles.is_empty() };
        if let Some(since) = self.pace.slow_since.filter(|_| !profiles.is_empty()) {
            outcome.slow_kernel = self.slow_kernel(&profiles, since);
            outcome.was_in_vain = outcome.slow_kernel.is_none();
            self.pace.start_again();
        } else {
            let room = MAX_BASELINES.saturating_sub(self.baselines.len());
            self.baselines.extend(profiles.into_iter().take(room));
        }
        Some(outcome)
    }

    /// Of the kernels that each kind of step names, the one that cost the window most.
    fn slow_kernel(&self, profiles: &FxHashMap<Kind, Profile>, since: u64) -> Option<SlowKernel> {
        let named = profiles.iter().filter_map(|((name, size), profile)| {
            let baselines = self.baselines.iter().filter(|(kind, _)| kind.0 == *name);
            let (_, nearest) =
                baselines.min_by_key(|(kind, _)| (kind.1.distance(*size), kind.1))?;
            let slow = profile.slow_kernel(name, nearest, since)?;
            Some((profile.steps * slow.extra_ns(), slow))
        });
        named.max_by_key(|(ns, _)| *ns).map(|(_, slow)| slow)
    }
}
