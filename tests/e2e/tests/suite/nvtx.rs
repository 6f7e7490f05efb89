//! NVTX in and out, with NVIDIA's headers and its Python package.

use std::ffi::CStr;

use kernspan::{event, span, task};
use kernspan_tests::{Outcome, Program, component};
use serde_json::json;

use crate::c_programs::{compile_library, function, program};
use crate::{OPS, PHASES, in_session};

/// Calls the library inside a marker, with a callback that has a marker and an ITT task.
fn run_library(name: &CStr) -> [Outcome; 2] {
    extern "C" fn callback() {
        let _marker = task!(OPS, "marker");
        drop(ittapi::Task::begin(&ittapi::Domain::new("rust::op"), "ITT task"));
    }
    let traced = in_session(|| {
        let _request = task!(PHASES, "request");
        // SAFETY: the library's functions take one callback.
        unsafe { function::<extern "C" fn(extern "C" fn())>(c"./library.so", name)(callback) }
    });
    compile_library(&[program("nvtx_library.c")], &traced.folder().join("library.so"));
    traced.run_both()
}

#[test]
fn ranges_share_a_tree_with_markers_and_itt_tasks_and_nothing_is_there_twice() {
    for outcome in run_library(c"ranges") {
        let trace = outcome.trace();
        assert_eq!(
            trace.shape(),
            "request(aten::addmm(registered(wide 🚀(marker(ITT task)))), across threads)"
        );
        let (torch, registered) = (trace.one("aten::addmm"), trace.one("registered"));
        assert_eq!((torch.scope.as_str(), registered.scope.as_str()), ("nvtx", "bibliothèque"));
        assert_eq!(torch.attributes["nvtx.detail"], "seq = 1, op_id = 2");
        assert!(torch.end <= trace.one("marker").start);
        assert_eq!(
            [&registered.attributes["nvtx.payload"], &registered.attributes["nvtx.category"]],
            [-5, 3]
        );
        assert_eq!(registered.events, [("wide mark".into(), json!({}))]);
        assert!(trace.one("across threads").attributes["kernspan.unfinished"].is_null());
    }
}

#[test]
fn a_pop_too_many_is_counted_and_null_is_harmless() {
    for outcome in run_library(c"misuse") {
        let trace = outcome.said_once("nothing to end or describe: 1").trace();
        assert_eq!(trace.shape(), "request((unnamed)((unnamed)), marker(ITT task))");
    }
}

#[test]
fn pythons_nvtx_package_is_recorded() {
    let script = r#"
import nvtx
with nvtx.annotate("request", domain="server", payload=1.5):
    nvtx.push_range("step")
    nvtx.mark("token")
    nvtx.pop_range()
    nvtx.end_range(nvtx.start_range("waiting"))
"#;
    let python = component("venv").join("bin/python");
    let trace = Program::external([python, "-c".into(), script.into()]).run_launched().trace();
    assert_eq!(trace.shape(), "request(step, waiting)");
    assert_eq!(
        (trace.one("request").scope.as_str(), &trace.one("request").attributes["nvtx.payload"]),
        ("server", &json!(1.5))
    );
    assert_eq!(trace.one("step").events[0].0, "token");
}

#[test]
fn another_tool_gets_our_markers_with_and_without_a_session() {
    let traced = Program::new(|| {
        let _session = std::env::var_os("KERNSPAN_OUTPUT").map(|_| kernspan::init().unwrap());
        let waiting = span!(PHASES, "waiting");
        for _ in 0..2 {
            let _op = task!(OPS, "op");
        }
        event!(OPS, "token");
        std::thread::spawn(|| drop(waiting)).join().unwrap();
    });
    let tool = traced.folder().join("tool.so");
    compile_library(&[program("logging_nvtx_tool.c")], &tool);
    let traced = traced.env("NVTX_INJECTION64_PATH", tool);
    let expected = format!(
        "start test::phases waiting #1\n{}mark test::op token\nend test::phases #1\n",
        "push test::op op\npop test::op\n".repeat(2)
    );
    assert_eq!(traced.run().succeeded().stderr, expected);
    for outcome in traced.run_both() {
        assert!(outcome.said_once("NVTX ranges are not traced").stderr.contains(&expected));
        assert_eq!(outcome.trace().shape(), "waiting, op, op, token");
    }
}
