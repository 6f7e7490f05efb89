//! CUDA with no GPU: recorded buffers go through the real collector and engine. The tests for a
//! real GPU are in `tests/cuda`.

use std::collections::HashSet;
use std::ffi::CStr;
use std::fs;

use kernspan::task;
use kernspan_cuda_sys::cupti;
use kernspan_tests::{Program, Trace};
use serde_json::json;

use crate::c_programs::{compile_library, function, nvidia, program};
use crate::cuda_recording::{CUPTI, Record, Recording};
use crate::device_calls::{API, assert_each_work_has_its_call};
use crate::{OPS, in_session};

const STEPS: &str =
    "upload(fill, copy H2D), compute(demo::scale, copy D2D), other thread(demo::empty), capture";
const SPINS: &str = "demo::spin, demo::spin, demo::spin";

/// Puts the stand-in driver on the loader's path, and the stand-in CUPTI in `cupti_folder`.
fn with_cuda_in(traced: Program, cupti_folder: &str) -> Program {
    let (lib, cupti_folder) = (traced.folder().join("lib"), traced.folder().join(cupti_folder));
    [&lib, &cupti_folder].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    compile_library(&[program("cuda_driver.c")], &lib.join("libcuda.so.1"));
    compile_library(&[program("replay_cupti.c")], &cupti_folder.join("libcupti.so.13"));
    traced
        .env("LD_LIBRARY_PATH", lib)
        .env("REAL_CUPTI", nvidia("cuda-cupti-13.0.85", "lib/libcupti.so.13"))
}

pub fn with_cuda(traced: Program) -> Program {
    with_cuda_in(traced, "lib")
}

pub fn call(library: &CStr, name: &CStr) -> u64 {
    // SAFETY: the stand-ins' functions that are named here ignore any arguments.
    unsafe { function::<extern "C" fn() -> u64>(library, name)() }
}

pub fn start_cuda() {
    call(c"libcuda.so.1", c"cuInit");
}

pub fn reenacted(name: &str) -> Recording {
    let mut recording = Recording::read(name);
    recording.reenact();
    recording
}

fn work_shape(trace: &Trace) -> String {
    trace.without_calls().shape()
}

fn whole_shape(replay: &str) -> String {
    format!("{STEPS}, replay A({replay}), replay B({replay}), download(copy D2H)")
}

#[test]
fn recorded_work_goes_under_the_markers_that_launched_it() {
    let program = with_cuda(in_session(|| {
        start_cuda();
        reenacted("kernels").deliver(0);
    }));
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(work_shape(&trace), whole_shape(SPINS));
        let mut attributes = trace.one("demo::empty").attributes.clone();
        for key in ["gpu.stream.id", "gpu.queue.id", "gpu.correlation_id", "gpu.queue_delay_ns"] {
            assert!(attributes.as_object_mut().unwrap().remove(key).unwrap().is_u64(), "{key}");
        }
        let expected = json!({
            "gpu.op": "kernel", "gpu.api": "cuda", "gpu.device.index": 0, "gpu.context.id": 1,
            "gpu.device.name": "Recorded GPU", "gpu.device.uuid": "GPU-abababab-abab-abab-abab-abababababab",
            "gpu.grid": [2, 3, 4], "gpu.block": [5, 6, 7], "gpu.kernel.registers": 16,
            "gpu.kernel.shared_memory_bytes": 0, "gpu.kernel.symbol": "_ZN4demo5emptyEv",
        });
        assert_eq!(attributes, expected);
        assert!(
            trace.named("demo::spin").last().unwrap().attributes["gpu.queue_delay_ns"].as_u64()
                > Some(20_000)
        );
        assert_eq!(trace.one("demo::empty").end - trace.one("demo::empty").start, 640);
        assert_eq!(
            trace.one("demo::scale").attributes["gpu.kernel.shared_memory_bytes"],
            256 + 128
        );
        assert_eq!(
            [
                &trace.one("fill").attributes["gpu.bytes"],
                &trace.one("copy D2H").attributes["gpu.bytes"]
            ],
            [256; 2]
        );
        assert!(
            trace
                .named("demo::spin")
                .all(|kernel| kernel.attributes["gpu.graph.id"].as_u64() > Some(0))
        );
        let calls = |role: &str| {
            let calls = trace.in_scope(API).filter(|call| call.attributes["gpu.call"] == role);
            calls.map(|call| [&*trace.parent(call).unwrap().name, &call.name]).collect::<Vec<_>>()
        };
        assert!(calls("wait").contains(&["other thread", "cudaStreamSynchronize"]));
        assert!(calls("wait").contains(&["download", "cudaDeviceSynchronize"]));
        assert!(calls("launch").contains(&["replay B", "cudaGraphLaunch"]));
        assert_each_work_has_its_call(&trace);
    }
}

#[test]
fn calls_name_their_events_and_streams_and_the_path_follows_them_past_a_bystander() {
    let program = with_cuda(in_session(|| {
        start_cuda();
        reenacted("events").deliver(0);
    }));
    let trace = program.run_launched().trace();
    let slow = trace.named("request").last().unwrap();
    let ids = |name, key| {
        let spans = trace.named(name).filter(|it| it.parent == slow.id);
        Vec::from_iter(spans.map(|it| it.attributes[key].as_u64().unwrap()))
    };
    let (stream, event) = ("gpu.stream.id", "gpu.event.id");
    let [producer, consumer] = ["demo::spin", "demo::empty"].map(|name| ids(name, stream)[0]);
    assert_eq!(ids("cudaEventRecord", stream), [producer, consumer]);
    assert_eq!(ids("cudaStreamWaitEvent", stream), [consumer]);
    let awaited = ["cudaStreamWaitEvent", "cudaEventSynchronize"].map(|name| ids(name, event)[0]);
    assert_eq!(ids("cudaEventRecord", event), awaited);

    let id = format!("{:032x}", slow.trace_id);
    let explanation = crate::explain::json_explanation(program.folder(), &["launched.jsonl", &id]);
    assert_eq!(crate::explain::top_cause(&explanation), "kernel: demo::spin", "{explanation:#}");
}

#[test]
fn a_replay_is_one_span_on_request_but_not_after_a_late_start() {
    let traces_whole_graphs =
        || call(CUPTI, c"enabled_kinds") >> cupti::ACTIVITY_KIND_GRAPH_TRACE & 1 == 1;
    let program = with_cuda(Program::new(|| {
        let is_late = std::env::var_os("LATE").inspect(|_| start_cuda()).is_some();
        let _session = kernspan::init().unwrap();
        start_cuda();
        assert_eq!(traces_whole_graphs(), !is_late);
        reenacted(if is_late { "kernels" } else { "replays" }).deliver(0);
    }));
    let program = program.env("KERNSPAN_CUDA_GRAPHS", " Replays");
    let trace = program.run_alone().trace();
    assert_eq!(work_shape(&trace), whole_shape("graph"));
    assert!(trace.named("graph").all(|graph| graph.attributes["gpu.op"] == "graph"));
    let outcome = program.env("LATE", "1").run_alone();
    assert_eq!(
        work_shape(&outcome.said_once("CUDA started before kernspan::init()").trace()),
        whole_shape(SPINS)
    );
}

#[test]
fn a_late_start_traces_the_same_calls_as_an_early_one() {
    let program = with_cuda(Program::new(|| {
        std::env::var_os("LATE").inspect(|_| start_cuda());
        let _session = kernspan::init().unwrap();
        start_cuda();
        println!("\ncalls={}", call(CUPTI, c"enabled_calls"));
    }));
    let (early, late) = (program.run_alone(), program.env("LATE", "1").run_alone());
    assert_ne!(early.printed("calls"), "0");
    assert_eq!(late.printed("calls"), early.printed("calls"));
}

#[test]
fn an_exit_takes_the_last_records_with_no_sdk_session() {
    let program = with_cuda(Program::new(|| {
        start_cuda();
        crate::processes::forked(|| std::process::exit(0));
        reenacted("kernels").deliver(0);
    }));
    assert_eq!(work_shape(&program.run_launched().trace()), whole_shape(SPINS));
}

#[test]
fn work_may_come_before_the_record_of_its_launch() {
    let program = with_cuda(Program::new(|| {
        start_cuda();
        let mut work = reenacted("kernels");
        let mut calls = Recording::read("kernels");
        calls.buffers.clone_from(&work.buffers);
        // The first delivery has no usable call, and the second no usable work.
        work.edit(|record| {
            if let Record::Call(call) = record {
                call.cbid = 0
            }
        });
        calls.edit(|record| {
            if let Record::Work { start, .. } = record {
                *start = 0
            }
        });
        work.deliver(0);
        crate::flush_launcher();
        calls.deliver(0);
    }));
    assert_eq!(work_shape(&program.run_launched().trace()), whole_shape(SPINS));
}

#[test]
fn event_calls_apart_from_any_marker_or_work_are_folded() {
    let program = with_cuda(Program::new(|| {
        let session = kernspan::init().unwrap();
        start_cuda();
        let (mut recording, mut moved) = (reenacted("events"), HashSet::new());
        let (event_record, stream_wait_event) = (135, 147);
        recording.edit(|record| match record {
            Record::Call(call) if [event_record, stream_wait_event].contains(&call.cbid) => {
                moved.insert(call.correlation_id);
                call.thread_id = kernspan_probe::os::thread_id();
            }
            _ => {}
        });
        recording.deliver(0);
        assert_eq!(session.shutdown().folded, moved.len() as u64);
        assert!(!moved.is_empty());
    }));
    let trace = program.run_alone().trace();
    assert!(trace.named("demo::spin").count() > 0);
    for name in ["unmarked device work", "cudaEventRecord", "cudaStreamWaitEvent"] {
        assert_eq!(trace.named(name).count(), 0, "{name}");
    }
}

#[test]
fn bad_times_lost_launches_and_dropped_records_are_counted() {
    let program = with_cuda(Program::new(|| {
        let session = kernspan::init().unwrap();
        start_cuda();
        let (mut recording, mut seen, mut first) = (reenacted("kernels"), 0, None);
        recording.edit(|record| {
            if let Record::Work { correlation, start, end, .. } = record {
                seen += 1;
                match seen {
                    1 => first = Some(correlation),
                    2 => *start = 0,
                    3 => [start, end].into_iter().for_each(|time| *time += 100_000_000_000_000),
                    _ => {}
                }
            }
        });
        recording.edit(|record| match record {
            Record::Call(call) if Some(call.correlation_id) == first => call.correlation_id = 0,
            _ => {}
        });
        recording.deliver(5);
        assert_eq!(
            session.shutdown().dropped_by_cause().collect::<Vec<_>>(),
            [("invalid_time", 2), ("vendor", 5)]
        );
    }));
    let trace = program.run_alone().trace();
    assert_eq!(trace.one("demo::empty").attributes["kernspan.incomplete"], true);
    assert_eq!(trace.parent(trace.one("demo::empty")).unwrap().name, "unmarked device work");
    assert!(trace.spans.last().unwrap().end - trace.spans[0].start < 60_000_000_000);
}

/// The causes for which `kernspan report` calls a run's trace incomplete.
fn losses(program: &Program) -> serde_json::Value {
    program.run_alone().succeeded();
    crate::device_calls::report_notes(&program.folder().join("alone.otlp"))
}

#[test]
fn only_a_launch_whose_record_is_gone_makes_the_report_incomplete() {
    let program = with_cuda(in_session(|| {
        start_cuda();
        let mut recording = reenacted("kernels");
        recording.add_capture_calls();
        let case = std::env::var("CASE").unwrap();
        let mut gone = Vec::new();
        recording.remove_work(|kind, correlation, graph| {
            let is_kernel = kind == cupti::ACTIVITY_KIND_CONCURRENT_KERNEL;
            let goes = match &*case {
                "empty copies and graphs" => !is_kernel || graph != 0,
                "failed" | "lost" => is_kernel && graph == 0,
                _ => false,
            };
            gone.extend(goes.then_some(correlation));
            goes
        });
        recording.edit(|record| match record {
            Record::Call(call) if case == "failed" && gone.contains(&call.correlation_id) => {
                call.return_value = 1
            }
            _ => {}
        });
        recording.deliver(0);
    }));
    for case in ["whole", "empty copies and graphs", "failed"] {
        assert_eq!(losses(&program.clone().env("CASE", case)), json!([]), "{case}");
    }
    assert_eq!(
        losses(&program.env("CASE", "lost")),
        json!(["launches with no record of their device work: 2"])
    );
}

#[test]
fn we_give_way_to_a_profiler_however_it_finds_cupti() {
    let program = with_cuda(in_session(|| {
        let way = std::env::var("RIVAL").unwrap();
        if way == "linked before" {
            kernspan_probe::dynamic::Library::open(c"./rival.so").unwrap();
        }
        start_cuda();
        reenacted("kernels").deliver(0);
        assert_eq!(call(CUPTI, c"is_untouched") as u32, 0);
        for _ in 0..2 {
            if way == "by dlsym" {
                call(CUPTI, c"cuptiActivityRegisterTimestampCallback");
                assert_eq!(call(CUPTI, c"is_untouched") as u32, 1);
            } else {
                assert_eq!(call(c"./rival.so", c"start_profiling") as u32, 1);
            }
        }
        drop(task!(OPS, "afterwards"));
    }));
    let sources = [
        crate::c_programs::program("rival_profiler.c"),
        program.folder().join("lib/libcupti.so.13"),
    ];
    compile_library(&sources, &program.folder().join("rival.so"));
    let mut program = program;
    for way in ["linked before", "linked after", "by dlsym"] {
        program = program.env("RIVAL", way);
        for outcome in program.run_both() {
            let trace = outcome.said_once("GPU spans stop here").trace();
            assert_eq!(work_shape(&trace), whole_shape(SPINS) + ", afterwards");
        }
    }
}

#[test]
fn whatever_keeps_us_from_cupti_is_said_once_and_host_spans_go_on() {
    let marks = || {
        start_cuda();
        drop(task!(OPS, "op"));
    };
    let real = nvidia("cuda-cupti-13.0.85", "lib/libcupti.so.13");
    for (variable, value, message) in [
        (
            "ALREADY_SUBSCRIBED",
            "1",
            "another profiler, such as torch.profiler or Nsight, is using CUPTI",
        ),
        ("CUDA_INJECTION64_PATH", "libnsight.so", "CUDA_INJECTION64_PATH names another tool"),
        ("KERNSPAN_CUPTI", "missing.so", "KERNSPAN_CUPTI is wrong: missing.so"),
        ("KERNSPAN_CUPTI", "libcuda.so.1", "undefined symbol: cuptiGetVersion"),
        // No libcupti suits this driver, whichever the machine has.
        ("OLD_DRIVER", "1", "found no libcupti for CUDA 12 or 13; `pip install"),
        // The real library, which finds no real driver.
        ("KERNSPAN_CUPTI", real.to_str().unwrap(), "CUPTI cannot"),
    ] {
        for outcome in with_cuda(in_session(marks)).env(variable, value).run_both() {
            assert_eq!(outcome.said_once(message).trace().shape(), "op");
        }
    }
}

#[test]
fn cupti_is_found_in_pip_wheels_and_toolkits() {
    let main = || {
        start_cuda();
        println!("found={}", fs::read_to_string("/proc/self/maps").unwrap().contains("/place/"));
    };
    for (variable, folder) in [
        ("VIRTUAL_ENV", "lib/python3.12/site-packages/nvidia/cu13/lib"),
        ("CUDA_HOME", "extras/CUPTI/lib64"),
    ] {
        let program = with_cuda_in(in_session(main), &format!("place/{folder}"));
        let place = program.folder().join("place");
        assert_eq!(program.env(variable, place).run_alone().succeeded().printed("found"), "true");
    }
}

#[test]
fn a_flush_that_hangs_does_not_keep_the_program_from_exiting() {
    let program = with_cuda(Program::new(|| {
        start_cuda();
        drop(task!(OPS, "op"));
        std::process::exit(9);
    }));
    let outcome = program.env("FLUSH_HANGS", "1").run_launched();
    assert_eq!((outcome.status.code(), outcome.trace_so_far().shape().as_str()), (Some(9), "op"));
}

#[test]
fn nsight_compute_gets_a_program_without_our_variable() {
    let program = in_session(|| assert_eq!(std::env::var_os("CUDA_INJECTION64_PATH"), None));
    for outcome in program.env("NV_COMPUTE_PROFILER_PERFWORKS_DIR", "/opt/nsight").run_both() {
        outcome.succeeded().said_once("CUDA work is not traced: Nsight Compute");
    }
    let launching = Program::external(["./ncu", "-c", "test -z \"$CUDA_INJECTION64_PATH\""]);
    std::os::unix::fs::symlink("/bin/sh", launching.folder().join("ncu")).unwrap();
    launching.run_launched().succeeded().said_once("CUDA work is not traced: Nsight Compute");
}
