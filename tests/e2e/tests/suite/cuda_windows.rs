//! Windows, on a stand-in CUPTI that aborts wherever the real one was seen to crash.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use kernspan::task;
use kernspan_cuda_sys::cupti;
use kernspan_tests::{Program, Trace};
use serde_json::json;

use crate::c_programs::{compile_library, function, nvidia, program};
use crate::ctl::ctl_of;
use crate::cuda::{call, start_cuda, with_cuda};
use crate::cuda_recording::CUPTI;
use crate::cuda_steps::{MS, explanation, timed, wait_until};
use crate::{PATIENT, PHASES, in_session, wait_within};

pub fn with_windows(traced: Program, mode: &str) -> Program {
    let traced = with_cuda(traced).env("KERNSPAN_GPU", mode);
    let lib = traced.folder().join("lib");
    let headers = ["cuda-cupti-13.0.85", "cuda-runtime-13.5.76", "cuda-crt-13.5.79"];
    let headers = headers.map(|wheel| format!("-I{}", nvidia(wheel, "include").display()).into());
    let sources = [program("attaching_cupti.c"), lib.join("libcuda.so.1")];
    compile_library(&[&sources[..], &headers].concat(), &lib.join("libcupti.so.13"));
    traced
}

/// As with PyTorch, CUPTI is loaded before CUDA starts.
pub fn start() {
    assert!(is(c"is_detached"));
    start_cuda();
}

fn is(question: &CStr) -> bool {
    call(CUPTI, question) as u32 == 1
}

fn launch(stream: usize, name: &'static CStr, ns: u64) -> u64 {
    type Launch = extern "C" fn(usize, *const std::ffi::c_char, u64) -> u64;
    // SAFETY: the function has this type, and the name lives on.
    unsafe { function::<Launch>(CUPTI, c"launch")(stream, name.as_ptr(), ns) }
}

pub fn request(norm_ns: u64) {
    let _request = task!(PHASES, "request");
    let step = timed("forward", 1);
    launch(1, c"gemm", 4 * MS);
    let end = launch(1, c"norm", norm_ns);
    drop(step);
    wait_until(end);
}

/// Runs `control` while threads repeat each of `loops`.
pub fn beside(loops: &[&(dyn Fn() + Sync)], control: impl FnOnce()) {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for work in loops {
            scope.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    work();
                }
            });
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(control));
        is_over.store(true, Ordering::Relaxed);
        assert!(outcome.is_ok());
    });
}

/// What it said on stderr, if it failed.
pub fn capture(seconds: &str) -> Result<(), String> {
    let output = ctl_of(std::process::id(), &format!("capture {seconds}"));
    output.status.success().then_some(()).ok_or(String::from_utf8(output.stderr).unwrap())
}

/// Its window is left waiting for this thread's next call.
fn start_and_idle_past_a_capture() {
    start();
    capture("0.3").unwrap();
    launch(2, c"free", MS);
    std::thread::sleep(Duration::from_secs(1));
}

fn window_reasons(trace: &Trace) -> Vec<&str> {
    trace
        .in_scope("kernspan.windows")
        .map(|it| it.attributes["kernspan.window.reason"].as_str().unwrap())
        .collect()
}

#[test]
fn captures_attach_and_detach_while_other_threads_launch() {
    let program = in_session(|| {
        start();
        let free = |stream| move || wait_until(launch(stream, c"copy_kernel", MS / 4));
        beside(&[&|| request(MS), &free(2), &free(3)], || {
            for _ in 0..10 {
                capture("0.1").unwrap();
                wait_within(PATIENT, "it has detached", || is(c"is_detached"));
                std::thread::sleep(Duration::from_millis(100));
            }
        });
        assert_eq!(call(CUPTI, c"count_attachments") as u32, 10);
    });
    let program = with_windows(program, "steps");
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(window_reasons(&trace), ["capture"; 10]);
        assert!(trace.named("gemm").all(|it| trace.parent(it).unwrap().name == "forward"));
        let detailed =
            trace.named("forward on GPU").filter(|it| it.attributes["kernspan.in_window"] == true);
        let kernels =
            std::collections::HashSet::<_>::from_iter(trace.named("norm").map(|it| it.trace_id));
        assert!(detailed.map(|step| assert!(kernels.contains(&step.trace_id))).count() > 20);
        let stalls = Vec::from_iter(
            trace.named("profiler").map(|it| &it.attributes["kernspan.stall.reason"]),
        );
        assert!(
            ["attaching CUPTI", "detaching CUPTI"].iter().all(|it| stalls.contains(&&json!(it)))
        );
    }
    assert_eq!(crate::device_calls::report_notes(&program.folder().join("alone.otlp")), json!([]));
}

#[test]
fn a_marker_that_is_not_recorded_still_waits_while_cupti_detaches() {
    let program = in_session(|| {
        start();
        capture("0.3").unwrap();
        request(MS);
        wait_within(PATIENT, "it detaches", || is(c"has_begun_to_detach"));
        kernspan::pause();
        request(MS);
        assert!(is(c"is_detached"));
    });
    for outcome in with_windows(program, "steps").env("SLOW_DETACHING", "1").run_both() {
        assert_eq!(outcome.trace().named("request").count(), 1);
    }
}

#[test]
fn an_idle_launcher_is_waited_for_and_two_keep_cupti_attached() {
    let program = in_session(|| {
        start_and_idle_past_a_capture();
        assert!(is(c"is_recording"));
        launch(2, c"free", MS);
        assert!(is(c"is_detached"));

        capture("0.3").unwrap();
        launch(2, c"free", MS);
        beside(&[&|| request(MS)], || wait_within(PATIENT, "it is off", || !is(c"is_recording")));
        capture("0.3").unwrap();
        assert!(is(c"is_recording"));
        wait_within(PATIENT, "it is off again", || !is(c"is_recording"));
        assert!(!is(c"is_detached"));
    });
    with_windows(program, "steps").run_alone().succeeded().said_once("CUPTI stays attached");
}

#[test]
fn a_capture_says_why_it_has_no_kernels() {
    let program = in_session(|| {
        start();
        println!("\nsaid={}", capture("0.1").unwrap_err());
        request(MS);
    });
    let program = with_windows(program, "auto");
    for (variable, reason) in
        [("OLD_CUPTI", "older than CUDA 12.6"), ("KERNSPAN_CUPTI", "KERNSPAN_CUPTI is wrong")]
    {
        let outcome = program.clone().env(variable, "missing.so").run_launched();
        assert_eq!(outcome.trace().shape(), "request(forward(forward on GPU))");
        assert!(outcome.printed("said").contains(reason), "{}", outcome.stdout);
    }
}

#[test]
fn another_profiler_comes_first_and_windows_come_back_after_it() {
    extern "C" fn requested() {}
    fn client(name: &CStr, first: usize) -> u32 {
        // SAFETY: these take at most three words, and the stand-in calls none of them as a function.
        unsafe {
            function::<extern "C" fn(usize, usize, usize) -> u32>(CUPTI, name)(first, first, 0)
        }
    }
    let program = in_session(|| {
        start();
        let (theirs, kind) =
            (requested as *const () as usize, cupti::ACTIVITY_KIND_MEMCPY as usize);
        capture("0.3").unwrap();
        request(MS);
        assert_eq!(client(c"cuptiSubscribe", theirs), 0);
        assert!(!is(c"is_recording"));
        client(c"cuptiActivityRegisterCallbacks", theirs);
        client(c"cuptiActivityEnable", kind);
        assert!(capture("60").unwrap_err().contains("another profiler, such as torch.profiler"));
        request(MS);
        client(c"cuptiActivityDisable", kind);
        wait_within(PATIENT, "the capture goes on", || is(c"is_recording"));
        std::thread::sleep(Duration::from_millis(100));
        request(MS);
        client(c"cuptiActivityEnable", kind);
        assert!(
            client(c"has_buffers_of", theirs) == 1 && !is(c"is_recording") && !is(c"is_detached")
        );
    });
    let trace = with_windows(program, "steps").run_alone().trace();
    let has_kernels =
        |it: &kernspan_tests::Span| trace.named("gemm").any(|gemm| gemm.trace_id == it.trace_id);
    assert_eq!(Vec::from_iter(trace.named("request").map(has_kernels)), [true, false, true]);
}

fn serve(seconds: f64, norm_ns: u64) {
    let began = Instant::now();
    while began.elapsed().as_secs_f64() < seconds {
        request(norm_ns);
    }
}

#[test]
fn a_kernel_that_turns_slow_is_caught_and_named() {
    let program = Program::new(|| {
        start();
        for (windows, norm_ns) in [(1, MS), (2, 21 * MS)] {
            let has_closed =
                || call(CUPTI, c"count_attachments") as u32 >= windows && is(c"is_detached");
            wait_within(PATIENT, "a window has closed", || (serve(0.1, norm_ns), has_closed()).1);
            serve(1.5, norm_ns);
        }
    });
    let program = with_windows(program, "auto").env("KERNSPAN_GPU_BUDGET", "20%");
    let outcome =
        program.finish(&mut program.launcher(&[], &["--keep", "slow", "-o", "t.otlp"]), "t.otlp");
    let trace = outcome.said_once("have become slow on the GPU: norm takes 21.000 ms").trace();
    let window =
        trace.named("window").find(|it| it.attributes["kernspan.window.kernel"] == "norm").unwrap();
    assert_eq!(window_reasons(&trace)[0], "baseline");
    assert_eq!(window.attributes["kernspan.window.typical_ns"], MS);

    // The first slow request came before that window, and the last after it.
    let since = window.start - window.attributes["kernspan.window.slow_for_ns"].as_u64().unwrap();
    let slow = Vec::from_iter(
        trace.named("request").filter(|it| it.start > since && it.end - it.start > 25 * MS),
    );
    assert!(slow[0].end < window.start);
    for request in [slow[0], slow[slow.len() - 1]] {
        let first = &explanation(&program, "t.otlp", Some(request.trace_id))["causes"][0];
        assert_eq!(json!([first["kind"], first["name"]]), json!(["kernel", "norm"]), "{first}");
    }
    assert!(slow.iter().any(|it| it.attributes["kernspan.slow.cause"] == "kernel: norm"));
}

#[test]
fn automatic_windows_wait_for_their_budget_and_for_a_single_thread_of_steps() {
    let program = in_session(|| {
        start();
        let second = std::env::var_os("SECOND_THREAD");
        let step = || {
            (
                second.as_ref().map(|_| timed("other", 2)),
                std::thread::sleep(Duration::from_millis(5)),
            )
                .1
        };
        beside(&[&step], || serve(3.0, MS));
        assert_eq!(call(CUPTI, c"count_attachments") as u32, 0);
    });
    let program = with_windows(program, "auto");
    assert_eq!(program.run_alone().succeeded().stderr, "");
    let program = program.env("KERNSPAN_GPU_BUDGET", "1").env("SECOND_THREAD", "1");
    let outcome = program.env("KERNSPAN_KEEP", "slow").run_alone();
    let trace = outcome.said_once("records no kernels: several threads run steps").trace();
    assert!(trace.spans.iter().all(|it| it.attributes["kernspan.kept"] != "capture"));
}

#[test]
fn no_window_opens_by_itself_on_a_cupti_that_the_program_loaded_unseen() {
    let program = in_session(|| {
        start_cuda();
        serve(3.0, MS);
        assert_eq!(call(CUPTI, c"count_attachments") as u32, 0);
    });
    let program = with_windows(program, "auto").env("KERNSPAN_GPU_BUDGET", "1");
    program.run_alone().succeeded().said_once("loaded CUPTI after it started CUDA");
}

#[test]
fn a_child_that_is_forked_while_a_window_waits_to_close_is_not_stopped() {
    let program = in_session(|| {
        start_and_idle_past_a_capture();
        let began = Instant::now();
        crate::processes::forked(|| _ = launch(2, c"free", MS));
        assert!(began.elapsed() < Duration::from_secs(9) && is(c"is_recording"));
    });
    with_windows(program, "steps").run_launched().succeeded();
}

#[test]
fn a_request_that_attaching_holds_up_is_not_the_programs_fault() {
    let program = in_session(|| {
        start();
        beside(&[&|| request(MS)], || {
            std::thread::sleep(Duration::from_secs(1));
            capture("0.1").unwrap();
            wait_within(PATIENT, "it has detached", || is(c"is_detached"));
        });
    });
    let program = with_windows(program, "steps").env("SLOW_ATTACHING", "1");
    let trace = program.run_alone().trace();
    let held = trace.named("request").max_by_key(|it| it.end - it.start).unwrap();
    let first = &explanation(&program, "alone.otlp", Some(held.trace_id))["causes"][0];
    assert_eq!(json!([first["kind"], first["name"]]), json!(["profiler", "attaching CUPTI"]));
}
