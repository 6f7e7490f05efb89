//! The reasons for a device's idle time.

use std::sync::Arc;

use kernspan_analysis::{Profiler, Window};
use kernspan_model::Resource;

use crate::simulator::{CALL, Simulator, text};
use crate::stalls::{GC, stall_for};

#[test]
fn all_idle_time_has_its_reason_however_small_the_window() {
    const REQUESTS: u64 = 2000;
    let mut it = Simulator::default();
    for number in 0..REQUESTS {
        it.now += if number > 0 { 3000 } else { 0 };
        it.root("request", |it| {
            it.now += 700;
            it.kernel("short", 10);
            it.now += 10;
            stall_for(it, GC, 500);
            it.kernel("long", 200);
            it.synchronize();
            it.now += 100;
            it.kernel("last", 50);
            it.now += 50;
        });
    }
    // Where a window is settled in mid-gap, the rest of that gap forgets the wait before it.
    for (window, error) in [(Window::FILE, 0.0), (Window(64), 0.01)] {
        let mut profiler = Profiler::new(window);
        it.spans.chunks(16).for_each(|spans| profiler.add(&Default::default(), spans));
        let report = profiler.report(false);
        let idle = report.devices[0].idle.unwrap();
        let parts = [idle.launching_ns, idle.stall_ns, idle.sync_ns, idle.starting_ns];
        let expected = [700, 500, 100 + CALL, 3 * CALL].map(|us| 1000 * us * REQUESTS);
        let is_near =
            |(ns, expected): (&u64, u64)| ns.abs_diff(expected) as f64 <= error * expected as f64;
        assert!(parts.iter().zip(expected).all(is_near), "{idle:?}");
        assert_eq!(idle.no_work_ns, 3_000_000 * (REQUESTS - 1));
        let all = parts.iter().sum::<u64>() + idle.no_work_ns;
        assert_eq!(all, report.wall_ns - report.devices[0].busy_ns);
    }
}

#[test]
fn a_long_marker_and_a_second_hosts_file_may_come_after_their_time_was_settled() {
    let mut it = Simulator::default();
    it.root("main", |it| {
        for _ in 0..2000 {
            it.kernel("short", 10);
            it.now += 110;
        }
    });
    let mut profiler = Profiler::new(Window(64));
    for host in ["first", "second"] {
        let attributes = vec![("host.name".into(), text(host))];
        let resource = Arc::new(Resource { attributes });
        it.spans.chunks(16).for_each(|spans| profiler.add(&resource, spans));
    }
    let mut whole = Profiler::new(Window::FILE);
    whole.add(&Arc::default(), &it.spans);
    let idle = whole.report(false).devices[0].idle.unwrap();
    assert_eq!((idle.launching_ns, idle.no_work_ns), (2000 * 100_000, 0));
    let report = profiler.report(false);
    assert_eq!(Vec::from_iter(report.devices.iter().map(|it| it.idle)), [Some(idle); 2]);
}
