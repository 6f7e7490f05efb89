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
        let deep = std::thread::Builder::new().stack_size(512 << 20).spawn(|| {
            recurse(100_000);
            drop(task!(OPS, "after"));
        });
        deep.unwrap().join().unwrap();
        let totals = session.shutdown();
        assert_eq!(totals.dropped_by_cause().collect::<Vec<_>>(), [("too_deep", 99_800)]);
    });
    let outcome = program.run_alone();
    let trace = outcome
        .said_once("201 of 100001 spans exported; 99800 lost: they were nested too deep")
        .trace();
    assert_eq!((trace.named("level").count(), trace.one("after").parent), (200, 0));
}

#[test]
fn long_text_is_cut_between_characters_and_counted() {
    let program = in_session(|| {
        let long = "€".repeat(10_000_000 / 3);
        for _ in 0..2 {
            drop(task!(OPS, long, text = long));
        }
        drop(task!(OPS, "fits", text = "x".repeat(4096)));
    });
    let cut = "€".repeat(4096 / 3);
    for outcome in program.run_both() {
        let trace = outcome.said_once("names or values cut to their limit: 4").trace();
        assert_eq!(trace.named(&cut).filter(|span| span.attributes["text"] == cut).count(), 2);
    }
}

#[test]
fn spans_past_the_limit_of_open_ones_end_at_once_and_are_counted() {
    let program = Program::new(|| {
        let open: Vec<_> = (0..200_003).map(|_| span!(OPS, "open")).collect();
        flush_launcher();
        drop(open);
        flush_launcher();
    });
    let launched = &mut program.launcher(&[], &["--no-report", "-o", "t.otlp"]);
    let summary =
        "200003 of 200003 spans exported; spans ended early because too many were open: 3";
    program.finish(launched, "t.otlp").succeeded().said_once(summary);
}

#[test]
fn itt_names_past_the_limit_share_a_placeholder_and_are_counted() {
    let program = Program::new(|| {
        let domain = ittapi::Domain::new("rust::op");
        (0..4_200).for_each(|n| drop(ittapi::Task::begin(&domain, &*format!("{n:04000}"))));
    });
    let outcome =
        program.finish(&mut program.launcher(&[], &["--no-report", "-o", "t.otlp"]), "t.otlp");
    let trace = outcome.trace();
    let unnamed = trace.named("(too many ITT names)").count();
    assert!(trace.spans.len() == 4_200 && (1..200).contains(&unnamed), "{unnamed}");
    outcome.said_once(&format!("past the limit of distinct ones: {unnamed}"));
}

#[test]
fn hand_offs_past_the_limit_are_counted() {
    let program =
        in_session(|| (0..4_100).for_each(|_| drop(kernspan::handoff!(PHASES, "submit"))));
    program.run_alone().succeeded().said_once("because too many were waiting: 4");
}

#[test]
fn any_number_of_distinct_names_takes_bounded_memory() {
    let names = crate::harm::scaled(100_000, 10_000_000);
    let program = Program::new(|| {
        for batch in 0..names / 100_000 {
            let _request = task!(PHASES, "request");
            (0..100_000).for_each(|n| drop(task!(OPS, format!("name {batch} {n}"))));
            flush_launcher();
        }
        let launcher = std::os::unix::process::parent_id();
        let peaks = [std::process::id(), launcher].map(|pid| crate::harm::mib(pid, "VmHWM"));
        println!("peaks={peaks:?}");
        assert!(peaks[0] < 64 && peaks[1] < 512, "{peaks:?}");
        let totals = flush_launcher();
        assert_eq!((totals.recorded, totals.dropped), (names + names / 100_000, 0));
    });
    let program = program.env("KERNSPAN_OUTPUT_MIB", "64").env("KERNSPAN_SHUTDOWN_TIMEOUT", "5m");
    let launched = &mut program.launcher(&[], &["-o", "t.otlp", "-o", "t.pftrace", "-o", "t.html"]);
    let outcome = program.finish(launched, "t.otlp");
    println!("peak MiB of the program and the launcher: {}", outcome.succeeded().printed("peaks"));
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
