//! Parents from `traceparent`s and from OpenTelemetry's context.

mod carried;
mod other_versions;
mod service;
mod trace_state;

use kernspan::{SpanContext, span, task};
use kernspan_tests::Program;
use opentelemetry::Context;
use opentelemetry::trace::{TraceContextExt, Tracer, TracerProvider};
use opentelemetry_sdk::trace::{Sampler, SdkTracerProvider};

use crate::{
    OPS, PHASES, REMOTE_SPAN, REMOTE_TRACE, TRACEPARENT, UNSAMPLED_TRACEPARENT, in_session,
};

#[test]
fn a_traceparent_is_the_parent_and_ours_can_be_passed_on() {
    let program = in_session(|| {
        let remote: SpanContext = TRACEPARENT.parse().unwrap();
        let _unrelated = task!(PHASES, "unrelated");
        {
            let request = task!(parent: remote, PHASES, "request");
            assert_eq!(SpanContext::current(), request.context());
            println!("ours={}", request.context().unwrap());
            let _own = request.context().unwrap().enter();
            request.record("found", true);
            drop(task!(OPS, "op"));
        }
        drop(span!(parent: Some(remote), PHASES, "async"));
        let _entered = remote.enter();
        drop(task!(OPS, "entered"));
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "unrelated, ^request(op), ^async, ^entered");
        for name in ["request", "async", "entered"] {
            assert_eq!(
                (trace.one(name).trace_id, trace.one(name).parent),
                (REMOTE_TRACE, REMOTE_SPAN)
            );
        }
        let request = trace.one("request");
        assert_eq!(
            outcome.printed("ours"),
            format!("00-{REMOTE_TRACE:032x}-{:016x}-01", request.id)
        );
        assert_eq!(request.attributes["found"], true);
    }
}

#[test]
fn the_traceparent_variable_is_the_parent_of_roots() {
    let program = in_session(|| {
        drop(span!(PHASES, "async"));
        let _root = task!(PHASES, "root");
        drop(task!(OPS, "op"));
    })
    .env("TRACEPARENT", TRACEPARENT);
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "^async, ^root(op)");
        assert_eq!(
            (trace.one("root").trace_id, trace.one("root").parent),
            (REMOTE_TRACE, REMOTE_SPAN)
        );
    }
    let outcome = program.env("TRACEPARENT", "00-nonsense").run_alone();
    outcome.said_once("TRACEPARENT is ignored: not a W3C traceparent: the trace id");
}

#[test]
fn an_unsampled_parent_is_followed_and_counted() {
    let program = Program::new(|| {
        let session = kernspan::init().unwrap();
        {
            let request =
                task!(parent: UNSAMPLED_TRACEPARENT.parse::<SpanContext>().ok(), PHASES, "request");
            assert!(request.context().unwrap().to_string().ends_with("-00"));
            drop((task!(OPS, "op"), span!(OPS, "async")));
        }
        drop(task!(PHASES, "sampled"));
        let totals = session.shutdown();
        assert_eq!((totals.recorded, totals.exported, totals.folded, totals.dropped), (4, 1, 3, 0));
    });
    for outcome in program.run_both() {
        assert_eq!(outcome.trace().shape(), "sampled");
    }
}

#[test]
fn the_innermost_of_ours_and_opentelemetrys_is_the_parent() {
    let program = in_session(|| {
        let tracer = SdkTracerProvider::builder().build().tracer("test");
        let print =
            |key, context: &Context| println!("{key}={}", context.span().span_context().span_id());
        tracer.in_span("outer", |context| {
            print("outer", &context);
            let _a = task!(OPS, "a");
            drop(task!(OPS, "b"));
            tracer.in_span("inner", |context| {
                print("inner", &context);
                let _c = task!(OPS, "c");
                drop(task!(OPS, "d"));
            });
            drop(task!(OPS, "e"));
        });
        let unsampled = SdkTracerProvider::builder().with_sampler(Sampler::AlwaysOff).build();
        unsampled.tracer("test").in_span("unsampled", |_| drop(task!(OPS, "hidden")));
    });
    let outcome = program.run_alone();
    let trace = outcome.trace();
    assert_eq!((trace.shape().as_str(), trace.trace_count()), ("^a(b, e), ^c(d)", 1));
    assert_eq!(format!("{:016x}", trace.one("a").parent), outcome.printed("outer"));
    assert_eq!(format!("{:016x}", trace.one("c").parent), outcome.printed("inner"));
}

#[test]
fn no_parent_starts_a_new_trace_whatever_is_current() {
    let program = in_session(|| {
        let _server = task!(PHASES, "server");
        drop(span!(parent: "no header".parse::<SpanContext>().ok(), PHASES, "first"));
        let second = task!(parent: None, PHASES, "second");
        println!("second={}", second.context().unwrap().trace_id());
        drop(task!(OPS, "op"));
    });
    let outcome = program.env("TRACEPARENT", TRACEPARENT).run_alone();
    let trace = outcome.trace();
    assert_eq!((trace.shape().as_str(), trace.trace_count()), ("^server, first, second(op)", 3));
    assert_eq!(trace.one("second").trace_id.to_string(), outcome.printed("second"));
}

#[test]
fn a_task_ends_when_dropped_though_its_context_is_still_entered() {
    let program = in_session(|| {
        let task = task!(OPS, "task");
        let _entered = task.context().unwrap().enter();
        drop(task);
        drop(task!(OPS, "later"));
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), "task(later)");
    assert!(trace.one("task").end <= trace.one("later").start);
}
