//! Parents that are carried to other threads and tasks, named in other types, or linked to.

use kernspan::{FutureExt, Span, SpanContext, SpanKind, event, span, task};
use opentelemetry::Context;
use opentelemetry::trace::{TraceContextExt, Tracer, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use rayon::prelude::*;
use serde_json::json;
use tracing_subscriber::prelude::*;

use crate::{OPS, PHASES, REMOTE_SPAN, REMOTE_TRACE, TRACEPARENT, in_session};

async fn request(number: u32) {
    let op = move |name| drop(task!(OPS, name, request = number));
    let parent = Span::current();
    let blocking = tokio::task::spawn_blocking(move || {
        parent.in_scope(|| {
            let _layer = task!(OPS, "layer", request = number);
            let layer = Span::current();
            (0..8).into_par_iter().for_each(|_| layer.in_scope(|| op("head")));
        });
    });
    let spawned = tokio::spawn(async move { op("spawned") }.in_span(Span::current()));
    assert!(blocking.await.is_ok() && spawned.await.is_ok());
}

#[test]
fn the_current_span_is_carried_into_tokio_and_rayon() {
    let program = in_session(|| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let serve = |it| request(it).in_span(span!(PHASES, "request", request = it));
            (0..50).map(serve).collect::<tokio::task::JoinSet<_>>().join_all().await;
        });
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!((trace.trace_count(), trace.spans.len()), (50, 50 * 11));
        for (child, name) in [("head", "layer"), ("layer", "request"), ("spawned", "request")] {
            for child in trace.named(child) {
                let parent = trace.parent(child).unwrap();
                assert_eq!(
                    (&*parent.name, &parent.attributes["request"]),
                    (name, &child.attributes["request"])
                );
            }
        }
    }
}

#[test]
fn the_current_span_can_be_added_to_and_is_not_ended() {
    let program = in_session(|| {
        Span::current().in_scope(|| Span::current().record("nowhere", 1));
        let request = span!(PHASES, "request");
        let handle = request.in_scope(Span::current);
        let elsewhere = move || {
            handle.record("tokens", 3);
            handle.in_scope(|| event!(PHASES, "token"));
        };
        std::thread::spawn(elsewhere).join().unwrap();
        let _entered = request.enter();
        let _op = task!(OPS, "op");
        Span::current().in_scope(|| Span::current().fail("no memory"));
        let op = Span::current();
        std::thread::spawn(move || op.record("too far", true)).join().unwrap();
        drop(task!(OPS, "last"));
    });
    let trace = program.run_alone().said_once("added to a `task!` from another thread").trace();
    assert_eq!(trace.shape(), "request(op(last))");
    let request = trace.one("request");
    assert_eq!((&request.attributes["tokens"], request.events.len()), (&json!(3), 1));
    assert_eq!((&request.error, trace.one("op").error.as_deref()), (&None, Some("no memory")));
    assert!(request.end >= trace.one("op").end && trace.one("op").end >= trace.one("last").end);
}

#[kernspan::instrument(OPS, kind = SpanKind::Producer, fields(%topic))]
fn publish(topic: char) {}

#[test]
fn markers_have_kinds_and_links() {
    let program = in_session(|| {
        let remote: SpanContext = TRACEPARENT.parse().unwrap();
        let server = span!(PHASES, "server").with_kind(SpanKind::Server);
        server.link(remote);
        server.link(None::<SpanContext>);
        let client = task!(OPS, "client").with_kind(SpanKind::Client);
        client.link(&server);
        publish('a');
        drop((client, task!(OPS, "bare").with_kind(SpanKind::Consumer)));
        // The engine reuses the memory of spans.
        std::thread::sleep(std::time::Duration::from_millis(200));
        (0..100).for_each(|_| drop(task!(OPS, "plain")));
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        let kinds = ["server", "client", "publish", "bare"].map(|name| trace.one(name).kind);
        assert_eq!(kinds, [2, 3, 4, 5]);
        assert!(trace.named("plain").all(|span| span.kind == 1));
        let server = trace.one("server");
        assert_eq!(server.links, [(REMOTE_TRACE, REMOTE_SPAN, json!({}))]);
        assert_eq!(trace.one("client").links, [(server.trace_id, server.id, json!({}))]);
    }
}

#[test]
fn spans_of_tracing_and_opentelemetry_are_parents_and_children() {
    let program = in_session(|| {
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
        let tracer = provider.tracer("test");
        let theirs = Context::current_with_span(tracer.start("theirs"));
        println!("theirs={}", theirs.span().span_context().span_id());
        drop(task!(parent: theirs, OPS, "of a context"));
        drop(span!(parent: theirs.span().span_context(), OPS, "of its ids"));
        drop(task!(parent: Context::new(), OPS, "of an empty one"));

        // With no layer of ours, and then with ours alone.
        let layer = tracing_opentelemetry::layer().with_tracer(tracer.clone());
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
            let _attached = theirs.clone().attach();
            drop(task!(parent: tracing::info_span!("exported by them"), OPS, "of their layer"));
        });
        tracing_subscriber::registry().with(kernspan::layer()).init();
        let marker = task!(parent: tracing::info_span!("traced"), OPS, "of our layer");

        let parent = Context::new().with_remote_span_context(marker.context().unwrap().into());
        drop(tracer.start_with_context("child", &parent));
        for span in exporter.get_finished_spans().unwrap() {
            println!("{}={}:{}", span.name, span.span_context.span_id(), span.parent_span_id);
        }
    });
    let outcome = program.run_alone();
    let trace = outcome.trace();
    assert_eq!(
        trace.shape(),
        "^of a context, ^of its ids, of an empty one, ^of their layer, traced(of our layer)"
    );
    let parent = |name| format!("{:016x}", trace.one(name).parent);
    assert_eq!([parent("of a context"), parent("of its ids")], [outcome.printed("theirs"); 2]);
    assert!(outcome.printed("exported by them").starts_with(&parent("of their layer")));
    assert!(outcome.printed("child").ends_with(&format!(":{:016x}", trace.one("of our layer").id)));
}
