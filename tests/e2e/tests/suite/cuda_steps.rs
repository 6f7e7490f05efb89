//! `--gpu steps` on a stand-in driver, whose streams are busy for as long as a test says.

use std::time::Duration;

use kernspan::{TimedTask, task};
use kernspan_probe::clock::monotonic_ns;
use kernspan_tests::{Program, built, clean_command};
use serde_json::{Value, json};

use crate::c_programs::function;
use crate::cuda::{call, start_cuda, with_cuda};
use crate::{OPS, PHASES, in_session};

pub const MS: u64 = 1_000_000;
const DRIVER: &std::ffi::CStr = c"libcuda.so.1";

pub fn timed(name: &str, stream: usize) -> TimedTask {
    // SAFETY: the stand-in's streams are numbers.
    unsafe { task!(OPS, name).on_cuda_stream(stream as _) }
}

/// Gives a stream work, and returns when that will end.
fn occupy(stream: usize, ns: u64) -> u64 {
    // SAFETY: the function has this type.
    unsafe { function::<extern "C" fn(usize, u64) -> u64>(DRIVER, c"occupy")(stream, ns) }
}

fn set_capturing(stream: usize, is_on: bool) {
    // SAFETY: the function has this type.
    unsafe { function::<extern "C" fn(usize, i32)>(DRIVER, c"set_capturing")(stream, is_on.into()) }
}

pub fn wait_until(ns: u64) {
    std::thread::sleep(Duration::from_nanos(ns.saturating_sub(monotonic_ns())));
}

/// What `explain --json` says.
pub fn explanation(program: &Program, file: &str, trace: Option<u128>) -> Value {
    let mut command = clean_command(built("kernspan"));
    command.args(["explain", "--json", file]).args(trace.map(|id| format!("{id:032x}")));
    let output = command.current_dir(program.folder()).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

fn in_mode(program: Program, mode: &str) -> Program {
    with_cuda(program).env("KERNSPAN_GPU", mode)
}

#[test]
fn a_timed_marker_gets_its_time_on_the_device_and_cupti_is_never_loaded() {
    let program = in_session(|| {
        start_cuda();
        let _request = task!(PHASES, "request");
        occupy(1, 400 * MS);
        let end = {
            let _step = timed("forward", 1);
            let _inner = timed("same stream", 1);
            occupy(1, 20 * MS)
        };
        wait_until(end);
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcupti"));
    });
    for outcome in in_mode(program, "steps").run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "request(forward(same stream, forward on GPU))");
        let (marker, step) = (trace.one("forward"), trace.one("forward on GPU"));
        let mut attributes = step.attributes.clone();
        let mut take =
            |key| attributes.as_object_mut().unwrap().remove(key).unwrap().as_u64().unwrap();
        let (delay_ns, launching_ns) = (take("gpu.queue_delay_ns"), take("gpu.launch_duration_ns"));
        let expected = json!({
            "gpu.op": "step", "gpu.api": "cuda", "gpu.device.index": 0, "gpu.context.id": 1, "gpu.stream.id": 11,
            "gpu.device.name": "Recorded GPU", "gpu.device.uuid": "GPU-abababab-abab-abab-abab-abababababab",
        });
        assert_eq!(attributes, expected);
        assert!((step.end - step.start).abs_diff(20 * MS) < 1_000);
        assert!((marker.start..marker.end).contains(&(step.start - delay_ns)));
        assert!(launching_ns <= marker.end - marker.start);
        // It ran after the 400 ms that the request began with.
        assert!((399 * MS..500 * MS).contains(&(step.start - trace.one("request").start)));
    }
}

#[test]
fn no_event_goes_into_a_capture_and_events_are_used_again() {
    let program = in_session(|| {
        start_cuda();
        set_capturing(1, true);
        drop(timed("captured", 1));
        set_capturing(1, false);
        let step = timed("capturing", 1);
        set_capturing(1, true);
        drop(step);
        for _ in 0..300 {
            drop(timed("step", 2));
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!((call(DRIVER, c"count_events") as u32) < 400);
    });
    let trace = in_mode(program, "auto").run_alone().trace();
    assert!(trace.in_scope("kernspan.gpu").all(|step| step.name == "step on GPU"));
    assert_eq!(trace.in_scope("kernspan.gpu").count(), 300);
}

#[test]
fn nothing_is_timed_in_other_modes_or_without_a_context() {
    let program = with_cuda(in_session(|| {
        drop(timed("before CUDA", 0));
        start_cuda();
        drop(timed("step", 0));
        assert_eq!(call(DRIVER, c"count_events") as u32, 0);
        println!(
            "\ncupti={}",
            std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcupti")
        );
    }));
    for (mode, has_cupti) in [("kernels", "true"), (" Off", "false"), ("steps", "false")] {
        let program = program.clone().env("KERNSPAN_GPU", mode);
        for outcome in
            if mode == "steps" { program.env("NO_CONTEXT", "1") } else { program }.run_both()
        {
            assert_eq!(outcome.trace().shape(), "before CUDA, step");
            assert_eq!(outcome.printed("cupti"), has_cupti);
        }
    }
}

#[test]
fn the_mode_comes_from_a_flag_or_from_code_and_a_wrong_one_is_refused() {
    let program = with_cuda(Program::new(|| {
        let from_code = std::env::var("MODE").ok();
        let _session =
            from_code.map(|it| kernspan::builder().setting("KERNSPAN_GPU", it).init().unwrap());
        start_cuda();
        drop(timed("step", 0));
    }));
    let flagged = &mut program.launcher(&[], &["--gpu", "steps", "-o", "t.otlp"]);
    assert_eq!(program.finish(flagged, "t.otlp").trace().shape(), "step(step on GPU)");
    assert_eq!(
        program.clone().env("MODE", "auto").run_alone().trace().shape(),
        "step(step on GPU)"
    );
    for wrong in [
        program.clone().env("MODE", "step").run_alone(),
        program.env("KERNSPAN_GPU", "step").run_launched(),
    ] {
        assert!(!wrong.status.success());
        wrong.said_once("KERNSPAN_GPU must be kernels, steps, auto or off");
    }
}

#[test]
fn a_mode_from_code_holds_for_one_session() {
    let program = Program::new(|| {
        let off = kernspan::builder().setting("KERNSPAN_GPU", "off").init().unwrap();
        start_cuda();
        off.shutdown();
        let _session = kernspan::init().unwrap();
        drop(timed("step", 0));
    });
    assert_eq!(in_mode(program, "steps").run_alone().trace().shape(), "step(step on GPU)");
}

#[test]
fn steps_that_a_reset_or_the_exit_cuts_off_are_counted() {
    let program = Program::new(|| {
        start_cuda();
        for (stream, name) in [(1, "reset"), (2, "unfinished")] {
            let _step = timed(name, stream);
            occupy(stream, 60_000 * MS);
            (stream == 1).then(|| call(DRIVER, c"reset_device"));
        }
        crate::processes::forked(|| drop(timed("forked", 3)));
        drop(timed("finished", 3));
    });
    let outcome = in_mode(program, "steps").run_launched();
    assert_eq!(outcome.trace().shape(), "reset, unfinished, forked, finished(finished on GPU)");
    assert!(outcome.stderr.lines().last().unwrap().contains("2 "), "{}", outcome.stderr);
}

#[test]
fn explain_tells_the_host_from_the_device_from_the_queue() {
    const EXTRA: u64 = 300 * MS;
    let program = in_session(|| {
        start_cuda();
        for fault in [""; 30].into_iter().chain(["host", "device", "queue"]) {
            let extra = |kind| if fault == kind { EXTRA } else { 0 };
            if fault == "queue" {
                let _other = (task!(PHASES, "indexing"), timed("embed", 1));
                occupy(1, EXTRA);
            }
            let request = task!(PHASES, "request");
            let step = timed("forward", 1);
            occupy(1, MS);
            std::thread::sleep(Duration::from_nanos(extra("host")));
            let end = occupy(1, 10 * MS + extra("device"));
            drop(step);
            wait_until(end);
            drop(request);
        }
    });
    let program = in_mode(program, "steps");
    let trace = program.run_alone().trace();
    let slow = trace
        .named("request")
        .skip(30)
        .map(|it| explanation(&program, "alone.otlp", Some(it.trace_id)));
    let causes =
        Vec::from_iter(slow.map(|it| json!([it["causes"][0]["kind"], it["causes"][0]["name"]])));
    assert_eq!(
        json!(causes),
        json!([
            ["host", "forward"],
            ["kernel", "forward on GPU"],
            ["queue", "embed on GPU of indexing"]
        ])
    );
}
