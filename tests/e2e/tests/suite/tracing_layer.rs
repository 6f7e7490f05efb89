//! `tracing` spans, with and without tracing-opentelemetry.

use kernspan::{event, task};
use kernspan_tests::Receiver;
use opentelemetry::baggage::BaggageExt;
use opentelemetry::trace::TracerProvider;
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use serde_json::json;
use tracing::{Instrument, info_span};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry;

use crate::keep::keeping_nothing;
use crate::{OPS, PHASES, REMOTE_SPAN, REMOTE_TRACE, in_session};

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
        println!("parent of {}={}", span.name, span.parent_span_id);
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
        let shape = if order == "no layer of ours" {
            "^marker(after), ^op"
        } else {
            "^marker(inner(op), after)"
        };
        assert_eq!((trace.shape().as_str(), outcome.stderr.as_str()), (shape, ""), "{order}");
        // `kernspan send` and receivers get no copy.
        assert!(trace.named("inner").all(|copy| copy.attributes["kernspan.imported"] == true));
        assert!(trace.spans.iter().all(|span| span.trace_id == REMOTE_TRACE));
        assert_eq!(format!("{:016x}", trace.one("marker").parent), outcome.printed("request"));
        assert_eq!(format!("{:016x}", trace.one("op").parent), outcome.printed("inner"));
        std::fs::remove_file(program.folder().join("alone.otlp")).unwrap();
    }
}

#[test]
fn their_spans_and_markers_nest_as_written_in_both_exports() {
    let program = in_session(|| {
        with_provider(|provider| {
            let theirs = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
            registry().with(theirs.boxed()).with(kernspan::layer()).init();
            let _baggage = Context::current_with_baggage([KeyValue::new("user", "ann")]).attach();
            let _request = task!(PHASES, "request");
            let work = async {
                let _layer = task!(OPS, "layer");
                let _outer = info_span!("outer").entered();
                let _inner = info_span!("inner", rows = 2).entered();
                assert!(Context::current().baggage().get("user").is_some());
                drop(task!(OPS, "op"));
            };
            futures_util::FutureExt::now_or_never(work.instrument(info_span!("handler"))).unwrap();
            drop(task!(OPS, "unrelated"));
            drop(info_span!("server", otel.kind = "Server").entered());
            let elsewhere = info_span!("elsewhere");
            elsewhere.set_parent(remote_context()).unwrap();
            elsewhere.in_scope(|| drop(task!(PHASES, "remote")));
        });
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "request(handler(layer(outer(inner(op)))), unrelated), ^remote");
        for name in ["handler", "outer", "inner"] {
            let ids = [trace.one(name).id, trace.one(name).parent].map(|id| format!("{id:016x}"));
            assert_eq!(ids, [outcome.printed(name), outcome.printed(&format!("parent of {name}"))]);
        }
        let (inner, op) = (trace.one("inner"), trace.one("op"));
        assert!(
            inner.attributes["rows"].is_null() && inner.start <= op.start && op.end <= inner.end
        );
        assert_eq!(outcome.printed("parent of server"), "0".repeat(16));
        assert_eq!(outcome.printed("parent of elsewhere"), format!("{REMOTE_SPAN:016x}"));
    }

    // A receiver gets their spans from them alone, and so needs each parent of those from us.
    let receiver = Receiver::start();
    let program = program.env("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url());
    program.run().succeeded();
    assert_eq!(receiver.trace().shape(), "request(unrelated), ^layer, ^op, ^remote");
    let outline = keeping_nothing(program).run_alone().trace();
    assert_eq!(outline.shape(), "request(layer), ^remote");
}

#[test]
fn a_task_that_is_carried_to_their_span_comes_to_be_pinned() {
    let program = in_session(|| {
        with_provider(|provider| {
            let theirs = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
            registry().with(theirs).with(kernspan::layer()).init();
            for _ in 0..3 {
                let (_op, parent) = (task!(OPS, "op"), kernspan::Span::current());
                let job = move || parent.in_scope(|| info_span!("pooled").in_scope(|| ()));
                std::thread::spawn(job).join().unwrap();
            }
        });
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), ["op(pooled)"; 3].join(", "));
    assert!(trace.named("op").skip(1).all(|op| op.attributes["kernspan.pinned"] == true));
}

#[test]
fn a_scoped_subscriber_says_that_their_spans_cannot_nest() {
    let program = in_session(|| {
        with_provider(|provider| {
            let theirs = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
            let _default = registry().with(theirs).with(kernspan::layer()).set_default();
            let _request = task!(PHASES, "request");
            (0..2).for_each(|_| info_span!("inner").in_scope(|| ()));
        });
    });
    let outcome = program.run_alone();
    assert_eq!(
        outcome.said_once("scoped `tracing` subscriber").stdout.matches("parent of inner").count(),
        2
    );
}

#[test]
fn an_event_goes_to_the_innermost_span_of_either_kind() {
    let program = in_session(|| {
        registry().with(kernspan::layer()).init();
        let _request = task!(PHASES, "request");
        tracing::info!(code = 1, "in the request");
        tracing::info!(target: "hyper::proto", "the transport's");
        let traced = info_span!("traced").entered();
        event!(OPS, "ours");
        let _op = task!(OPS, "op");
        tracing::error!("in the op");
        tracing::info!(parent: traced.id(), "named");
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), "request(traced(op))");
    let events =
        |name| Vec::from_iter(trace.one(name).events.iter().map(|(name, _)| name.as_str()));
    assert_eq!(
        ["request", "traced", "op"].map(events),
        [vec!["in the request"], vec!["ours", "named"], vec!["in the op"]]
    );
    assert_eq!(
        ["request", "traced", "op"].map(|name| trace.one(name).error.is_some()),
        [false, true, true]
    );
}

#[test]
fn a_thread_locals_destructor_may_log_after_opentelemetrys_has_run() {
    struct Logging;
    impl Drop for Logging {
        fn drop(&mut self) {
            let _marker = task!(OPS, "last");
            info_span!("closing").in_scope(|| tracing::info!("goodbye"));
        }
    }
    thread_local!(static LOGGING: Logging = const { Logging });
    let program = in_session(|| {
        registry().with(kernspan::layer()).init();
        // Destructors run in the reverse order of first use.
        std::thread::spawn(|| LOGGING.with(|_| drop(task!(OPS, "first")))).join().unwrap();
    });
    let outcome = program.run_alone();
    assert_eq!((outcome.trace().shape().as_str(), outcome.stderr.as_str()), ("first, last", ""));
}

fn remote_context() -> Context {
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
        registry().with(opentelemetry_31_layer::layer()).with(kernspan::layer()).init();
        for _ in 0..2 {
            info_span!("request").in_scope(|| drop(task!(OPS, "op")));
        }
    });
    assert_eq!(
        program.run_alone().said_once("not the one for opentelemetry 0.33").trace().shape(),
        "op, op"
    );
}
