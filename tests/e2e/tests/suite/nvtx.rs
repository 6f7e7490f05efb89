//! NVTX in and out, with NVIDIA's headers and its Python package.

use std::ffi::CStr;

use kernspan::{event, span, task};
use kernspan_tests::{Outcome, Program, component};
use serde_json::{Value, json};

use crate::c_programs::{compile_library, function, program};
use crate::{OPS, PHASES, in_session};

extern "C" fn callback() {
    let _marker = task!(OPS, "marker");
    drop(ittapi::Task::begin(&ittapi::Domain::new("rust::op"), "ITT task"));
}

/// Calls the library inside a marker, with a callback that has a marker and an ITT task.
fn run_library(source: &str, name: &CStr) -> [Outcome; 2] {
    let traced = in_session(|| {
        let _request = task!(PHASES, "request");
        // SAFETY: the library's functions take one callback.
        unsafe { function::<extern "C" fn(extern "C" fn())>(c"./library.so", name)(callback) }
    });
    compile_library(&[program(source)], &traced.folder().join("library.so"));
    traced.run_both()
}

#[test]
fn ranges_share_a_tree_with_markers_and_itt_tasks_and_nothing_is_there_twice() {
    for outcome in run_library("nvtx_library.c", c"ranges") {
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
    for outcome in run_library("nvtx_library.c", c"misuse") {
        let trace = outcome.said_once("nothing to end or describe: 1").trace();
        assert_eq!(trace.shape(), "request((unnamed)((unnamed)), marker(ITT task))");
    }
}

/// A span's payload fields, without the start of their keys.
fn payload(attributes: &Value) -> Value {
    let fields = attributes.as_object().unwrap().iter();
    let own = fields.filter_map(|(key, value)| Some((key.strip_prefix("nvtx.payload")?, value)));
    own.map(|(key, value)| (key.trim_start_matches('.'), value.clone())).collect()
}

#[test]
fn ranges_end_and_have_their_payloads_as_nccl_passes_them() {
    for outcome in run_library("nvtx_payloads.c", c"collectives") {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "request(init, reduce(marker(ITT task)), reduce)");
        assert_eq!(
            payload(&trace.one("init").attributes),
            json!({"Group": "18446744073709551615", "Size [bytes]": 0, "Operation": 7})
        );
        let reductions: Vec<_> = trace.named("reduce").map(|it| payload(&it.attributes)).collect();
        assert_eq!(reductions[0], json!({"Group": 5, "Size [bytes]": 4096, "Operation": "Sum"}));
        assert_eq!(reductions[1]["Operation"], "Negative");
        assert!(!outcome.stderr.contains("NVTX"), "{}", outcome.stderr);
    }
}

#[test]
fn each_call_of_the_payload_extension_is_recorded() {
    for outcome in run_library("nvtx_payloads.c", c"calls") {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "request(renamed(marker(ITT task)), started, (unnamed))");
        let renamed = trace.one("renamed");
        assert_eq!(payload(&renamed.attributes), json!({"number": 2, "": 0.5}));
        assert_eq!(renamed.events, [("marked".into(), json!({"nvtx.payload.number": 3}))]);
        assert_eq!(payload(&trace.one("started").attributes), json!({"number": 4, "": "the end"}));
        assert!(trace.spans.iter().all(|span| span.attributes["kernspan.unfinished"].is_null()));
    }
}

#[test]
fn entries_of_every_readable_type_become_attributes() {
    for outcome in run_library("nvtx_payloads.c", c"types") {
        let trace = outcome.trace();
        assert_eq!(
            payload(&trace.one("static").attributes),
            json!({
                "small": -3, "point.x": 1, "point.y": 2.5, "shape": [2, -3, 4], "half": -1.5, "brain": 2.0,
                "text": "full", "wide": "é🚀", "handle": "registered", "access": "read|write", "11": 9,
                "copied": "copied",
            })
        );
        assert_eq!(payload(&trace.one("packed").attributes), json!({"a": 1, "b": 70000}));
        assert_eq!(
            payload(&trace.one("dynamic").attributes),
            json!({"name": "ab", "count": 2, "values": [0.5, 1.5], "elsewhere": [7, 8], "last": 6})
        );
        assert!(!outcome.stderr.contains("NVTX"), "{}", outcome.stderr);
    }
}

#[test]
fn payloads_that_we_cannot_read_are_harmless_and_their_ranges_end() {
    for outcome in run_library("nvtx_payloads.c", c"unreadable") {
        let trace = outcome.said_once("NVTX payloads have entries that cannot be read").trace();
        let ranges = trace.spans.iter().filter(|span| span.scope == "library");
        let request = trace.one("request");
        assert!(ranges.clone().all(|span| trace.parent(span).unwrap().name == request.name));
        assert_eq!(
            ranges.map(|span| (&*span.name, payload(&span.attributes))).collect::<Value>(),
            json!({
                "unknown type": {"before": 1, "placed": 3}, "wild pointers": {"after": 1},
                "short": {"first": 1}, "long array": {"count": -1}, "no zero": {}, "union": {},
                "unregistered": {}, "null": {}, "disputed": {},
            })
        );
    }
}

#[test]
fn a_payload_pop_of_a_domain_that_is_off_ends_no_other_range() {
    let traced = in_session(|| {
        let _request = task!(PHASES, "request");
        // SAFETY: the function takes one callback.
        unsafe { function::<extern "C" fn(extern "C" fn())>(c"./library.so", c"calls")(callback) }
    });
    compile_library(&[program("nvtx_payloads.c")], &traced.folder().join("library.so"));
    for outcome in traced.env("KERNSPAN_DOMAINS", "-library").run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "request(marker(ITT task))");
        assert_eq!(payload(&trace.one("request").attributes), json!({}));
    }
}

#[test]
fn a_library_that_started_before_init_leaves_no_range_open() {
    let traced = Program::new(|| {
        // SAFETY: the functions that are named here ignore any arguments.
        let call = |name| unsafe { function::<extern "C" fn()>(c"./library.so", name)() };
        call(c"start_core");
        let _session = kernspan::init().unwrap();
        call(c"push_payload_and_pop_plainly");
        drop(task!(PHASES, "request"));
    });
    compile_library(&[program("nvtx_payloads.c")], &traced.folder().join("library.so"));
    assert_eq!(traced.run_both().map(|it| it.trace().shape()), ["request", "(unnamed), request"]);
}

#[test]
fn pythons_nvtx_package_is_recorded() {
    let script = r#"
import numpy, nvtx
row = numpy.array((2, "né", [0.5, 1]), [("n", "i2"), ("name", "U4"), ("pair", "f4", 2)])
with nvtx.annotate("request", domain="server", payload=1.5):
    nvtx.push_range("step", payload=row)
    nvtx.mark("token")
    nvtx.pop_range()
    nvtx.end_range(nvtx.start_range("waiting", payload=[1, 2, 3]))
"#;
    let python = component("venv").join("bin/python");
    let trace = Program::external([python, "-c".into(), script.into()]).run_launched().trace();
    assert_eq!(trace.shape(), "request(step, waiting)");
    assert_eq!(
        (trace.one("request").scope.as_str(), &trace.one("request").attributes["nvtx.payload"]),
        ("server", &json!(1.5))
    );
    assert_eq!(trace.one("step").events[0].0, "token");
    assert_eq!(
        payload(&trace.one("step").attributes),
        json!({"n": 2, "name": "né", "pair": [0.5, 1.0]})
    );
    assert_eq!(payload(&trace.one("waiting").attributes), json!({"size": 3, "data": [1, 2, 3]}));
}

#[test]
fn xlas_ranges_keep_their_names_and_share_a_row_with_their_keys_as_attributes() {
    let script = r#"
import nvtx
for op in range(3):
    with nvtx.annotate(f"Thunk:#hlo_op=fusion.{op},hlo_module=jit_f#", domain="TSL"):
        pass
"#;
    let program =
        Program::external([component("venv").join("bin/python"), "-c".into(), script.into()]);
    let trace = program.run_launched().trace();
    let keys = &trace.one("Thunk:#hlo_op=fusion.1,hlo_module=jit_f#").attributes;
    assert_eq!([&keys["hlo_op"], &keys["hlo_module"]], ["fusion.1", "jit_f"]);
    let rows = &crate::viewing::json_report(program.folder(), &["launched.jsonl"])["markers"];
    assert_eq!(
        [&rows[0]["name"], &rows[0]["calls"], &rows[1]],
        [&json!("Thunk"), &json!(3), &Value::Null]
    );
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
