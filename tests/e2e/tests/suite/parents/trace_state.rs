//! `tracestate` and the trace flags reach all that descends from a parent.

use std::collections::{BTreeSet, HashMap};

use kernspan::{FutureExt, Member, SpanContext, batch, event, span, task};
use kernspan_tests::{Program, Receiver, Span, Trace, built};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::{Tracer, TracerProvider};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::prelude::*;

use crate::c_programs::{compile_library, function, program};
use crate::keep::keeping_nothing;
use crate::processes::forked;
use crate::{OPS, PHASES, REMOTE_TRACE, flush_launcher, in_session, itt_in};

const HEADER: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-03";
const STATE: &str = "ot=th:8,acme=1";

fn remote() -> SpanContext {
    HEADER.parse::<SpanContext>().unwrap().with_tracestate(STATE)
}

fn extracted() -> opentelemetry::Context {
    let headers = [("traceparent", HEADER), ("tracestate", STATE)];
    let headers = HashMap::from(headers.map(|(key, value)| (key.to_owned(), value.to_owned())));
    TraceContextPropagator::new().extract(&headers)
}

fn carried(span: &Span) -> (u8, &str) {
    (span.flags as u8, &span.trace_state)
}

/// Spans of the remote trace have its state and flags, and no other span has.
#[track_caller]
fn check(trace: &Trace, flags: u8) {
    for span in &trace.spans {
        let expected = if span.trace_id == REMOTE_TRACE { (flags, STATE) } else { (1, "") };
        assert_eq!(carried(span), expected, "{}", span.name);
    }
}

#[test]
fn they_cross_threads_and_forks_and_come_back_out() {
    let program = in_session(|| {
        {
            let request = span!(parent: remote(), PHASES, "request");
            std::thread::scope(|scope| {
                let work = async { drop(task!(OPS, "threaded")) }.in_span(&request);
                scope.spawn(|| futures_executor::block_on(work));
            });
            let _entered = request.enter();
            let step = task!(OPS, "step");
            (0..3).for_each(|_| drop(task!(OPS, "op")));
            forked(|| drop(task!(OPS, "forked")));
            let ours = step.context().unwrap();
            assert!(ours.to_string().ends_with("-03"));
            assert_eq!(ours.tracestate().as_deref(), Some(STATE));
            assert_eq!(task!(parent: None, OPS, "apart").context().unwrap().tracestate(), None);
        }
        event!(parent: remote(), OPS, "instant");
        // The engine uses its spans again.
        std::thread::sleep(std::time::Duration::from_millis(300));
        (0..20).for_each(|_| drop(task!(OPS, "later")));
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        let shape = "^request(threaded, step(op, op, op, forked)), apart, ^instant, later";
        assert!(trace.shape().starts_with(shape), "{}", trace.shape());
        check(&trace, 3);
    }
}

#[test]
fn opentelemetrys_span_gives_them_to_markers_itt_tasks_and_nvtx_ranges() {
    let traced = itt_in::with_library(in_session(|| {
        // Its propagator would clear the other flags.
        use opentelemetry::trace::{self as otel, TraceContextExt};
        let (flags, state) = (otel::TraceFlags::new(3), STATE.parse().unwrap());
        let ids = otel::SpanContext::new(REMOTE_TRACE.into(), 7.into(), flags, true, state);
        let _attached = opentelemetry::Context::new().with_remote_span_context(ids).attach();
        SdkTracerProvider::builder().build().tracer("test").in_span("server", |_| {
            drop((task!(OPS, "task"), span!(OPS, "span")));
            itt_in::call(c"nested", itt_in::marker);
            // SAFETY: the library's functions take one callback.
            unsafe {
                function::<extern "C" fn(extern "C" fn())>(c"./nvtx.so", c"ranges")(itt_in::marker)
            }
        });
    }));
    compile_library(&[program("nvtx_library.c")], &traced.folder().join("nvtx.so"));
    for outcome in traced.run_both() {
        let trace = outcome.trace();
        for name in ["task", "span", "library task", "aten::addmm", "across threads"] {
            assert_eq!(trace.one(name).trace_id, REMOTE_TRACE);
        }
        check(&trace, 3);
    }
}

#[test]
fn the_tracing_layer_passes_them_on() {
    let program = in_session(|| {
        let tracer = SdkTracerProvider::builder().build().tracer("test");
        let only_requests = tracing_subscriber::filter::filter_fn(|it| it.name() == "request");
        let theirs = tracing_opentelemetry::layer().with_tracer(tracer).with_filter(only_requests);
        tracing_subscriber::registry().with(theirs).with(kernspan::layer()).init();
        let request = tracing::info_span!("request");
        request.set_parent(extracted()).unwrap();
        tracing::info_span!(parent: &request, "named").in_scope(|| ());
        request.in_scope(|| {
            println!("flags={}", &SpanContext::current().unwrap().to_string()[54..]);
            tracing::info_span!("detail").in_scope(|| drop(task!(OPS, "op")));
        });
    });
    let outcome = program.run_alone();
    assert_eq!(outcome.trace().shape(), "^named, ^detail(op)");
    assert_eq!(outcome.trace().one("op").trace_id, REMOTE_TRACE);
    check(&outcome.trace(), outcome.printed("flags").parse().unwrap());
}

#[test]
fn the_variables_give_them_to_roots_and_to_the_links_of_later_ones() {
    let program = in_session(|| {
        drop(task!(PHASES, "root"));
        drop(span!(parent: None, PHASES, "apart"));
    });
    let program = program.env("TRACEPARENT", HEADER).env("TRACESTATE", STATE);
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "^root, apart");
        check(&trace, 3);
    }
    let program = program.env("KERNSPAN_TRACEPARENT_TIMEOUT", "0.000001ms");
    let outcome = program.env("TRACESTATE", format!("Bad=\x1b,{STATE}")).run_alone();
    let trace = outcome.said_once("TRACESTATE has members that W3C does not allow").trace();
    assert_eq!(trace.spans.len(), 2);
    assert!(trace.spans.iter().all(|span| span.link_states == [(3, STATE.to_owned())]));
    check(&trace, 3);
}

#[test]
fn links_and_stand_ins_keep_them_when_held_converted_and_sent() {
    let program = in_session(|| {
        let request = span!(parent: remote(), PHASES, "request");
        request.record("kernspan.keep", true);
        let members = [Member::queued(&PHASES, &request)];
        drop((batch!(members: &members, PHASES, "step"), task!(OPS, "in step")));
        (0..3).for_each(|n| drop(task!(parent: &request, OPS, "op", n = n)));
    });
    let program = keeping_nothing(program);
    let recorded = program.run_alone().trace();
    assert_eq!(recorded.shape(), "^request(queue, step, op, op, op), step(in step)");
    check(&recorded, 3);
    assert_eq!(recorded.parent(recorded.one("in step")).unwrap().link_states, [(3, STATE.into())]);

    let command = |words: &[&str]| {
        let mut command = kernspan_tests::clean_command(built("kernspan"));
        assert!(
            command.args(words).current_dir(program.folder()).output().unwrap().status.success()
        );
    };
    let receiver = Receiver::start();
    command(&["convert", "alone.otlp", "converted.jsonl"]);
    command(&["send", "converted.jsonl", "--endpoint", &receiver.url()]);
    assert_eq!(Trace::read(&program.folder().join("converted.jsonl")).spans.len(), 8);
    let sorted = |mut trace: Trace| {
        trace.spans.sort_by_key(|span| span.id);
        trace.spans
    };
    assert_eq!(sorted(receiver.trace()), sorted(recorded));
}

#[test]
fn spans_that_are_made_up_for_a_receiver_have_them() {
    let program = in_session(|| {
        let _entered = remote().enter();
        (0..500).for_each(|_| drop((task!(PHASES, "phase"), task!(OPS, "op"))));
        (0..500).for_each(|_| drop(task!(OPS, "op")));
    });
    let receiver = Receiver::start();
    let program = program.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url());
    program.env("KERNSPAN_DETAIL_RATE", "10").env("KERNSPAN_TRACE_SPANS", "200").run().succeeded();
    let groups = receiver.requests().into_iter().flat_map(|request| request.resource_spans);
    let mut names = BTreeSet::new();
    for span in groups.flat_map(|group| group.scope_spans).flat_map(|scope| scope.spans) {
        assert_eq!((span.flags as u8, &*span.trace_state), (3, STATE), "{}", span.name);
        assert!(span.links.iter().all(|link| (link.flags as u8, &*link.trace_state) == (3, STATE)));
        names.insert(span.name);
    }
    for name in ["folded", "continuation", "continued in the linked trace"] {
        assert!(names.contains(name), "{names:?}");
    }
}

#[test]
fn distinct_ones_take_bounded_memory_and_an_open_request_keeps_its_own() {
    const REQUESTS: usize = 24_000;
    let program = Program::new(|| {
        let long_lived = span!(parent: remote(), PHASES, "long-lived");
        let filler: String = (0..15).map(|n| format!(",k{n}={}", "x".repeat(250))).collect();
        // All but a few are not sampled, which keeps the file small.
        let unsampled: SpanContext = HEADER.replace("-03", "-02").parse().unwrap();
        for n in 0..REQUESTS {
            let parent = if n % 1000 == 0 { remote() } else { unsampled };
            let parent = parent.with_tracestate(&format!("n={n}{filler}"));
            drop(task!(parent: parent, PHASES, "request", n = n));
            if n % 1000 == 0 {
                flush_launcher();
            }
        }
        drop(task!(parent: &long_lived, OPS, "late"));
        drop(long_lived);
        assert_eq!(flush_launcher().dropped, 0);
        let launcher = std::os::unix::process::parent_id();
        let peaks = [std::process::id(), launcher].map(|pid| crate::harm::mib(pid, "VmHWM"));
        println!("peaks={peaks:?}");
        // The texts are 88 MiB in all.
        assert!(peaks.iter().all(|peak| *peak < 72), "{peaks:?}");
    });
    let outcome = program.run_launched();
    let trace = outcome.trace();
    println!("peak MiB of the program and the launcher: {}", outcome.printed("peaks"));
    assert!(!outcome.stderr.contains("left out"), "{}", outcome.stderr);
    assert_eq!([trace.one("long-lived"), trace.one("late")].map(carried), [(3, STATE); 2]);
    assert_eq!(trace.named("request").count(), REQUESTS / 1000);
    for request in trace.named("request") {
        assert!(request.trace_state.starts_with(&format!("n={},k0=", request.attributes["n"])));
    }
}
