//! Markers through Intel's ittnotify, to another collector.

use std::fs;
use std::path::PathBuf;

use kernspan::{counter, event, span, task};
use kernspan_tests::Program;
use tracing_subscriber::prelude::*;

use crate::c_programs::{ITT, compile_library, program};
use crate::itt_api::samples;
use crate::itt_in::{call, marker, with_library};
use crate::{OPS, PHASES};

fn with_collector(program: Program, source: PathBuf) -> Program {
    let collector = program.folder().join("collector.so");
    compile_library(&[source], &collector);
    program.env("INTEL_LIBITTNOTIFY64", collector).env("INTEL_LIBITTNOTIFY_LOG_DIR", ".")
}

/// Takes the task and metadata lines out of the reference collector's log.
pub fn take_reference_log(program: &Program) -> Vec<String> {
    let files = fs::read_dir(program.folder()).unwrap().map(|entry| entry.unwrap().path());
    let log =
        files.into_iter().find(|path| path.extension().is_some_and(|end| end == "log")).unwrap();
    let text = fs::read_to_string(&log).unwrap();
    fs::remove_file(log).unwrap();
    let calls = text.lines().filter(|line| !line.contains("_create"));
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
    let program = with_reference_collector(program);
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
        assert_eq!(run(&program).trace().shape(), "request(a, b)");
        assert_eq!(take_reference_log(&program), expected);
    }
}

pub fn with_reference_collector(program: Program) -> Program {
    with_collector(program, ITT.join("src/ittnotify_refcol/itt_refcol_impl.c"))
}

/// A marker with lists, as Python makes them.
pub fn marker_with_lists() {
    use kernspan_probe::{Items, Name, Value};
    let list = |items: &[Option<Value<'_>>]| {
        let mut bytes = Vec::new();
        items.iter().for_each(|item| Items::push(&mut bytes, *item));
        bytes
    };
    let (flags, texts) = (list(&[Some(Value::Bool(true))]), list(&[Some(Value::Text(b"a")), None]));
    let numbers = Vec::from_iter((0..500).flat_map(i64::to_ne_bytes));
    let fields = [
        ("flags", Value::Items(&flags)),
        ("texts", Value::Items(&texts)),
        ("ids", Value::Ints(&numbers)),
    ];
    let fields = fields.map(|(key, value)| (Name::inline(key.as_bytes()), value));
    kernspan::__private::annotate_task(
        &task!(OPS, "lists"),
        kernspan_probe::writer::Annotation::Fields(&fields),
    );
}

#[test]
fn a_collector_gets_lists_as_text() {
    let traced = with_collector(Program::new(marker_with_lists), program("logging_collector.c"));
    let outcome = traced.run();
    let ids = format!("ids={:?}", Vec::from_iter(0..500));
    outcome.succeeded().said_once("flags=[true]").said_once(r#"texts=["a", null]"#).said_once(&ids);
    with_reference_collector(traced).run().succeeded();
}

#[test]
fn the_reference_collector_behind_ours_sees_what_it_sees_alone() {
    let program = with_reference_collector(with_library(Program::new(|| {
        let _session = std::env::var_os("KERNSPAN_OUTPUT").map(|_| kernspan::init().unwrap());
        if std::env::var_os("KERNSPAN_ENGINE").is_none() {
            let inherited = std::env::var("INTEL_LIBITTNOTIFY64").unwrap();
            assert!(inherited.ends_with("/collector.so"), "children would lose their collector");
        }
        let _request = task!(PHASES, "request");
        for function in [c"nested", c"every_type", c"counters", c"instants"] {
            call(function, marker);
        }
        // This crate shares its copy of ittnotify with the SDK.
        let domain = ittapi::Domain::new("rust::op");
        drop(ittapi::Task::begin(&domain, "rust task"));
        counter!(OPS, "queue", 3u8);
        kernspan::pause();
        marker();
        kernspan::resume();
    })));
    // Alone it has no timestamps to give.
    let take_log = || {
        let lines = take_reference_log(&program).into_iter();
        Vec::from_iter(lines.map(|line| line.split(", time_begin").next().unwrap().to_owned()))
    };
    program.run().succeeded();
    let alone = take_log();
    for text in ["library task", "1 two 3.5 4 5 6 7", "queue counter_value=3", "pause(", "resume("]
    {
        assert_eq!(
            alone.iter().filter(|line| line.contains(text)).count(),
            1,
            "{text}: {alone:#?}"
        );
    }
    for run in [Program::run_alone, Program::run_launched] {
        let outcome = run(&program);
        let trace = outcome.trace();
        assert_eq!(take_log(), alone, "{}", outcome.stderr);
        let tree = "request(library task(marker), task, task(tick, load, tick, frame, frame, frame), rust task)";
        assert!(trace.shape().replace("earlier, ", "").starts_with(tree), "{}", trace.shape());
        assert_eq!(trace.named("task").next().unwrap().attributes["itt.metadata"], "as it is");
        assert_eq!([samples(&trace, "offset"), samples(&trace, "queue")], [[-3], [3]]);
    }
}

#[test]
fn a_collector_that_cannot_be_loaded_is_named_and_ours_goes_on() {
    let program = with_library(Program::new(|| call(c"nested", marker)));
    let outcome = program.env("INTEL_LIBITTNOTIFY64", "./missing.so").run_launched();
    assert_eq!(outcome.said_once("missing.so").trace().shape(), "library task(marker)");
}

#[test]
fn spans_are_overlapped_tasks_and_scoped_ones_while_entered_and_metadata_finds_its_task() {
    kernspan::domain!(OFF = "switched::off");
    let traced = Program::new(|| {
        kernspan::name_thread("decoder");
        let (a, b) = (span!(PHASES, "a", model = "minilm"), span!(PHASES, "b"));
        let outer = task!(OPS, "outer");
        let inner = task!(OPS, "inner");
        outer.fail("no luck");
        event!(OPS, "token");
        drop((task!(OFF, "hidden"), inner, outer));
        std::thread::spawn(|| drop(a)).join().unwrap();
        b.in_scope(|| ());
        drop(b);
        tracing_subscriber::registry().with(kernspan::layer()).init();
        tracing::info_span!(target: "app", "traced", user = "ann").in_scope(|| ());
    });
    let expected = [
        "thread decoder",
        "begin overlapped #0 test::phases a",
        "begin #1 test::phases a",
        "text #0 model=minilm (6)",
        "end test::phases",
        "begin overlapped #2 test::phases b",
        "begin #3 test::op outer",
        "begin #4 test::op inner",
        "text #3 error=no luck (7)",
        "marker test::op token",
        "end test::op",
        "end test::op",
        "end overlapped #0",
        "begin #5 test::phases b",
        "end test::phases",
        "end overlapped #2",
        "begin #6 app traced",
        "text #6 user=ann (3)",
        "end app",
    ];
    let outcome = with_collector(traced, program("logging_collector.c")).run();
    assert_eq!(outcome.succeeded().stderr.lines().collect::<Vec<_>>(), expected);
}
