//! How long a process's steps typically take on the device, and whether they have become slow.

use std::collections::VecDeque;

use kernspan_model::intervals::Interval;
use kernspan_model::{BoundedMap, Text};

use super::news::SizeClass;

/// The size of a generation of kinds.
const KINDS: usize = 448;
/// So many of the latest steps of a kind say what is typical, once it has had the second number.
const SAMPLES: [usize; 2] = [64, 12];
/// A step is slow if it takes so many times the median, and longer than nine in ten.
const SLOW: f64 = 1.2;
/// A slowdown shows in so many of the latest steps: enough of them are slow, and cost enough together.
const LATEST: usize = 24;
const LEAST_SLOW: usize = 8;
const LEAST_EXTRA: f64 = 0.15;

/// Steps of one name and size class.
pub(super) type Kind = (Text, SizeClass);

#[derive(Clone, Copy)]
struct Judged {
    launch_ns: u64,
    typical_ns: u64,
    /// Zero unless it is slow.
    extra_ns: u64,
    /// How long the device went on after the launch.
    lag_ns: u64,
}

pub(super) struct Pace {
    lengths: BoundedMap<Kind, VecDeque<u64>>,
    latest: VecDeque<Judged>,
    /// When the slowdown began that is going on, if one is.
    pub slow_since: Option<u64>,
}

impl Default for Pace {
    fn default() -> Self {
        Self { lengths: BoundedMap::new(KINDS), latest: VecDeque::new(), slow_since: None }
    }
}

/// The median, and the length beyond which a step is slow.
fn expectation(lengths: &VecDeque<u64>) -> Option<[u64; 2]> {
    let mut sorted = [0; SAMPLES[0]];
    let sorted = sorted.get_mut(..lengths.len()).filter(|it| it.len() >= SAMPLES[1])?;
    sorted.iter_mut().zip(lengths).for_each(|(place, ns)| *place = *ns);
    sorted.sort_unstable();
    let (median, p90) = (sorted[sorted.len() / 2], sorted[sorted.len() * 9 / 10]);
    Some([median, p90.max((median as f64 * SLOW) as u64)])
}

impl Pace {
    pub fn typical_ns(&self, kind: &Kind) -> Option<u64> {
        Some(expectation(self.lengths.get(kind)?)?[0])
    }

    /// Whether enough steps have come to tell a slowdown.
    pub fn is_known(&self) -> bool {
        self.latest.len() == LATEST
    }

    /// Whether the slow steps ended with their launches. The host may then have set their pace, or have
    /// waited for the device inside them.
    pub fn is_doubtful(&self) -> bool {
        let extra_ns: u64 = self.latest.iter().map(|it| it.extra_ns).sum();
        2 * self.latest.iter().map(|it| it.extra_ns.min(it.lag_ns)).sum::<u64>() < extra_ns
    }

    /// Takes a step that no window has slowed.
    pub fn add(&mut self, kind: Kind, host: Interval, device: Interval) {
        let (launch_ns, ns, lag_ns) =
            (host.0, device.1 - device.0, device.1.saturating_sub(host.1));
        let lengths = self.lengths.touch(kind, VecDeque::new);
        let judged = expectation(lengths).map(|[typical_ns, limit_ns]| {
            let extra_ns = if ns > limit_ns { ns - typical_ns } else { 0 };
            Judged { launch_ns, typical_ns, extra_ns, lag_ns }
        });
        // A lone slow step is part of the spread. A run of them must not become typical before a window.
        let follows_slow = self.latest.iter().take(3).any(|it| it.extra_ns > 0);
        if judged.is_none_or(|it| self.slow_since.is_none() && (it.extra_ns == 0 || !follows_slow))
        {
            lengths.truncate(SAMPLES[0] - 1);
            lengths.push_front(ns);
        }
        let Some(judged) = judged else { return };
        self.latest.truncate(LATEST - 1);
        self.latest.push_front(judged);

        let slow = || self.latest.iter().filter(|it| it.extra_ns > 0);
        let typical_ns: u64 = self.latest.iter().map(|it| it.typical_ns).sum();
        // One long stall is no slowdown, so the longest is left out.
        let longest_ns = slow().map(|it| it.extra_ns).max().unwrap_or(0);
        let extra_ns = slow().map(|it| it.extra_ns).sum::<u64>() - longest_ns;
        if slow().count() >= LEAST_SLOW && extra_ns as f64 >= LEAST_EXTRA * typical_ns as f64 {
            self.slow_since = self.slow_since.or(slow().next_back().map(|it| it.launch_ns));
        } else if slow().count() < LEAST_SLOW / 4 {
            self.slow_since = None;
        }
    }

    /// Takes the present pace as typical, once a window has looked at it.
    pub fn start_again(&mut self) {
        *self = Self::default();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slow_since(lengths: impl IntoIterator<Item = u64>) -> Option<u64> {
        let mut pace = Pace::default();
        for (index, ns) in (0..).zip([1_000; 100].into_iter().chain(lengths)) {
            pace.add(Kind::default(), (index, index), (index, index + ns + index % 7));
        }
        pace.slow_since
    }

    #[test]
    fn a_slowdown_lasts_until_steps_are_fast_again() {
        assert_eq!(slow_since([1_300; 5_000]), Some(100));
        assert_eq!(slow_since([[1_500; 50], [1_000; 50]].concat()), None);
    }

    #[test]
    fn steps_that_end_with_their_launches_may_be_the_hosts_fault() {
        for (launching_ns, is_doubtful) in [(1_990, true), (900, false)] {
            let mut pace = Pace::default();
            (0..100).for_each(|_| pace.add(Kind::default(), (0, 900), (0, 1_000)));
            (0..20).for_each(|_| pace.add(Kind::default(), (0, launching_ns), (0, 2_000)));
            assert_eq!((pace.slow_since, pace.is_doubtful()), (Some(0), is_doubtful));
        }
    }

    #[test]
    fn stalls_and_a_slow_drift_are_no_slowdown() {
        assert_eq!(slow_since((0..500).map(|it| if it % 10 == 0 { 90_000 } else { 1_000 })), None);
        assert_eq!(slow_since(1_000..4_000), None);
    }
}
