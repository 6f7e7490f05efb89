//! `--keep slow`. Most cases keep by failure or by asking, so that a loaded machine changes nothing.

use std::time::Duration;

use kernspan::{SpanContext, task};
use kernspan_gpu_client::{Arg, Gpu};
use kernspan_tests::{Program, Receiver, Span, Trace};
use serde_json::json;

use crate::{OPS, PHASES, UNSAMPLED_TRACEPARENT, in_session};

/// Nothing is slow, and there is no baseline.
pub fn keeping_nothing(program: Program) -> Program {
    let program = program.env("KERNSPAN_KEEP", "slow").env("KERNSPAN_KEEP_BASELINE", "0");
    program.env("KERNSPAN_SLOW_OVER", "1h")
}

fn request(name: &str, inside: impl FnOnce(&kernspan::Task)) {
    let _request = task!(PHASES, name);
    let _phase = task!(PHASES, "phase");
    let op = task!(OPS, "op");
    drop(task!(OPS, "inner"));
    inside(&op);
}

fn kept(span: &Span) -> Option<&str> {
    span.attributes["kernspan.kept"].as_str()
}

#[test]
fn requests_that_fail_or_ask_are_whole_and_the_others_are_outlines() {
    let program = Program::new(|| {
        let session = kernspan::init().unwrap();
        request("plain", |_| {});
        request("failing", |op| op.fail("no memory"));
        request("asking", |_| kernspan::keep());
        request("marked", |op| op.record("kernspan.keep", true));
        request("unmarked", |op| op.record("kernspan.keep", false));
        let totals = session.shutdown();
        assert_eq!((totals.exported, totals.folded, totals.dropped), (16, 4, 0));
    });
    for outcome in keeping_nothing(program).run_both() {
        let trace = outcome.trace();
        let whole = "(phase(op(inner)))";
        assert_eq!(
            trace.shape(),
            format!("plain(phase), failing{whole}, asking{whole}, marked{whole}, unmarked(phase)")
        );
        let reasons = ["plain", "failing", "asking", "marked"].map(|name| kept(trace.one(name)));
        assert_eq!(reasons, [None, Some("failed"), Some("asked"), Some("asked")]);
        assert_eq!(trace.named("phase").next().unwrap().attributes["kernspan.folded.spans"], 2);
        assert!(outcome.start_lines.contains("keep slow (over 3600s)"), "{}", outcome.start_lines);
    }
}

#[test]
fn device_work_is_kept_with_its_request_or_summed_onto_its_phase() {
    let program = in_session(|| {
        let gpu = Gpu::open(0).unwrap();
        let (mut stream, buffer) = (gpu.stream().unwrap(), gpu.buffer(4096).unwrap());
        for name in ["plain", "asking"] {
            request(name, |_| {
                stream.upload(&buffer, &[0u32; 1024]).unwrap();
                stream.launch("spin", [1; 3], &[Arg::U64(200_000_000)]).unwrap();
                stream.launch("quick", [1; 3], &[]).unwrap();
                (name == "asking").then(kernspan::keep);
                stream.synchronize().unwrap();
            });
        }
    });
    for outcome in keeping_nothing(program).on_soft_gpu().run_both() {
        let trace = outcome.trace().without_calls();
        let whole = "asking(phase(op(inner, copy H2D, spin, quick)))";
        assert!(trace.shape().ends_with(&format!("plain(phase), {whole}")), "{}", trace.shape());
        let sums = &trace.named("phase").next().unwrap().attributes;
        assert_eq!(sums["kernspan.folded.kernels"], 2);
        assert_eq!(sums["kernspan.folded.bytes"], 4096);
        assert_eq!(sums["kernspan.folded.top_kernels"][0], "spin");
        assert!(sums["kernspan.folded.gpu_time_ns"].as_u64().unwrap() >= 199_000_000);
    }
}

#[test]
fn a_request_over_the_limit_is_kept_unless_it_is_large() {
    let program = Program::new(|| {
        let builder = kernspan::builder().keep_slow().setting("KERNSPAN_KEEP_BASELINE", "0%");
        let builder = builder.setting("KERNSPAN_SLOW_OVER", "10ms");
        let _session = builder.setting("KERNSPAN_SIZE_FIELD", "tokens").init().unwrap();
        for (name, tokens) in [("stalled", 1), ("long", 100_000)] {
            let request = task!(PHASES, name);
            let _op = task!(OPS, "op");
            std::thread::sleep(Duration::from_millis(20));
            request.record("tokens", tokens);
        }
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), "stalled(op), long");
    assert_eq!(kept(trace.one("stalled")), Some("slow"));
    assert_eq!(trace.one("long").attributes["kernspan.size"], 100_000);
}

#[test]
fn an_outlier_under_an_unsampled_parent_is_exported_and_the_others_are_not() {
    let program = Program::new(|| {
        let session = kernspan::init().unwrap();
        let _entered = UNSAMPLED_TRACEPARENT.parse::<SpanContext>().unwrap().enter();
        request("plain", |_| {});
        request("failing", |op| op.fail("no memory"));
        let totals = session.shutdown();
        assert_eq!((totals.exported, totals.folded, totals.dropped), (4, 4, 0));
    });
    for outcome in keeping_nothing(program).run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "^failing(phase(op(inner)))");
        assert!(trace.spans.iter().all(|span| span.flags & 1 == 1), "a backend would drop them");
    }
}

#[test]
fn under_another_sdks_root_each_outermost_marker_is_judged_by_itself() {
    use opentelemetry::trace::{Tracer, TracerProvider};
    let program = in_session(|| {
        let provider = opentelemetry_sdk::trace::SdkTracerProvider::builder().build();
        provider.tracer("web").in_span("GET /", |_| {
            request("first", |_| {});
            request("second", |_| kernspan::keep());
        });
    });
    for outcome in keeping_nothing(program).run_both() {
        assert_eq!(outcome.trace().shape(), "^first(phase), ^second(phase(op(inner)))");
    }
}

#[test]
fn a_receiver_gets_a_kept_request_whole_though_it_is_over_the_rate() {
    let receiver = Receiver::start();
    let program = in_session(|| {
        for name in ["first", "second"] {
            let _request = task!(PHASES, name);
            (0..1000).for_each(|_| drop(task!(OPS, "op")));
            kernspan::keep();
        }
    });
    let program = keeping_nothing(program).env("KERNSPAN_DETAIL_RATE", "1");
    let outcome = program.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url()).run();
    outcome.succeeded().said_once("kernspan.not_kept");
    let trace = receiver.trace();
    assert_eq!(trace.named("op").count(), 1000);
    let second = &trace.one("second").attributes;
    assert_eq!(
        [&second["kernspan.not_kept"], &second["kernspan.folded.spans"]],
        [&json!("asked"), &json!(1000)]
    );
}

#[test]
fn work_that_outlives_its_request_is_judged_by_itself() {
    let program = in_session(|| {
        let flush = || kernspan_probe::process::request_flush(crate::PATIENT).unwrap();
        let request = kernspan::span!(PHASES, "request");
        let parent = request.context().unwrap();
        let job = |name: &'static str| {
            let _entered = parent.enter();
            kernspan::span!(OPS, name)
        };
        let (failing, plain) = (job("failing"), job("plain"));
        for job in [&failing, &plain] {
            let _entered = job.enter();
            drop(task!(OPS, "early"));
        }
        drop(request);
        flush();
        std::thread::spawn(move || {
            let _entered = parent.enter();
            let _job = task!(OPS, "asking");
            drop(task!(OPS, "late"));
            flush();
            kernspan::keep();
        })
        .join()
        .unwrap();
        failing.fail("no luck");
    });
    for outcome in keeping_nothing(program).run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "request(failing(early), folded, asking(late))");
        let reasons = ["request", "failing", "asking"].map(|name| kept(trace.one(name)));
        assert_eq!(reasons, [None, Some("failed"), Some("asked")]);
    }
}

fn launch(program: &Program, options: &str) -> (Option<i32>, String) {
    let launcher = kernspan_tests::built("kernspan");
    let words = [launcher.to_str().unwrap(), "run", "-o", "t.otlp"].into_iter();
    let words: Vec<_> = words.chain(options.split(' ')).chain(["--"]).map(AsRef::as_ref).collect();
    let output = program.command(&words).env("COLUMNS", "200").output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn the_launchers_table_counts_what_its_file_leaves_out() {
    let program = Program::new(|| (0..37).for_each(|_| request("request", |_| {})));
    let (status, said) = launch(&program, "--keep SLOW --slow-over 1h");
    assert_eq!(status, Some(0), "{said}");
    let row = said.lines().find(|line| line.contains("inner")).unwrap();
    assert!(row.split_whitespace().any(|cell| cell == "37"), "{said}");
    let trace = Trace::read(&program.folder().join("t.otlp"));
    let reasons: Vec<_> = trace.named("request").map(kept).collect();
    assert_eq!(reasons[..5], [Some("baseline"); 5]);
    assert_eq!(trace.named("inner").count(), reasons.iter().flatten().count());
    assert!(reasons.len() == 37 && trace.named("inner").count() < 10);
}

#[test]
fn bad_settings_are_named() {
    let program = Program::external(["true"]);
    for (program, options, complaint) in [
        (program.clone(), "--slow-over 1s", "need --keep slow"),
        (program.clone(), "--keep slow --slow-over soon", "or a time such as"),
        (program.env("KERNSPAN_KEEP", "some"), "--no-report", "KERNSPAN_KEEP must be all or slow"),
    ] {
        let (status, said) = launch(&program, options);
        assert!(status == Some(125) && said.contains(complaint), "{options}: {said}");
    }
}

#[test]
fn a_request_that_a_crash_cuts_short_is_kept() {
    let program = Program::new(|| request("request", |_| std::process::abort()));
    let trace = keeping_nothing(program).run_launched().trace_so_far();
    assert_eq!(trace.shape(), "request(phase(op(inner)))");
    assert_eq!(kept(trace.one("request")), Some("failed"));
}
