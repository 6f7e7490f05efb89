//! `tracing` spans, with and without tracing-opentelemetry.

use kernspan::task;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use serde_json::json;
use tracing::{Instrument, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry;

use crate::{OPS, REMOTE_TRACE, in_session};

#[test]
fn alone_the_layer_exports_tracing_spans() {
    let program = in_session(|| {
        registry().with(kernspan::layer()).init();
        let request = info_span!(target: "app", "request", user = ?("ann", 3), tokens = tracing::field::Empty);
        request.in_scope(|| {
            request.record("tokens", 16);
            tracing::error!(code = 7, "it broke");
            let _marker = task!(OPS, "marker");
            futures_executor::block_on(
                async { drop(task!(OPS, "op")) }.instrument(info_span!("inner")),
            );
            drop(info_span!(parent: None, "detached"));
        });
        drop(info_span!(parent: &request, "never entered"));
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "request(marker(inner(op)), never entered), detached");
        let request = trace.one("request");
        assert_eq!(request.scope, "app");
        assert_eq!(
            (&request.attributes["user"], &request.attributes["tokens"]),
            (&json!("(\"ann\", 3)"), &json!(16))
        );
        assert_eq!(request.events, [("it broke".into(), json!({"code": 7}))]);
        assert_eq!(request.error.as_deref(), Some("it broke"));
    }
}

/// Prints the ids of the spans that OpenTelemetry exported while `body` ran.
fn with_provider(body: impl FnOnce(&SdkTracerProvider)) {
    let exporter = InMemorySpanExporter::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
    body(&provider);
    for span in exporter.get_finished_spans().unwrap() {
        println!("{}={}", span.name, span.span_context.span_id());
    }
}

#[test]
fn beside_tracing_opentelemetry_no_span_is_exported_twice() {
    let program = in_session(|| {
        with_provider(|provider| {
            let tracer = provider.tracer("test");
            match std::env::var("ORDER").unwrap().as_str() {
                "ours last" => registry()
                    .with(tracing_opentelemetry::layer().with_tracer(tracer))
                    .with(kernspan::layer())
                    .init(),
                "ours first" => registry()
                    .with(kernspan::layer())
                    .with(tracing_opentelemetry::layer().with_tracer(tracer))
                    .init(),
                _ => registry().with(tracing_opentelemetry::layer().with_tracer(tracer)).init(),
            }
            drop(info_span!("never entered"));
            let request = info_span!("request");
            // This fails if our layer has made the other start the span.
            request.set_parent(remote_context()).unwrap();
            let _entered = request.enter();
            let _marker = task!(OPS, "marker");
            info_span!("inner").in_scope(|| drop(task!(OPS, "op")));
            drop(task!(OPS, "after"));
        });
    });
    let mut program = program;
    for order in ["ours last", "ours first", "no layer of ours"] {
        program = program.env("ORDER", order);
        let outcome = program.run_alone();
        let trace = outcome.trace();
        assert_eq!(
            (trace.shape().as_str(), outcome.stderr.as_str()),
            ("^marker(after), ^op", ""),
            "{order}"
        );
        assert!(trace.spans.iter().all(|span| span.trace_id == REMOTE_TRACE));
        assert_eq!(format!("{:016x}", trace.one("marker").parent), outcome.printed("request"));
        assert_eq!(format!("{:016x}", trace.one("op").parent), outcome.printed("inner"));
        std::fs::remove_file(program.folder().join("alone.otlp")).unwrap();
    }
}

fn remote_context() -> opentelemetry::Context {
    use opentelemetry::propagation::TextMapPropagator;
    let headers = std::collections::HashMap::from([(
        "traceparent".to_owned(),
        crate::TRACEPARENT.to_owned(),
    )]);
    opentelemetry_sdk::propagation::TraceContextPropagator::new().extract(&headers)
}

#[test]
fn a_span_that_the_other_layer_filters_out_is_ours() {
    let program = in_session(|| {
        with_provider(|provider| {
            let theirs = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
            let theirs = theirs.with_filter(filter_fn(|metadata| metadata.name() == "request"));
            registry().with(theirs).with(kernspan::layer()).init();
            info_span!("request")
                .in_scope(|| info_span!("detail").in_scope(|| drop(task!(OPS, "op"))));
        });
    });
    let outcome = program.run_alone();
    assert_eq!((outcome.trace().shape().as_str(), outcome.stderr.as_str()), ("^detail(op)", ""));
    assert_eq!(
        format!("{:016x}", outcome.trace().one("detail").parent),
        outcome.printed("request")
    );
}

#[test]
fn another_version_of_tracing_opentelemetry_gets_one_warning() {
    let program = in_session(|| {
        registry().with(old_tracing_opentelemetry::layer()).with(kernspan::layer()).init();
        for _ in 0..2 {
            info_span!("request").in_scope(|| drop(task!(OPS, "op")));
        }
    });
    assert_eq!(program.run_alone().said_once("is not version 0.34").trace().shape(), "op, op");
}
