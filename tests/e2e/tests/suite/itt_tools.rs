//! Tools that preload their ITT collector and name it with no folder, as unitrace does.

use std::ffi::OsStr;
use std::fs;

use kernspan::{FutureExt, span, task};
use kernspan_tests::{Outcome, Program, built};
use serde_json::Value;

use crate::c_programs::{compile_library, program};
use crate::itt_in::{call, marker, with_library};
use crate::{OPS, PHASES, this_test_again};

/// Its child must still reach the tool.
fn traced() -> Program {
    with_library(Program::new(|| {
        if std::env::var_os("IS_CHILD").is_some() {
            return drop(task!(parent: None, OPS, "child"));
        }
        let _session = std::env::var_os("KERNSPAN_OUTPUT").map(|_| kernspan::init().unwrap());
        let outer = task!(PHASES, "outer");
        let request =
            async { call(c"nested", marker) }.in_span(span!(PHASES, "request", tokens = 3));
        futures_executor::block_on(request);
        drop(outer);
        assert!(this_test_again().env("IS_CHILD", "1").status().unwrap().success());
    }))
}

/// Runs it with `init()` under the tool, and with the launcher inside the tool, outside it, and both.
fn in_each_order(traced: &Program, tool: &[&str], check: impl Fn(&Outcome)) {
    let launcher = built("kernspan");
    let launcher = [launcher.to_str().unwrap(), "run", "--no-report", "-o", "trace.otlp", "--"];
    for before in [
        [&["env", "KERNSPAN_OUTPUT=trace.otlp"], tool].concat(),
        [tool, &launcher].concat(),
        [&launcher, tool].concat(),
        [&launcher[..3], &["-o", "outer.otlp", "--"], tool, &launcher].concat(),
    ] {
        let words = Vec::from_iter(before.iter().map(OsStr::new));
        let outcome = traced.finish(&mut traced.command(&words), "trace.otlp");
        let shape = outcome.trace().shape();
        assert!(shape.starts_with("outer(request(library task(marker)))"), "{before:?}: {shape}");
        assert!(!outcome.stderr.contains("not traced"), "{}", outcome.stderr);
        check(&outcome);
        fs::remove_file(traced.folder().join("trace.otlp")).unwrap();
    }
}

#[test]
fn a_preloaded_collector_and_ours_both_record_in_each_order() {
    let traced = traced();
    let collector = traced.folder().join("libtool.so");
    compile_library(&[program("logging_collector.c")], &collector);
    let script = r#"INTEL_LIBITTNOTIFY64=libtool.so LD_PRELOAD="$LD_PRELOAD:$0" exec "$@""#;
    in_each_order(&traced, &["sh", "-c", script, collector.to_str().unwrap()], |outcome| {
        for name in
            ["test::phases outer", "lib::op library task", "test::op marker", "test::op child"]
        {
            outcome.said_once(name);
        }
    });
}

#[test]
#[ignore = "needs Intel's unitrace, in the variable UNITRACE"]
fn unitrace_shows_async_spans_with_their_fields_in_each_order() {
    let traced = traced().on_soft_gpu();
    let unitrace = std::env::var("UNITRACE").expect("UNITRACE names no program");
    in_each_order(&traced, &[&unitrace, "--chrome-itt-logging"], |_| {
        let mut events = Vec::new();
        for file in fs::read_dir(traced.folder()).unwrap().map(|entry| entry.unwrap().path()) {
            if file.extension().is_some_and(|it| it == "json") {
                let log: Value =
                    serde_json::from_slice(&fs::read(&file).unwrap()).unwrap_or_default();
                events.extend(log["traceEvents"].as_array().cloned().unwrap_or_default());
                fs::remove_file(file).unwrap();
            }
        }
        let named = |name: &str| {
            let is_it = |it: &&Value| it["name"].as_str().is_some_and(|it| it.ends_with(name));
            Vec::from_iter(events.iter().filter(is_it))
        };
        let counts = ["::outer", "::library task", "::marker", "::child"].map(|it| named(it).len());
        assert_eq!(counts, [1; 4], "{events:#?}");
        let time = |it: &Value| {
            [it["ts"].as_f64().unwrap(), it["ts"].as_f64().unwrap() + it["dur"].as_f64().unwrap()]
        };
        let (requests, [start, end]) = (named("::request"), time(named("::library task")[0]));
        assert!(
            requests.iter().any(|it| time(it)[0] <= start && end <= time(it)[1]),
            "{requests:#?}"
        );
        let has_field = |it: &&Value| it["args"].get("tokens").is_some();
        assert!(
            requests.iter().any(has_field) && !named("::outer").iter().any(has_field),
            "{events:#?}"
        );
    });
}
