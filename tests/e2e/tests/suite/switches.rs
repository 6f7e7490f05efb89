//! Pauses, domain patterns, counters and threads' names, from the SDK.

use kernspan::{SpanContext, counter, event, span, task};
use kernspan_tests::Program;
use tracing_subscriber::prelude::*;

use crate::c_programs::{compile_library, function, program};
use crate::itt_api::samples;
use crate::{OPS, PHASES, REMOTE_SPAN, TRACEPARENT, in_session};

fn unreachable() -> u32 {
    panic!("a field of a marker that is off was evaluated")
}

#[test]
fn a_pause_hides_what_begins_in_it() {
    let program = in_session(|| {
        let _request = task!(PHASES, "request");
        let before = span!(OPS, "before");
        kernspan::pause();
        kernspan::pause();
        drop(before);
        let _during = task!(OPS, "during", field = unreachable());
        counter!(OPS, "counter", unreachable());
        event!(OPS, "event");
        crate::processes::forked(|| drop(task!(OPS, "in a fork")));
        kernspan::resume();
        drop(task!(OPS, "after"));
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "request(before, after)");
        assert_eq!(trace.one("request").events, []);
    }
}

#[test]
fn a_pause_and_a_threads_name_from_before_init_hold() {
    let program = Program::new(|| {
        kernspan::pause();
        kernspan::name_thread("early");
        let _session = kernspan::init().unwrap();
        drop(task!(OPS, "warm-up"));
        kernspan::resume();
        let _request = task!(PHASES, "request");
        drop(task!(OPS, "inner"));
        kernspan::name_thread("late");
        drop(span!(OPS, "moving"));
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "request(inner, moving)");
        assert_eq!(trace.one("request").attributes["thread.name"], "early");
        assert_eq!(trace.one("moving").attributes["thread.name"], "late");
    }
}

#[test]
fn markers_of_a_domain_that_is_off_pass_their_parents_on() {
    let program = in_session(|| {
        tracing_subscriber::registry().with(kernspan::layer()).init();
        let remote: SpanContext = TRACEPARENT.parse().unwrap();
        let _hidden = task!(parent: remote, OPS, "hidden", field = unreachable());
        let _request = task!(PHASES, "request");
        let (scoped, moving) = (task!(OPS, "hidden"), span!(OPS, "hidden"));
        drop(task!(parent: scoped, PHASES, "named parent"));
        let work = move || {
            let _entered = moving.enter();
            let _hidden = tracing::info_span!(target: "noisy::part", "hidden").entered();
            drop(task!(PHASES, "elsewhere"));
        };
        std::thread::spawn(work).join().unwrap();
    });
    for outcome in program.env("KERNSPAN_DOMAINS", "-test::op, -noisy").run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "^request(named parent, elsewhere)");
        assert_eq!(trace.one("request").parent, REMOTE_SPAN);
    }
}

#[test]
fn bad_patterns_are_named_and_hide_nothing() {
    let outcome = in_session(|| drop(task!(OPS, "op"))).env("KERNSPAN_DOMAINS", "a,-").run_alone();
    assert_eq!(outcome.said_once("KERNSPAN_DOMAINS must be").trace().shape(), "op");
}

#[test]
fn new_patterns_take_hold_at_once_and_wake_a_disabled_itt_domain() {
    let program = in_session(|| {
        let begin = |domain, name| drop(ittapi::Task::begin(domain, name));
        let on = ittapi::Domain::new("on");
        begin(&on, "itt");
        let off = ittapi::Domain::new("off");
        begin(&off, "hidden");
        let _request = task!(PHASES, "request");
        drop(task!(OPS, "op"));
        kernspan_probe::process::control().set_domains("-test::op");
        drop(task!(OPS, "hidden"));
        begin(&on, "itt");
        begin(&off, "woken");
    });
    for outcome in program.env("KERNSPAN_DOMAINS", "-off").run_both() {
        assert_eq!(outcome.trace().shape(), "itt, request(op, itt, woken)");
    }
}

#[test]
fn a_counters_samples_arrive_from_all_threads() {
    let program = in_session(|| {
        counter!(PHASES, "queue", 3usize);
        std::thread::spawn(|| counter!(PHASES, "queue", -1)).join().unwrap();
        counter!(PHASES, "load", 0.5);
        counter!(PHASES, "bytes", u64::MAX);
    });
    for outcome in program.env("OTEL_TRACES_SAMPLER", "always_off").run_both() {
        let trace = outcome.trace();
        assert_eq!(samples(&trace, "queue"), [3, -1]);
        assert_eq!(samples(&trace, "load"), [0.5]);
        assert_eq!(samples(&trace, "bytes"), [u64::MAX as f64]);
    }
}

#[test]
fn kernels_that_are_launched_in_a_pause_are_left_out() {
    let program = in_session(|| {
        let mut stream = kernspan_gpu_client::Gpu::open(0).unwrap().stream().unwrap();
        let _request = task!(PHASES, "request");
        stream.launch("before", [1, 1, 1], &[]).unwrap();
        kernspan::pause();
        stream.launch("paused", [1, 1, 1], &[]).unwrap();
        kernspan::resume();
        stream.launch("after", [1, 1, 1], &[]).unwrap();
        stream.synchronize().unwrap();
    });
    for outcome in program.on_soft_gpu().run_both() {
        assert_eq!(outcome.trace().without_calls().shape(), "request(before, after)");
    }
}

#[test]
fn an_nvtx_domain_that_is_off_pops_no_other_range() {
    let traced = in_session(|| {
        type Ranges = extern "C" fn(extern "C" fn());
        // SAFETY: the library's functions take one callback.
        unsafe { function::<Ranges>(c"./library.so", c"ranges")(crate::itt_in::marker) }
    });
    compile_library(&[program("nvtx_library.c")], &traced.folder().join("library.so"));
    for outcome in traced.env("KERNSPAN_DOMAINS", "-nvtx").run_both() {
        assert_eq!(outcome.trace().shape(), "registered(marker)");
        assert!(!outcome.stderr.contains("nothing to end"), "{}", outcome.stderr);
    }
}

#[test]
fn the_launchers_flag_replaces_the_variable_and_is_checked() {
    let program = Program::new(|| drop((task!(PHASES, "request"), task!(OPS, "op"))));
    let program = program.env("KERNSPAN_DOMAINS", "-test::phases");
    let launcher = kernspan_tests::built("kernspan");
    let run = |patterns| {
        let words =
            [launcher.to_str().unwrap(), "run", "-o", "t.otlp", "--domains", patterns, "--"];
        program.command(&words.map(AsRef::as_ref)).output().unwrap()
    };
    assert!(run("-*::op").status.success());
    let refused = run("a,-");
    assert_eq!(refused.status.code(), Some(125));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("--domains must be"));
    assert_eq!(kernspan_tests::Trace::read(&program.folder().join("t.otlp")).shape(), "request");
}
