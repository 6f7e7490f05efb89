//! OpenCL on PoCL under the system's loader, and on Intel's CPU runtime under Khronos's loader.

use std::ffi::{CStr, CString};
use std::fs;
use std::path::Path;

use kernspan::task;
use kernspan_tests::{Program, component};
use serde_json::json;

use crate::c_programs::{compile_library, function, program};
use crate::cuda_layouts::assert_compiles;
use crate::device_calls::{
    API, GPU, assert_each_work_has_its_call, assert_spin, assert_takes_each_mode, report_notes,
};
use crate::{OPS, PATIENT, in_session, wait_within};

pub fn compile_client(output: &Path) {
    compile_library(&[program("opencl_client.c"), "-lOpenCL".into()], output);
}

/// `icd` names the one driver that the loader is to see.
fn with_driver(traced: Program, icd: &[u8]) -> Program {
    let vendors = traced.folder().join("vendors");
    fs::create_dir(&vendors).unwrap();
    fs::write(vendors.join("only.icd"), icd).unwrap();
    compile_client(&traced.folder().join("client.so"));
    // The CUDA toolkit's loader needs the last slash.
    traced.env("OCL_ICD_VENDORS", vendors.join(""))
}

pub fn on_pocl(traced: Program) -> Program {
    component("opencl");
    with_driver(traced, &fs::read("/etc/OpenCL/vendors/pocl.icd").unwrap())
}

fn on_intel(traced: Program) -> Program {
    let lib = component("oneapi").join("lib");
    with_driver(traced, lib.join("libintelocl.so").as_os_str().as_encoded_bytes())
        .env("LD_LIBRARY_PATH", lib)
}

fn call(name: &CStr) -> i32 {
    // SAFETY: each of the client's functions has this type.
    unsafe { function::<extern "C" fn() -> i32>(c"./client.so", name)() }
}

/// Runs each of the client's functions under a marker of its name.
fn steps(names: &str) {
    for name in names.split(' ') {
        let _step = task!(OPS, name);
        assert_eq!(call(&CString::new(name).unwrap()), 0, "{name}");
    }
}

#[test]
fn constants_and_slots_are_those_of_the_headers() {
    use kernspan_opencl_sys::{CONSTANTS, slot};
    component("opencl");
    let constants = CONSTANTS.iter().map(|(name, value)| (format!("CL_{name}"), *value));
    let slots = slot::SLOTS
        .iter()
        .map(|(name, slot)| (format!("offsetof(cl_icd_dispatch, {name})"), 8 * slot));
    let size = ("sizeof(cl_icd_dispatch)".to_owned(), 8 * slot::COUNT as i64);
    assert_compiles("CL/cl_layer.h", &constants.chain(slots).chain([size]).collect(), &[]);
}

#[test]
fn every_kind_of_command_is_a_child_of_its_marker_at_its_time() {
    let program = || in_session(|| steps("start build buffers regions svm"));
    for outcome in [on_pocl(program()), on_intel(program())].iter().flat_map(Program::run_both) {
        let trace = outcome.trace();
        assert_each_work_has_its_call(&trace);
        let role = |name| &trace.named(name).next().unwrap().attributes["gpu.call"];
        let calls = ["clEnqueueWriteBuffer", "clEnqueueMapBuffer", "clFinish", "clBuildProgram"];
        assert_eq!(calls.map(role), ["launch", "wait", "wait", "other"]);
        let trace = trace.without_calls();
        assert_eq!(
            trace.shape(),
            "start, build, buffers(fill, copy H2D, twice, copy D2D, map, unmap), \
             regions(copy H2D, copy D2D, copy D2H, fill, copy H2D, copy D2D, copy D2D, copy D2D, copy D2H, map, unmap), \
             svm(fill, copy, map, unmap)"
        );
        let bytes =
            trace.in_scope(GPU).map(|work| work.attributes["gpu.bytes"].as_u64().unwrap_or(0));
        assert_eq!(
            bytes.collect::<Vec<_>>(),
            [256, 256, 0, 128, 256, 0, 8, 8, 8, 32, 32, 32, 32, 32, 32, 32, 0, 256, 8, 256, 0]
        );
        for work in trace.in_scope(GPU) {
            // Each step waits for its work.
            let step = trace.parent(work).unwrap();
            assert!(
                step.start < work.start + 1_000_000 && work.end < step.end + 1_000_000,
                "{step:?} {work:?}"
            );
        }
        let kernel = &trace.one("twice").attributes;
        assert_eq!(
            json!(
                ["gpu.op", "gpu.api", "gpu.grid", "gpu.block", "gpu.device.index"]
                    .map(|key| &kernel[key])
            ),
            json!(["kernel", "opencl", [8, 1, 1], [8, 1, 1], 0])
        );
        assert!(kernel["gpu.device.name"].is_string() && kernel["gpu.kernel.registers"].is_null());
    }
}

#[test]
fn intel_s_usm_calls_are_recorded_with_their_directions() {
    for outcome in on_intel(in_session(|| steps("start usm"))).run_both() {
        let trace = outcome.trace();
        assert_each_work_has_its_call(&trace);
        assert_eq!(
            trace.without_calls().shape(),
            "start, usm(fill, fill, copy H2D, copy D2S, migrate)"
        );
        assert_eq!(trace.named("clEnqueueMemcpyINTEL").count(), 2);
    }
}

#[test]
fn the_program_sees_the_same_queues_events_and_errors_as_without_us() {
    let program = || in_session(|| steps("start look_around"));
    for program in [on_pocl(program()), on_intel(program())] {
        let untraced = program.run();
        assert!(untraced.succeeded().stdout.contains("profiling -7"), "{}", untraced.stdout);
        for outcome in program.run_both() {
            assert_eq!(outcome.succeeded().stdout, untraced.stdout);
            let trace = outcome.trace();
            let streams = trace
                .named("copy D2D")
                .map(|copy| copy.attributes["gpu.stream.id"].as_u64().unwrap());
            assert_eq!(streams.collect::<Vec<_>>(), [1, 2, 3, 4, 5, 6]);
        }
        // The two copies that were refused are no loss.
        assert_eq!(report_notes(&program.folder().join("launched.jsonl")), json!([]));
    }
}

#[test]
fn pyopencl_is_traced_beside_a_second_loader() {
    let python = component("venv").join("bin/python");
    let script = on_pocl(Program::external([python, program("opencl_arrays.py")]))
        .env("PYTHONPATH", component("opencl").join("lib/python3/site-packages"));
    let (untraced, outcome) = (script.run(), script.run_launched());
    assert!(untraced.succeeded().stdout.starts_with("4032.0 0\n"), "{}", untraced.stdout);
    assert_eq!(outcome.succeeded().stdout, untraced.stdout);
    assert_eq!(
        outcome.trace().without_calls().shape(),
        "infer(copy H2D, twice, copy D2H), other loader(copy H2D, copy D2H)"
    );
}

#[test]
fn a_spin_of_polls_is_few_spans_and_an_idle_program_s_work_arrives() {
    let program = on_pocl(Program::new(|| {
        steps("start enqueue_behind_gate");
        println!("polls={}", (task!(OPS, "spin"), call(c"poll_around_gate")).1);
        wait_within(PATIENT, "the fill has arrived", || {
            fs::read_to_string("launched.jsonl").unwrap().contains("\"fill\"")
        });
    }));
    let outcome = program.run_launched();
    let trace = outcome.trace();
    assert_spin(&trace, outcome.printed("polls").parse().unwrap());
    assert_eq!(trace.parent(trace.named("clGetEventInfo").next().unwrap()).unwrap().name, "spin");
    assert_eq!(trace.without_calls().shape(), "start, enqueue_behind_gate(fill), spin");
}

#[test]
fn a_fork_and_an_exit_with_work_in_flight_end_as_they_would_without_us() {
    let program = on_pocl(Program::new(|| {
        let _session = kernspan::init().unwrap();
        steps("round_trip");
        crate::processes::forked(|| std::process::exit(0));
        steps("enqueue_behind_gate");
        std::process::exit(7);
    }));
    for outcome in program.run_both() {
        assert_eq!(outcome.status.code(), Some(7), "{}", outcome.stderr);
        assert_eq!(
            outcome.trace_so_far().without_calls().shape(),
            "round_trip(copy H2D, copy D2H), enqueue_behind_gate"
        );
        assert!(outcome.stderr.contains("1 lost"), "{}", outcome.stderr);
    }
}

#[test]
fn other_layers_stay_in_the_list() {
    let program = on_pocl(in_session(|| {
        assert!(std::env::var("OPENCL_LAYERS").unwrap().starts_with("theirs.so:"));
        steps("round_trip");
    }));
    for outcome in program.env("OPENCL_LAYERS", "theirs.so").run_both() {
        assert_eq!(outcome.trace().without_calls().shape(), "round_trip(copy H2D, copy D2H)");
    }
}

#[test]
fn a_loader_that_cannot_call_us_is_named_once() {
    let old = component("opencl-loader-without-layers").join("lib");
    for outcome in
        on_pocl(in_session(|| steps("round_trip"))).env("LD_LIBRARY_PATH", old).run_both()
    {
        let trace = outcome.said_once("libOpenCL.so.1 has no support for layers").trace();
        assert_eq!((trace.shape().as_str(), trace.in_scope(API).count()), ("round_trip", 0));
    }
}

#[test]
fn the_cure_that_is_named_for_the_cuda_toolkits_loader_works() {
    let toolkit = component("opencl-loader-of-cuda")
        .join("nvidia-cuda-opencl-cu12-12.9.19/nvidia/cuda_opencl/lib");
    let program = on_pocl(in_session(|| steps("round_trip"))).env("LD_LIBRARY_PATH", toolkit);
    let [alone, launched] = program.run_both().map(|outcome| {
        let said = &outcome.said_once("start the program with LD_PRELOAD=").stderr;
        said.split("LD_PRELOAD=").nth(1).unwrap().lines().next().unwrap().to_owned()
    });
    assert_eq!(alone, launched);
    for outcome in program.env("LD_PRELOAD", alone).run_both() {
        assert_eq!(outcome.trace().without_calls().shape(), "round_trip(copy H2D, copy D2H)");
    }
}

#[test]
fn a_start_before_init_needs_the_launcher_and_says_so() {
    let program = on_pocl(Program::new(|| {
        call(c"start");
        let _session = kernspan::init().unwrap();
        steps("round_trip");
    }));
    let [alone, launched] = program.run_both();
    assert_eq!(
        alone.said_once("OpenCL started before kernspan::init()").trace().shape(),
        "round_trip"
    );
    assert_eq!(launched.trace().without_calls().shape(), "round_trip(copy H2D, copy D2H)");
}

#[test]
fn a_profile_waits_for_commands_that_were_never_flushed() {
    let program = on_pocl(in_session(|| {
        steps("start build");
        let ((), report) = kernspan::profile(|| steps("enqueue_only enqueue_only"));
        let kernels = &report.operations[0];
        assert!(
            !report.incomplete && kernels.name == "twice" && kernels.times.calls == 2,
            "{report}"
        );
    }));
    program.run_both().iter().for_each(|outcome| _ = outcome.succeeded());
}

#[test]
fn it_can_be_off_but_has_no_cheaper_mode() {
    assert_takes_each_mode(&on_pocl(in_session(|| steps("start build buffers"))));
}
