//! A machine with a GPU and an NPU, as Core Ultra laptops are.

use std::ffi::CString;
use std::{env, fs};

use kernspan::task;
use kernspan_gpu_client::soft_gpu;
use kernspan_tests::{Outcome, Program};
use serde_json::json;

use super::{installed, is_mapped, with_oldest_pti};
use crate::OPS;
use crate::c_programs::{compile_library, function, program};
use crate::device_calls::{API, GPU, report_notes};

/// Takes `$STEPS`: `session`, or a function of `level_zero_devices.c` and the kind of device for it.
fn stepper() -> Program {
    let stepper = Program::new(|| {
        let mut session = None;
        for step in env::var("STEPS").unwrap().split(", ") {
            let Some((name, kind)) = step.split_once(' ') else {
                session = Some(kernspan::init().unwrap());
                continue;
            };
            let flags = 1 + ["gpu", "npu", "both"].iter().position(|it| *it == kind).unwrap();
            let _marker = task!(OPS, step);
            // SAFETY: each of the library's functions has this type.
            let status = unsafe {
                function::<extern "C" fn(usize) -> i32>(
                    c"./client.so",
                    &CString::new(name).unwrap(),
                )(flags)
            };
            // SAFETY: null means every stream.
            unsafe { libc::fflush(std::ptr::null_mut()) };
            println!(" <- {step}: {status}");
        }
        eprintln!("has PTI: {}", is_mapped("libpti"));
        drop(session);
    });
    let sources = [program("level_zero_devices.c"), installed("libze_loader.so.1")];
    compile_library(&sources, &stepper.folder().join("client.so"));
    let (gpu, npu) = (soft_gpu::driver().unwrap(), stepper.folder().join("libsoft_npu.so"));
    fs::copy(&gpu, &npu).unwrap();
    stepper
        .on_soft_gpu()
        .env("ZE_ENABLE_ALT_DRIVERS", format!("{},{}", gpu.display(), npu.display()))
}

/// Runs it both ways, and asserts that it finds the same devices and statuses as it does untraced.
fn run_unchanged(stepper: &Program, steps: &str) -> [Outcome; 2] {
    let stepper = stepper.clone().env("STEPS", steps);
    let untraced = stepper.clone().env("OTEL_SDK_DISABLED", "true").run();
    assert!(!untraced.succeeded().stdout.contains(": 1"), "{steps}: {}", untraced.stdout);
    stepper.run_both().map(|outcome| {
        assert_eq!(outcome.succeeded().stdout, untraced.stdout, "{steps}: {}", outcome.stderr);
        outcome
    })
}

#[test]
fn a_program_on_the_npu_alone_runs_as_ever_and_never_loads_pti() {
    let stepper = stepper();
    for steps in [
        "session, init_drivers npu, create npu, run npu, destroy npu",
        "session, init both, create npu, run npu, destroy npu",
        "init npu, create npu, session, run npu, destroy npu, create npu",
    ] {
        for outcome in run_unchanged(&stepper, steps) {
            outcome.said_once("has PTI: false").said_once("software NPU 0\" is not traced");
            assert_eq!(outcome.trace().in_scope(API).count(), 0);
        }
    }
}

#[test]
fn the_gpu_is_traced_beside_an_npu_in_any_order() {
    let stepper = stepper();
    let oldest = with_oldest_pti(stepper.clone());
    let orders = [
        "session, init_drivers npu, create npu, run npu, init_drivers gpu, create gpu",
        "session, init_drivers gpu, create gpu, init_drivers npu, create npu",
        "session, init_drivers gpu, create gpu, init npu, create npu",
        "session, init npu, create npu, init_drivers gpu, create gpu",
        "session, init both, create gpu, create npu",
        "init_drivers both, create npu, create gpu, session",
        "init both, create gpu, create npu, session",
        "init_drivers npu, create npu, session, init_drivers gpu, create gpu",
    ];
    let runs = orders.iter().map(|order| (&stepper, order)).chain([(&oldest, &orders[1])]);
    for (stepper, order) in runs {
        let steps = format!("{order}, run npu, run gpu, destroy npu, create npu, run npu");
        for outcome in run_unchanged(stepper, &steps) {
            let trace = outcome.trace();
            let work = trace.in_scope(GPU).map(|it| &*trace.parent(it).unwrap().name);
            assert_eq!(work.collect::<Vec<_>>(), ["run gpu"; 2], "{order}: {}", outcome.stderr);
            assert!(trace.in_scope(API).all(|it| trace.parent(it).unwrap().name.ends_with("gpu")
                || it.attributes["gpu.call"] != "launch"));
        }
        assert_eq!(report_notes(&stepper.folder().join("launched.jsonl")), json!([]), "{order}");
    }
}

#[test]
fn lists_with_no_work_and_refused_appends_leave_the_report_complete() {
    let stepper = stepper();
    run_unchanged(
        &stepper,
        "session, init gpu, create gpu, run_nothing gpu, run gpu, run_nothing gpu",
    );
    for file in ["alone.otlp", "launched.jsonl"] {
        assert_eq!(report_notes(&stepper.folder().join(file)), json!([]));
    }
}
