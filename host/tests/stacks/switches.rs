use std::thread::sleep;
use std::time::Duration;

use kernspan_host::{State, Switches, perf};
use kernspan_probe::clock::monotonic_ns;
use kernspan_probe::os::thread_id;

use crate::support::{ERRNO, KILL, without_perf};

#[test]
fn a_sleep_is_timed_and_an_overflow_is_reported() {
    perf::check().unwrap();
    let (mut switches, mut seen) = (Switches::open(thread_id()).unwrap(), Vec::new());
    let before = monotonic_ns();
    sleep(Duration::from_millis(50));
    assert!(switches.read(&mut seen));
    let index = seen.iter().rposition(|it| it.to == State::Asleep).unwrap();
    let (out, back) = (seen[index], seen[index + 1]);
    assert_eq!(back.to, State::Running);
    assert!(before <= out.ns && out.ns + 25_000_000 < back.ns && back.ns <= monotonic_ns());

    (0..800).for_each(|_| sleep(Duration::from_micros(100)));
    assert!(!switches.read(&mut seen));
    sleep(Duration::from_millis(1));
    switches.read(&mut seen);
    sleep(Duration::from_millis(1));
    assert!(switches.read(&mut seen));
    assert!(seen.is_sorted_by_key(|it| it.ns));
}

#[test]
fn perf_is_never_tried_under_a_filter() {
    for action in [ERRNO, KILL] {
        without_perf(action, || {
            assert!(perf::check().unwrap_err().contains("seccomp"));
            assert!(Switches::open(thread_id()).is_none());
        });
    }
}
