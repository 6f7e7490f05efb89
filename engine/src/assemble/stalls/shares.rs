//! Divides a window of a thread's time among the silences in it.
//!
//! A window from counters says how long the thread slept or waited, but not when. Where it holds more than
//! one silence, the shares are estimates.

use std::collections::VecDeque;

use kernspan_host::Window;
use kernspan_model::intervals::{Interval, overlap};

use crate::assemble::silence::Silence;

/// What one silence has of one window.
#[derive(Debug, PartialEq)]
pub(super) struct Share {
    pub time: Interval,
    pub sleep_ns: u64,
    pub wait_ns: u64,
    pub fault_ns: u64,
}

/// `silences` are in order, and `own` is among them.
pub(super) fn share(
    windows: &VecDeque<Window>,
    index: usize,
    silences: &VecDeque<Silence>,
    own: &Silence,
) -> Share {
    let window = windows[index];
    // Sleep goes first to a silence that was asleep just beside the window, and then to the time outside
    // all spans, in which a thread mostly waits for work.
    let rank = |silence: &Silence| {
        let is_asleep = |it: &Window| {
            overlap(it.time, silence.time) == it.ns() && it.sleep_ns > it.ns() / 10 * 9
        };
        let beside = [index.wrapping_sub(1), index + 1].map(|it| windows.get(it));
        match silence.place {
            _ if !window.is_exact && beside.into_iter().flatten().any(is_asleep) => 0,
            None => 1,
            Some(_) => 2,
        }
    };
    let mut lengths = [0; 3];
    let first = silences.partition_point(|it| it.time.1 <= window.time.0);
    for silence in silences.range(first..).take_while(|it| it.time.0 < window.time.1) {
        lengths[rank(silence)] += overlap(silence.time, window.time);
    }
    let mut left = window.sleep_ns;
    let asleep = lengths.map(|length| {
        let ns = left.min(length);
        left -= ns;
        ns
    });
    let part =
        |ns: u64, of: u64, all: u64| ((ns as f64 * of as f64 / all.max(1) as f64) as u64).min(of);

    let (length, rank) = (overlap(own.time, window.time), rank(own));
    let sleep_ns = part(asleep[rank], length, lengths[rank]);
    let awake = lengths.iter().sum::<u64>() - asleep.iter().sum::<u64>();
    let wait_ns = part(window.wait_ns, length - sleep_ns, awake);
    let fault_ns = part(window.fault_ns, length - sleep_ns - wait_ns, window.cpu_ns());
    let time = (own.time.0.max(window.time.0), own.time.1.min(window.time.1));
    Share { time, sleep_ns, wait_ns, fault_ns }
}

#[cfg(test)]
mod tests {
    use kernspan_host::{Sample, Schedule};
    use kernspan_probe::SpanContext;

    use super::*;
    use crate::assemble::silence::Place;

    /// The sleep and the wait of the span's silence, which has times outside all spans around it.
    fn found(time: Interval, samples: &[[u64; 3]]) -> [u64; 2] {
        let mut schedule = Schedule::default();
        for &[ns, cpu_ns, wait_ns] in samples {
            schedule.add(Sample { ns, cpu_ns, wait_ns, ..Sample::default() });
        }
        let place = Some(Place { span: SpanContext::NONE, root: SpanContext::NONE, name: None });
        let silences = [((0, time.0), None), (time, place), ((time.1, u64::MAX), None)];
        let silences = VecDeque::from(silences.map(|(time, place)| Silence {
            time,
            place,
            is_overdue: false,
        }));
        let shares =
            (0..samples.len() - 1).map(|it| share(&schedule.windows, it, &silences, &silences[1]));
        shares.fold([0; 2], |[sleep, wait], it| [sleep + it.sleep_ns, wait + it.wait_ns])
    }

    #[test]
    fn the_wait_for_requests_is_not_a_spans_sleep() {
        assert_eq!(found((100, 150), &[[0, 0, 0], [200, 20, 30]]), [0, 30]);
        assert_eq!(found((100, 150), &[[0, 0, 0], [200, 10, 0]]), [40, 0]);
    }

    #[test]
    fn a_sleep_reaches_into_the_windows_at_its_ends_though_the_thread_is_busy_around_it() {
        assert_eq!(found((10, 50), &[[0, 0, 0], [20, 10, 0], [40, 10, 0], [60, 20, 0]]), [40, 0]);
    }
}
