//! Other libraries' ITT calls, under the launcher and under `init()` alone.

use std::ffi::CStr;

use kernspan::task;
use kernspan_tests::{Outcome, Program};
use serde_json::json;

use crate::c_programs::{self, ITT, compile_library, program};
use crate::{OPS, PHASES, in_session};

type Callback = extern "C" fn();

pub fn call(function: &CStr, callback: Callback) {
    // SAFETY: the library is ours, and its functions take one callback.
    unsafe { c_programs::function::<extern "C" fn(Callback)>(c"./library.so", function)(callback) }
}

pub extern "C" fn marker() {
    drop(task!(OPS, "marker"));
}

pub fn with_library(traced: Program) -> Program {
    let sources = [
        program("itt_library.c"),
        program("itt_api.c"),
        ITT.join("src/ittnotify/ittnotify_static.c"),
    ];
    compile_library(&sources, &traced.folder().join("library.so"));
    traced
}

pub fn run_both(main: impl FnOnce()) -> [Outcome; 2] {
    with_library(in_session(main)).run_both()
}

#[test]
fn markers_and_a_librarys_tasks_make_one_tree_with_no_span_twice() {
    let outcomes = run_both(|| {
        let _request = task!(PHASES, "request");
        call(c"nested", marker);
        call(c"nested", marker);
        // This crate shares its copy of ittnotify with the SDK.
        let domain = ittapi::Domain::new("rust::op");
        let _task = ittapi::Task::begin(&domain, "rust task");
        marker();
    });
    for outcome in outcomes {
        let trace = outcome.trace();
        assert_eq!(
            trace.shape(),
            "request(library task(marker), library task(marker), rust task(marker))"
        );
        assert_eq!(trace.in_scope("lib::op").count(), 2);
    }
}

#[test]
fn the_library_may_be_first_in_the_process() {
    let program = with_library(Program::new(|| call(c"nested", marker)));
    assert_eq!(program.run_launched().trace().shape(), "library task(marker)");
}

#[test]
fn a_list_of_metadata_that_is_cut_is_counted() {
    for outcome in run_both(|| call(c"lists", marker)) {
        let trace = outcome.said_once("names or values cut to their limit: 1").trace();
        for key in ["whole", "cut"] {
            assert_eq!(trace.one("lists").attributes[key], json!(Vec::from_iter(0..512)));
        }
    }
}

#[test]
fn metadata_goes_to_its_task_or_region() {
    let outcomes = run_both(|| call(c"metadata", marker));
    for outcome in outcomes {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "region(task \u{fffd}(marker))");
        assert_eq!(trace.one("region").attributes["InferenceID"], 42);
        assert!(trace.one("region").end <= trace.one("marker").start);
        let mut attributes = trace.one("task \u{fffd}").attributes.clone();
        attributes.as_object_mut().unwrap().remove("thread.id");
        assert_eq!(
            attributes,
            json!({"shape": [1, -2, 3], "scale": 0.5, "cut": "abc", "whole": "abcdef"})
        );
    }
}

#[test]
fn unbalanced_and_null_calls_are_counted_and_end_no_marker() {
    let outcomes = run_both(|| {
        let _request = task!(PHASES, "request");
        call(c"misuse", marker);
    });
    for outcome in outcomes {
        let trace = outcome.said_once("nothing to end or describe: 5").trace();
        assert_eq!(trace.shape(), "request((unnamed), marker)");
    }
}

#[test]
fn a_child_of_a_program_with_init_runs_its_itt_calls_unharmed() {
    let program = with_library(Program::new(|| {
        if std::env::var_os("GRANDCHILD").is_some() {
            return (0..2).for_each(|_| call(c"metadata", marker));
        }
        let _session = kernspan::init().unwrap();
        let mut again = crate::this_test_again();
        again.env("GRANDCHILD", "1").env("MALLOC_PERTURB_", "165");
        assert!(again.status().unwrap().success());
        marker();
    }));
    let outcome = program.run_alone();
    assert_eq!((outcome.trace().shape().as_str(), outcome.stderr.as_str()), ("marker", ""));
}

#[test]
fn a_fork_inside_a_task_goes_on_under_it() {
    extern "C" fn fork_a_worker() {
        crate::processes::forked(|| call(c"nested", marker));
    }
    let outcomes = run_both(|| call(c"nested", fork_a_worker));
    for outcome in outcomes {
        assert_eq!(outcome.trace().shape(), "library task(library task(marker))");
    }
}

#[test]
fn a_librarys_task_joins_the_opentelemetry_context() {
    use opentelemetry::trace::{TraceContextExt, Tracer, TracerProvider};
    let outcomes = run_both(|| {
        let _server = task!(PHASES, "server");
        let tracer = opentelemetry_sdk::trace::SdkTracerProvider::builder().build().tracer("test");
        tracer.in_span("request", |context| {
            println!("request={}", context.span().span_context().span_id());
            call(c"nested", marker);
        });
    });
    for outcome in outcomes {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "server, ^library task(marker)");
        assert_eq!(
            format!("{:016x}", trace.one("library task").parent),
            outcome.printed("request")
        );
    }
}

#[test]
fn a_task_that_ends_between_sessions_is_no_parent_afterwards() {
    let program = Program::new(|| {
        let first = kernspan::init().unwrap();
        let domain = ittapi::Domain::new("rust::op");
        let task = ittapi::Task::begin(&domain, "straddling");
        drop((first, task));
        let _second = kernspan::init().unwrap();
        marker();
    });
    assert_eq!(program.run_alone().trace().shape(), "straddling, marker");
}
