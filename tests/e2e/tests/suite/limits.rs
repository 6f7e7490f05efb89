//! What happens past each limit.

use kernspan::{span, task};
use kernspan_tests::Program;

use crate::{OPS, PHASES, flush_launcher, in_session, with_launcher_stopped};

#[test]
fn a_full_pool_drops_whole_subtrees_and_counts_them() {
    const REQUESTS: u64 = 30_000;
    let program = Program::new(|| {
        let (outer, waiting) = (task!(PHASES, "outer"), span!(PHASES, "waiting"));
        with_launcher_stopped(|| {
            for _ in 0..REQUESTS {
                let _request = task!(PHASES, "request");
                let step = span!(OPS, "step");
                let _entered = step.enter();
                drop(task!(OPS, "op"));
            }
            // What was begun can still be ended, also by a thread that has no chunk yet.
            std::thread::spawn(|| drop(waiting)).join().unwrap();
            drop(outer);
        });
        flush_launcher();
        drop(task!(PHASES, "recovered"));
        let totals = flush_launcher();
        assert_eq!(totals.recorded, 3 * REQUESTS + 3);
        assert_eq!(totals.dropped_by_cause().collect::<Vec<_>>(), [("pool_full", totals.dropped)]);
        println!("exported={}", totals.exported);
    });
    let outcome = program.env("KERNSPAN_POOL_MIB", "1").run_launched();
    let trace = outcome.said_once("losing spans").trace();
    assert_eq!(trace.spans.len().to_string(), outcome.printed("exported"));
    assert!(trace.spans.len() > 10_000);
    for span in &trace.spans {
        let expected = match span.name.as_str() {
            "op" => Some("step"),
            "step" => Some("request"),
            "request" | "waiting" => Some("outer"),
            _ => None,
        };
        assert_eq!(trace.parent(span).map(|parent| parent.name.as_str()), expected);
        assert!(span.attributes["kernspan.unfinished"].is_null(), "{span:?}");
    }
    trace.one("recovered");
}

#[test]
fn markers_past_the_depth_limit_are_counted() {
    fn recurse(levels: u32) {
        let _level = task!(OPS, "level");
        if levels > 1 {
            recurse(levels - 1);
        }
    }
    let program = Program::new(|| {
        let session = kernspan::init().unwrap();
        recurse(1_000);
        drop(task!(OPS, "after"));
        assert_eq!(session.shutdown().dropped_by_cause().collect::<Vec<_>>(), [("too_deep", 800)]);
    });
    let outcome = program.run_alone();
    let trace = outcome.trace();
    assert_eq!((trace.named("level").count(), trace.one("after").parent), (200, 0));
    assert!(outcome.stderr.contains("800 lost: they were nested too deep"), "{}", outcome.stderr);
}

#[test]
fn long_text_is_cut_between_characters() {
    let program = in_session(|| {
        let long = "€".repeat(1 << 20);
        drop(task!(OPS, long, text = long));
    });
    let cut = "€".repeat(4096 / 3);
    assert_eq!(program.run_alone().trace().one(&cut).attributes["text"], cut);
}

#[test]
fn fields_and_events_past_the_limits_are_counted() {
    let program = in_session(|| {
        let long = "x".repeat(4096);
        drop(task!(OPS, "large", a = long, b = long, c = long, d = long));
        let task = task!(OPS, "many");
        for n in 0..1026 {
            task.record(&format!("key {n}"), n);
            kernspan::event!(OPS, "event");
        }
    });
    let outcome = program.run_alone();
    let trace = outcome.said_once("left out for lack of room: 5").trace();
    let fields = |name| trace.one(name).attributes.as_object().unwrap().len() - 1;
    assert_eq!((fields("large"), fields("many"), trace.one("many").events.len()), (3, 1024, 1024));
}

#[test]
fn a_bad_pool_size_is_named() {
    let program = in_session(|| drop(task!(OPS, "op"))).env("KERNSPAN_POOL_MIB", "lots\x1b[2J");
    let outcome = program.run_alone();
    outcome.said_once(
        r#"KERNSPAN_POOL_MIB must be a whole number from 1 to 4096, not "lots\u{1b}[2J""#,
    );
    assert_eq!(outcome.trace().shape(), "op");
}

#[test]
fn garbage_in_the_segment_does_not_stop_the_launcher() {
    let program = Program::new(|| {
        drop(task!(OPS, "before"));
        flush_launcher();
        crate::processes::forked(|| {
            (0..5_000).for_each(|_| drop(task!(OPS, "doomed", text = "some text")));
            let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
            // The child's own segment is mapped below the one that it inherited.
            let line = maps.lines().find(|line| line.contains("memfd:kernspan ")).unwrap();
            let [start, end] = [0, 1].map(|n| {
                usize::from_str_radix(line.split(['-', ' ']).nth(n).unwrap(), 16).unwrap()
            });
            let mut noise = 0x9e37_79b9_7f4a_7c15_u64;
            for address in (start..end).step_by(8) {
                noise = noise.rotate_left(17).wrapping_mul(5).wrapping_add(1);
                // Small numbers pass more of the reader's checks.
                // SAFETY: the range is mapped and writable, and holds only atomics.
                unsafe { (address as *mut u64).write_volatile(noise & 0x0000_001f_0000_001f) };
            }
        });
        drop(task!(OPS, "after"));
    });
    let outcome = program.env("KERNSPAN_POOL_MIB", "1").run_launched();
    assert!(!outcome.succeeded().stderr.contains("panicked"), "{}", outcome.stderr);
    assert!(outcome.text().contains(r#""name":"after""#));
}
