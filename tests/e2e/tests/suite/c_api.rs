//! `kernspan.h` and `libkernspan.so`, as `kernspan install-c` and pkg-config give them.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use kernspan::task;
use kernspan_tests::{Program, built, in_repository};
use opentelemetry::trace::{Tracer, TracerProvider};
use serde_json::json;

use crate::c_programs::{function, program};
use crate::itt_api::samples;
use crate::itt_out::{take_reference_log, with_reference_collector};
use crate::stable_names::markers;
use crate::{PHASES, REMOTE_SPAN, REMOTE_TRACE, TRACEPARENT, in_session, level_zero_start};

const WARNINGS: &str = "-Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror";

/// Its name has a space, which the pkg-config file must carry.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c prefix");
    let installed = Command::new(built("kernspan")).arg("install-c").arg(&prefix).output().unwrap();
    assert_eq!(installed.stdout, format!("{}/lib/pkgconfig\n", prefix.display()).as_bytes());
    prefix
});

static CASES: LazyLock<PathBuf> =
    LazyLock::new(|| compile("c++ -std=c++17 -rdynamic", &program("c_api.cpp"), "cases"));

/// As `make` would run it, so that pkg-config's quoting is undone.
pub fn compile(compiler: &str, source: &Path, name: &str) -> PathBuf {
    let line = format!(
        r#"eval "{compiler} {WARNINGS} \"\$0\" -o \"\$1\" -pthread -ldl $(pkg-config --cflags --libs kernspan)""#
    );
    let (mut shell, output) = (Command::new("sh"), PREFIX.join(name));
    shell.args(["-c", &line]).arg(source).arg(&output);
    let compiled = shell.env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig")).output().unwrap();
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
    output
}

fn case(name: &str) -> Program {
    Program::external([CASES.as_os_str(), name.as_ref()])
}

fn example(compiler: &str, file: &str) -> PathBuf {
    compile(compiler, &in_repository("examples/c").join(file), &file.replace('.', "_"))
}

fn keeps_its_names(program: &Program, lock: &str) {
    let checked =
        markers(&[&program.folder().join("launched.jsonl")], "--check", &in_repository(lock));
    assert_eq!(checked.succeeded().stdout, "");
}

#[test]
fn the_c_example_continues_its_callers_trace_on_a_worker() {
    let worker = example("cc -std=c99", "worker.c");
    let program = Program::external([worker.as_os_str(), TRACEPARENT.as_ref()]);
    let outcome = program.run_launched();
    let trace = outcome.trace();
    assert_eq!(trace.shape(), "^request(inference(matmul, matmul))");
    let request = trace.one("request");
    assert_eq!((request.trace_id, request.parent), (REMOTE_TRACE, REMOTE_SPAN));
    assert_eq!(
        outcome.printed("traceparent"),
        format!("00-{REMOTE_TRACE:032x}-{:016x}-01", request.id)
    );
    keeps_its_names(&program, "examples/c/worker.lock");

    let alone = program.run();
    assert_eq!(alone.succeeded().stdout, format!("result={}\n", outcome.printed("result")));
    assert_eq!(alone.stderr, "");
}

#[test]
fn the_cpp_example_shows_each_step_in_its_members_traces() {
    let program = Program::external([example("c++ -std=c++20", "batching.cpp")]);
    let outcome = program.run_launched();
    let trace = outcome.trace();
    assert_eq!(outcome.stdout, "hi\ngpu\n");
    let requests = "request(preprocess, queue, decode, decode, decode), request(preprocess), \
                    request(preprocess, queue, decode, decode), ";
    assert!(trace.shape().starts_with(requests), "{}", trace.shape());
    let errors: Vec<_> = trace.spans.iter().filter_map(|span| span.error.as_deref()).collect();
    assert_eq!(errors, ["the prompt is empty", "exception"]);
    let steps: Vec<_> = trace.named("reverse").map(|op| trace.parent(op).unwrap()).collect();
    assert_eq!(Vec::from_iter(steps.iter().map(|step| step.links.len())), [2, 2, 1]);
    assert!(trace.named("queue").all(|wait| wait.end <= steps[0].start));
    keeps_its_names(&program, "examples/c/batching.lock");
}

#[test]
fn fields_events_counters_and_errors_keep_their_types() {
    let trace = case("fields").run_launched().trace();
    let task = trace.one("task");
    let expected = json!({
        "bool": true, "int": -1, "uint": u64::MAX.to_string(), "float": 0.5, "enum": 3,
        "literal": "text", "owned": "owned", "view": "abc", "null": "", "bytes": "\u{fffd}\x1b",
        "replaced": 2, "thread.id": task.attributes["thread.id"],
    });
    assert_eq!((&*task.scope, &task.attributes), ("test::op", &expected));
    assert_eq!(task.events, [("token".to_owned(), json!({"id": 17}))]);
    assert_eq!(task.error.as_deref(), Some("no luck"));
    assert_eq!(samples(&trace, "depth"), [json!(-3), json!(0.5)]);
}

#[test]
fn a_buffer_that_is_reused_gives_each_of_its_names() {
    let expected = format!("layer 0, layer 1, layer 2, {}", "x".repeat(4096));
    assert_eq!(case("names").run_launched().trace().shape(), expected);
}

#[test]
fn a_parent_is_named_entered_or_none() {
    let trace = case("parents").run_launched().trace();
    assert_eq!(trace.shape(), "outer, ^named, root, ^entered");
    for span in [trace.one("named"), trace.one("entered")] {
        assert_eq!((span.trace_id, span.parent, span.flags), (REMOTE_TRACE, REMOTE_SPAN, 0x301));
    }
}

#[test]
fn flags_and_a_tracestate_follow_copies_of_a_context() {
    let trace = case("states").run_launched().trace();
    let found = trace.spans.iter().map(|span| (&*span.name, span.flags as u8, &*span.trace_state));
    let state = "ot=th:8,acme=1";
    assert_eq!(
        Vec::from_iter(found),
        [("request", 3, state), ("op", 3, state), ("same ids", 1, "")]
    );
}

#[test]
fn a_span_moves_to_another_thread_and_ends_there() {
    let trace = case("threads").run_launched().trace();
    assert_eq!(trace.shape(), "request(op)");
    let request = trace.one("request");
    assert_eq!((&request.attributes["late"], &request.error), (&json!(true), &None));
    assert_eq!(request.events[0].0, "arrived");
}

#[test]
fn only_markers_that_an_exception_ends_fail() {
    let trace = case("exceptions").run_launched().trace();
    let errors =
        Vec::from_iter(trace.spans.iter().map(|span| (&*span.name, span.error.as_deref())));
    let expected = [
        ("catcher", None),
        ("described", Some("its own words")),
        ("thrower", Some("exception")),
        ("in unwinding", None),
    ];
    assert_eq!(errors, expected);
}

#[test]
fn nulls_a_second_end_and_an_end_on_the_wrong_thread_harm_no_other_marker() {
    let outcome = case("misuse").run_launched();
    let trace = outcome.said_once("used on another thread").trace();
    assert_eq!(trace.shape(), ", strayed, first(second(third))");
    assert_eq!(trace.one("").scope, "(no domain)");
    assert_eq!(trace.one("strayed").attributes["kernspan.unfinished"], true);
    assert!(trace.spans.iter().all(|span| span.error.is_none()));
}

#[test]
fn domains_and_pauses_switch_markers_off() {
    let program = case("switches").env("KERNSPAN_DOMAINS", "-test::op");
    assert_eq!(program.run_launched().trace().shape(), "request(phase)");
}

#[test]
fn with_no_launcher_nothing_is_said_or_written() {
    let program = case("untraced");
    assert_eq!(program.run().succeeded().stderr, "");
    assert_eq!(fs::read_dir(program.folder()).unwrap().count(), 0);
}

#[test]
fn a_request_is_kept_through_its_span_its_member_or_from_inside() {
    let program = case("keeping").env("KERNSPAN_KEEP", "slow").env("KERNSPAN_SLOW_OVER", "1000s");
    let trace = program.run_launched().trace();
    let asked = trace.named("request").filter(|it| it.attributes["kernspan.kept"] == "asked");
    assert_eq!(Vec::from_iter(asked.map(|it| it.attributes["index"].clone())), [2000, 2001, 2002]);
}

#[test]
fn a_forked_child_goes_under_its_parents_marker() {
    assert_eq!(case("forking").run_launched().trace().shape(), "parent(child)");
}

#[test]
fn device_work_goes_under_the_marker_that_launched_it() {
    let program = case("device").on_soft_gpu();
    level_zero_start::compile_client(&program.folder().join("level_zero.so"));
    let trace = program.run_launched().trace().without_calls();
    assert_eq!(trace.shape(), "request(op(copy H2D, copy D2H))");
}

#[test]
fn an_itt_collector_gets_markers_once_with_and_without_the_launcher() {
    let program = with_reference_collector(case("nested"));
    let expected = [
        "task_begin domain=test::phases handle=request",
        "metadata_add domain=test::phases metadata_size=1 metadata[]=16;",
        "task_begin domain=test::op handle=matmul",
        "task_end domain=test::op",
        "task_end domain=test::phases",
    ];
    program.run().succeeded();
    assert_eq!(take_reference_log(&program), expected);
    assert_eq!(program.run_launched().trace().shape(), "request(matmul)");
    assert_eq!(take_reference_log(&program), expected);
}

#[test]
fn a_plugin_joins_the_session_and_the_spans_of_a_rust_program() {
    let host = in_session(|| {
        // SAFETY: that is its type.
        let nested = unsafe { function::<extern "C" fn()>(c"./plugin.so", c"nested") };
        drop((task!(PHASES, "host"), nested()));
        let provider = opentelemetry_sdk::trace::SdkTracerProvider::builder().build();
        provider.tracer("test").in_span("theirs", |_| nested());
    });
    let plugin = compile("c++ -std=c++17 -shared -fPIC", &program("c_api.cpp"), "plugin.so");
    fs::copy(plugin, host.folder().join("plugin.so")).unwrap();
    for outcome in host.run_both() {
        assert_eq!(outcome.trace().shape(), "host(request(matmul)), ^request(matmul)");
    }
}

/// Programs that are already linked need each of these for ever.
#[test]
fn the_library_exports_its_functions_and_nothing_else() {
    let mut nm = Command::new("nm");
    let listed = nm.args(["-Dj", "--defined-only"]).arg(PREFIX.join("lib/libkernspan.so")).output();
    let expected = "begin begin_batch context_of counter end enter enter_context event fail \
                    format_traceparent format_tracestate init is_on keep name_thread on_cuda_stream \
                    parse_traceparent queue record set_paused shutdown with_tracestate";
    let expected = expected.split(' ').map(|name| format!("kernspan_{name}\n"));
    assert_eq!(String::from_utf8(listed.unwrap().stdout).unwrap(), String::from_iter(expected));
}

#[test]
fn the_header_has_the_vocabulary_of_the_rust_sdk() {
    let constants = |file: &str, start: &str| -> BTreeSet<_> {
        let text = fs::read_to_string(in_repository(file)).unwrap();
        let pair = |line: &str| {
            let name = line.strip_prefix(start)?.split([' ', ':']).next()?;
            Some((name.to_owned(), line.split('"').nth(1)?.to_owned()))
        };
        text.lines().filter_map(pair).collect()
    };
    let in_c = constants("c-api/include/kernspan.h", "#define KERNSPAN_NAME_");
    assert!(in_c.contains(&("DECODE".into(), kernspan::names::DECODE.into())));
    assert_eq!(in_c, constants("sdk/src/names.rs", "pub const "));
}

#[test]
fn installing_again_leaves_a_loaded_library_alone_and_a_bad_prefix_is_named() {
    let install =
        |prefix: &str| Program::external([built("kernspan"), "install-c".into(), prefix.into()]);
    let first = install("prefix");
    first.run().succeeded();
    let library = first.folder().join("prefix/lib/libkernspan.so");
    let in_use = fs::File::open(&library).unwrap();
    first.run().succeeded();
    let inode = |file: fs::Metadata| std::os::unix::fs::MetadataExt::ino(&file);
    assert_ne!(inode(in_use.metadata().unwrap()), inode(library.metadata().unwrap()));

    for (prefix, cause) in [("a:b", "a path with `:`"), ("/dev/null", "cannot write /dev/null/lib")]
    {
        let program = install(prefix);
        assert_eq!(program.run().said_once(cause).status.code(), Some(125));
        assert_eq!(fs::read_dir(program.folder()).unwrap().count(), 0);
    }
}

#[test]
fn a_task_is_timed_on_its_first_stream_and_other_markers_on_none() {
    let program = crate::cuda::with_cuda(case("timed")).env("KERNSPAN_GPU", "steps");
    let trace = program.run_launched().trace();
    assert_eq!(trace.without_calls().spans.len(), 4);
    let step = trace.one("forward on GPU");
    assert_eq!(step.attributes["gpu.stream.id"], 13);
    assert_eq!(trace.parent(step).unwrap().attributes["tokens"], 16);
    program.run().succeeded();
}
