//! Turns a thread's samples into windows of time, each with how long the thread did what.

use std::collections::VecDeque;

use kernspan_model::intervals::Interval;

use crate::sample::Sample;
use crate::switches::State;

/// A time off the core that is so long gets a window of its own, where switches are recorded.
const APART_NS: u64 = 1_000_000;
/// With fewer new pages, the kernel's time went to something else.
const LEAST_PAGES: u64 = 64;
/// The most that a page is taken to cost, as it can in a virtual machine.
const PAGE_NS: u64 = 10_000;
const PAGES_OF_HUGE_PAGE: u64 = 512;
/// It bounds the memory for a thread that switches without a pause.
const MAX_WINDOWS: usize = 4096;

/// A time, and how much of it a thread did not run its own code. The order within it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Window {
    /// Its start and its end.
    pub time: Interval,
    /// Asleep.
    pub sleep_ns: u64,
    /// Runnable with no core.
    pub wait_ns: u64,
    /// On a core, for page faults.
    pub fault_ns: u64,
    /// How often the thread got a core.
    pub wakes: u64,
    /// Whether it comes from switch records, and not from counters.
    pub is_exact: bool,
    /// Whether the thread was runnable at both ends and never ran, so that a wait will be added.
    is_stuck: bool,
}

impl Window {
    /// Its length.
    pub fn ns(&self) -> u64 {
        self.time.1 - self.time.0
    }

    /// On a core.
    pub fn cpu_ns(&self) -> u64 {
        self.ns() - self.sleep_ns - self.wait_ns
    }
}

/// The recent windows of one thread.
#[derive(Default)]
pub struct Schedule {
    /// In order.
    pub windows: VecDeque<Window>,
    last: Option<Sample>,
    first_seen_ns: Option<u64>,
    /// Waiting that the switches have shown, and that the kernel has yet to add to its counter.
    advance_ns: u64,
}

impl Schedule {
    /// Up to when the windows reach.
    pub fn until(&self) -> u64 {
        self.last.as_ref().map_or(0, |last| last.ns)
    }

    /// Says when the thread was first seen. If it has been busy for less than the time from then to its
    /// first sample, it is new, and all that its counters have is taken to lie in that time.
    pub fn known_since(&mut self, ns: u64) {
        self.first_seen_ns.get_or_insert(ns);
    }

    /// Adds the windows since the last sample.
    pub fn add(&mut self, sample: Sample) {
        // Counters that go back are those of a new thread with the same id.
        let is_earlier = |last: &Sample| {
            last.ns < sample.ns && last.cpu_ns <= sample.cpu_ns && last.wait_ns <= sample.wait_ns
        };
        let is_new =
            |ns: &u64| ns.saturating_add(sample.cpu_ns).saturating_add(sample.wait_ns) <= sample.ns;
        let birth = self.first_seen_ns.filter(is_new).map(|ns| Sample {
            ns,
            resident_pages: sample.resident_pages,
            ..Sample::default()
        });
        if let Some(last) = self.last.take().or(birth).filter(is_earlier) {
            let first = self.windows.len();
            let wait_ns = sample.wait_ns - last.wait_ns;
            match sample.switches.is_empty() {
                true => self.add_counted(&last, &sample, wait_ns),
                false => self.add_switches(&last, &sample, wait_ns),
            }
            let share = share_of_faults(&last, &sample);
            for window in self.windows.range_mut(first..) {
                window.fault_ns = (window.cpu_ns() as f64 * share) as u64;
            }
            self.windows.drain(..self.windows.len().saturating_sub(MAX_WINDOWS));
        }
        self.last = Some(Sample { sleep: None, switches: Vec::new(), ..sample });
    }

    fn add_counted(&mut self, last: &Sample, sample: &Sample, wait_ns: u64) {
        let (length, cpu_ns) = (sample.ns - last.ns, sample.cpu_ns - last.cpu_ns);
        let mut wait_ns = self.redeem(wait_ns);
        for window in self.windows.iter_mut().rev().take_while(|it| it.is_stuck) {
            let moved = window.sleep_ns.min(wait_ns);
            (window.sleep_ns, window.wait_ns) = (window.sleep_ns - moved, window.wait_ns + moved);
            wait_ns -= moved;
            if wait_ns == 0 {
                break;
            }
        }
        let off_ns = length.saturating_sub(cpu_ns);
        // What does not fit was added late, and has so far passed for sleep.
        self.correct_sleep(cpu_ns.saturating_sub(length), false);
        self.correct_sleep(wait_ns.saturating_sub(off_ns), true);
        self.windows.push_back(Window {
            time: (last.ns, sample.ns),
            sleep_ns: off_ns.saturating_sub(wait_ns),
            wait_ns: wait_ns.min(off_ns),
            wakes: sample.wakes.saturating_sub(last.wakes),
            is_stuck: last.is_runnable && sample.is_runnable && cpu_ns == 0,
            ..Window::default()
        });
    }

    fn add_switches(&mut self, last: &Sample, sample: &Sample, wait_ns: u64) {
        let mut state = match sample.switches[0].to {
            State::Running if last.is_runnable => State::Preempted,
            State::Running => State::Asleep,
            _ => State::Running,
        };
        let mut since = last.ns;
        let mut mixed = Window { time: (since, since), is_exact: true, ..Window::default() };
        for switch in &sample.switches {
            let until = switch.ns.clamp(since, sample.ns);
            self.add_stretch(&mut mixed, state, until);
            (state, since) = (switch.to, until);
        }
        self.close(&mut mixed);
        // A wake-up is no switch, so the rest is the ends of sleeps, after the thread was woken.
        let woken_ns = self.redeem(wait_ns);
        self.correct_sleep(woken_ns, true);
        self.add_stretch(&mut mixed, state, sample.ns);
        self.close(&mut mixed);
        if !sample.is_runnable {
            self.advance_ns = 0;
        }
    }

    /// Extends `mixed` by a time in one state, or follows it with a window for that time.
    fn add_stretch(&mut self, mixed: &mut Window, state: State, until: u64) {
        let ns = until - mixed.time.1;
        let is_apart = state != State::Running && ns >= APART_NS;
        if is_apart {
            self.close(mixed);
        }
        mixed.time.1 = until;
        match state {
            State::Running => mixed.wakes += 1,
            State::Asleep => mixed.sleep_ns += ns,
            State::Preempted => {
                mixed.wait_ns += ns;
                self.advance_ns += ns;
            }
        }
        if is_apart {
            self.close(mixed);
        }
    }

    fn close(&mut self, mixed: &mut Window) {
        self.windows.extend(Some(*mixed).filter(|it| it.ns() > 0));
        *mixed = Window { time: (mixed.time.1, mixed.time.1), is_exact: true, ..Window::default() };
    }

    /// What is left of the counter's growth after the waits that are in windows already.
    fn redeem(&mut self, wait_ns: u64) -> u64 {
        let known = self.advance_ns.min(wait_ns);
        self.advance_ns -= known;
        wait_ns - known
    }

    /// Turns the latest `ns` of sleep into waiting, or else into running.
    fn correct_sleep(&mut self, mut ns: u64, is_wait: bool) {
        for window in self.windows.iter_mut().rev() {
            if ns == 0 {
                break;
            }
            let moved = window.sleep_ns.min(ns);
            window.sleep_ns -= moved;
            window.wait_ns += if is_wait { moved } else { 0 };
            ns -= moved;
        }
    }
}

/// The part of the time on a core that went to page faults: the kernel's, if there were enough of them.
fn share_of_faults(last: &Sample, sample: &Sample) -> f64 {
    let faults = sample.faults.saturating_sub(last.faults);
    let growth = sample.resident_pages.saturating_sub(last.resident_pages);
    let pages = growth.clamp(faults, faults.saturating_mul(PAGES_OF_HUGE_PAGE));
    if pages < LEAST_PAGES {
        return 0.0;
    }
    let [user, system] =
        [0, 1].map(|mode| sample.ticks[mode].saturating_sub(last.ticks[mode]) as f64);
    let in_kernel = if user + system > 0.0 { system / (user + system) } else { 0.5 };
    in_kernel.min(pages as f64 * PAGE_NS as f64 / (sample.cpu_ns - last.cpu_ns).max(1) as f64)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::switches::Switch;

    const MS: u64 = 1_000_000;

    fn sample(ms: u64, [cpu, wait]: [u64; 2], is_runnable: bool) -> Sample {
        Sample {
            ns: ms * MS,
            cpu_ns: cpu * MS,
            wait_ns: wait * MS,
            is_runnable,
            ..Sample::default()
        }
    }

    /// The start, the sleep and the wait of each window, in milliseconds.
    fn windows(samples: impl IntoIterator<Item = Sample>) -> Vec<[u64; 3]> {
        let mut schedule = Schedule::default();
        samples.into_iter().for_each(|sample| schedule.add(sample));
        schedule
            .windows
            .iter()
            .map(|it| [it.time.0, it.sleep_ns, it.wait_ns].map(|ns| ns / MS))
            .collect()
    }

    #[test]
    fn a_wait_that_is_counted_at_its_end_goes_back_to_where_it_was() {
        let samples = [
            sample(0, [0, 0], true),
            sample(20, [15, 0], true),
            sample(40, [15, 0], true),
            sample(60, [25, 35], true),
        ];
        assert_eq!(windows(samples), [[0, 0, 5], [20, 0, 20], [40, 0, 10]]);
    }

    #[test]
    fn a_counter_that_lags_by_a_tick_is_no_sleep() {
        let samples =
            [sample(0, [0, 0], true), sample(20, [16, 0], true), sample(40, [40, 0], true)];
        assert_eq!(windows(samples), [[0, 0, 0], [20, 0, 0]]);
    }

    #[test]
    fn switches_place_each_wait_once_and_the_counter_adds_the_time_after_a_wake_up() {
        let with = |sample: Sample, switches: &[(u64, State)]| Sample {
            switches: switches.iter().map(|&(ms, to)| Switch { ns: ms * MS, to }).collect(),
            ..sample
        };
        let samples = [
            sample(0, [0, 0], true),
            with(sample(20, [12, 0], true), &[(12, State::Preempted)]),
            with(
                sample(40, [17, 16], true),
                &[(25, State::Running), (27, State::Asleep), (37, State::Running)],
            ),
        ];
        let expected = [[0, 0, 0], [12, 0, 8], [20, 0, 5], [25, 0, 0], [27, 7, 3], [37, 0, 0]];
        assert_eq!(windows(samples), expected);
    }

    #[test]
    fn the_kernels_time_is_page_faults_only_if_there_were_enough() {
        let fault_ms = |faults, resident_pages| {
            let mut schedule = Schedule::default();
            schedule.add(sample(0, [0, 0], true));
            schedule.add(Sample {
                faults,
                resident_pages,
                ticks: [1, 3],
                ..sample(40, [40, 0], true)
            });
            schedule.windows[0].fault_ns / MS
        };
        assert_eq!([fault_ms(20_000, 0), fault_ms(40, 20_000), fault_ms(40, 0)], [30, 30, 0]);
    }
}
