// What each version's program does. Its argument says how it is set up.

use kernspan::task;
use opentelemetry::trace::{
    Link, SpanContext, SpanKind, TraceContextExt, TraceFlags, TraceId, Tracer, TracerProvider as _,
};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::{Sampler, ShouldSample};
use tracing::info_span;
use tracing::span::{Id, Record};
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::layer::{self, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

kernspan::domain!(OPS = "test::op");

/// Prints the parent that the SDK has for each span.
#[derive(Clone, Debug)]
struct Printing;

impl ShouldSample for Printing {
    fn should_sample(
        &self,
        parent: Option<&Context>,
        trace: TraceId,
        name: &str,
        kind: &SpanKind,
        attributes: &[KeyValue],
        links: &[Link],
    ) -> opentelemetry::trace::SamplingResult {
        let parent_id = parent.map(|it| it.span().span_context().span_id());
        parent_id.inspect(|id| println!("parent of {name}={id}"));
        Sampler::AlwaysOn.should_sample(parent, trace, name, kind, attributes, links)
    }
}

/// Formats a span's new fields under the span's lock, as `tracing_subscriber::fmt` does.
struct Locking;

impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Locking {
    fn on_record(&self, id: &Id, values: &Record<'_>, context: layer::Context<'_, S>) {
        context.span(id).unwrap().extensions_mut().replace(format!("{values:?}"));
    }
}

struct Marked;

impl std::fmt::Display for Marked {
    fn fmt(&self, _: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        drop(task!(OPS, "detokenize"));
        Ok(())
    }
}

fn print(name: &str, context: &Context) {
    println!("{name}={}", context.span().span_context().span_id());
}

fn main() {
    let set_up = std::env::args().nth(1).unwrap();
    if set_up.contains("joined") {
        kernspan::join_opentelemetry!(opentelemetry, tracing_opentelemetry);
    }
    let session = kernspan::init().unwrap();
    let provider = SdkTracerProvider::builder().with_sampler(Printing).build();
    let theirs = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let registry = tracing_subscriber::registry();
    match set_up.split(' ').next().unwrap() {
        "plain" => registry.with(theirs).with(kernspan::layer()).init(),
        "boxed" => registry.with(theirs.boxed()).with(kernspan::layer()).init(),
        "logging" => registry.with(theirs).with(Locking).with(kernspan::layer()).init(),
        _ => registry.with(theirs).init(),
    }
    provider.tracer("test").in_span("direct", |context| {
        print("direct", &context);
        drop(task!(OPS, "under direct"));
    });
    let request = info_span!("request");
    request.in_scope(|| {
        let _marker = task!(OPS, "marker");
        let inner = info_span!("inner");
        inner.in_scope(|| drop(task!(OPS, "op")));
        print("inner", &inner.context());
    });
    print("request", &request.context());
    drop(task!(parent: &request, OPS, "named"));

    // As handlers do, though only the older version allows it.
    let handler = info_span!("handler", text = tracing::field::Empty).entered();
    if set_up.starts_with("logging") {
        handler.record("text", tracing::field::display(Marked));
    }
    let caller =
        SpanContext::new(0xab.into(), 0xcd.into(), TraceFlags::SAMPLED, true, Default::default());
    #[allow(clippy::let_unit_value, reason = "the later version returns a result")]
    let _ = handler.set_parent(Context::new().with_remote_span_context(caller));
    if set_up.contains("hasty") {
        drop(task!(OPS, "left behind"));
    }
    tracing::info!("a request has come");
    drop(task!(OPS, "first"));
    let handler = handler.exit();
    handler.in_scope(|| drop(task!(OPS, "second")));
    println!("trace of handler={}", handler.context().span().span_context().trace_id());
    assert_eq!(session.shutdown().dropped, 0);
}
