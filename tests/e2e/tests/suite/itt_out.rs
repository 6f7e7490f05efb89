//! Markers through Intel's ittnotify, to another collector.

use std::fs;
use std::path::PathBuf;

use kernspan::{event, span, task};
use kernspan_tests::Program;
use tracing_subscriber::prelude::*;

use crate::c_programs::{ITT, compile_library, program};
use crate::{OPS, PHASES};

fn with_collector(program: Program, source: PathBuf) -> Program {
    let collector = program.folder().join("collector.so");
    compile_library(&[source], &collector);
    program.env("INTEL_LIBITTNOTIFY64", collector).env("INTEL_LIBITTNOTIFY_LOG_DIR", ".")
}

/// Takes the task and metadata lines out of the reference collector's log.
fn take_reference_log(program: &Program) -> Vec<String> {
    let files = fs::read_dir(program.folder()).unwrap().map(|entry| entry.unwrap().path());
    let log =
        files.into_iter().find(|path| path.extension().is_some_and(|end| end == "log")).unwrap();
    let text = fs::read_to_string(&log).unwrap();
    fs::remove_file(log).unwrap();
    let calls = text.lines().filter(|line| !line.contains("_create("));
    calls
        .map(|line| line.replace("[INFO] __itt_", "").replace("(...) - function args:", ""))
        .collect()
}

#[test]
fn intels_reference_collector_sees_markers_with_and_without_init() {
    let program = Program::new(|| {
        let _session = std::env::var_os("KERNSPAN_OUTPUT").map(|_| kernspan::init().unwrap());
        let request = task!(PHASES, "request", tokens = 16u32, offset = -2);
        for name in ["a", "b"] {
            drop(task!(OPS, name, ratio = 0.5));
        }
        request.record("cached", true);
    });
    let program = with_collector(program, ITT.join("src/ittnotify_refcol/itt_refcol_impl.c"));
    let expected = [
        "task_begin domain=test::phases handle=request",
        "metadata_add domain=test::phases metadata_size=1 metadata[]=16;",
        "metadata_add domain=test::phases metadata_size=1 metadata[]=-2;",
        "task_begin domain=test::op handle=a",
        "metadata_add domain=test::op metadata_size=1 metadata[]=0.500000;",
        "task_end domain=test::op",
        "task_begin domain=test::op handle=b",
        "metadata_add domain=test::op metadata_size=1 metadata[]=0.500000;",
        "task_end domain=test::op",
        "metadata_add domain=test::phases metadata_size=1 metadata[]=1;",
        "task_end domain=test::phases",
    ];
    assert_eq!(program.run().succeeded().stderr, "");
    assert_eq!(take_reference_log(&program), expected);
    for run in [Program::run_alone, Program::run_launched] {
        assert_eq!(run(&program).said_once("names another tool").trace().shape(), "request(a, b)");
        assert_eq!(take_reference_log(&program), expected);
    }
}

#[test]
fn spans_are_overlapped_tasks_and_metadata_finds_its_task() {
    kernspan::domain!(OFF = "switched::off");
    let traced = Program::new(|| {
        let (a, b) = (span!(PHASES, "a", model = "minilm"), span!(PHASES, "b"));
        let outer = task!(OPS, "outer");
        let inner = task!(OPS, "inner");
        outer.fail("no luck");
        event!(OPS, "token");
        drop((task!(OFF, "hidden"), inner, outer));
        std::thread::spawn(|| drop(a)).join().unwrap();
        drop(b);
        tracing_subscriber::registry().with(kernspan::layer()).init();
        tracing::info_span!(target: "app", "traced", user = "ann").in_scope(|| ());
    });
    let expected = [
        "begin overlapped #0 test::phases a",
        "text #0 model=minilm (6)",
        "begin overlapped #1 test::phases b",
        "begin #2 test::op outer",
        "begin #3 test::op inner",
        "text #2 error=no luck (7)",
        "marker test::op token",
        "end test::op",
        "end test::op",
        "end overlapped #0",
        "end overlapped #1",
        "begin #4 app traced",
        "text #4 user=ann (3)",
        "end app",
    ];
    let outcome = with_collector(traced, program("logging_collector.c")).run();
    assert_eq!(outcome.succeeded().stderr.lines().collect::<Vec<_>>(), expected);
}
