//! The same request, one root and 100 children, in each library.

use std::borrow::Cow;
use std::hint::black_box;
use std::time::Duration;

use kernspan_probe::clock;
use opentelemetry::trace::{Span as _, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, InstrumentationScope, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracerProvider};
use tracing_subscriber::prelude::*;

const CHILDREN: u32 = 100;
pub const SPANS_PER_REQUEST: u64 = CHILDREN as u64 + 1;

kernspan::domain!(PHASES = "bench::phases");
kernspan::domain!(OPS = "bench::op");

/// A library that has been set up to export over OTLP/HTTP, to the endpoint in the environment.
pub struct Subject {
    pub request: Box<dyn Fn()>,
    pub shut_down: Box<dyn FnOnce()>,
}

impl Subject {
    fn new(request: impl Fn() + 'static, shut_down: impl FnOnce() + 'static) -> Self {
        Self { request: Box::new(request), shut_down: Box::new(shut_down) }
    }
}

/// `name` is one of these. With `fields`, each child has a text and a number.
pub fn start(name: &str, fields: bool) -> Subject {
    match name {
        "clock" => Subject::new(two_clock_reads, || ()),
        "off" => Subject::new(move || kernspan_request(fields), || ()),
        "kernspan" => {
            let session = kernspan::init().expect("kernspan did not start");
            Subject::new(move || kernspan_request(fields), || drop(session))
        }
        "fastrace" => {
            let resource = Cow::Owned(Resource::builder().build());
            let scope = InstrumentationScope::builder("bench").build();
            let reporter = fastrace_opentelemetry::OpenTelemetryReporter::new(
                otlp_exporter(),
                resource,
                scope,
            );
            let config =
                fastrace::collector::Config::default().report_interval(Duration::from_millis(100));
            fastrace::set_reporter(reporter, config);
            Subject::new(move || fastrace_request(fields), fastrace::flush)
        }
        "opentelemetry" => {
            with_provider(|tracer| Box::new(move || opentelemetry_request(&tracer, fields)))
        }
        "stock SDK" => {
            let provider =
                SdkTracerProvider::builder().with_batch_exporter(otlp_exporter()).build();
            let tracer = provider.tracer("bench");
            Subject::new(
                move || opentelemetry_request(&tracer, fields),
                move || drop(provider.shutdown()),
            )
        }
        "tracing-opentelemetry" => with_provider(|tracer| {
            tracing_subscriber::registry()
                .with(tracing_opentelemetry::layer().with_tracer(tracer))
                .init();
            Box::new(move || tracing_request(fields))
        }),
        _ => panic!("no subject is named {name}"),
    }
}

fn otlp_exporter() -> opentelemetry_otlp::SpanExporter {
    opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build()
        .expect("the exporter did not start")
}

/// The queue is long enough to drop nothing, and requests are about as large as kernspan's.
fn with_provider(
    request: impl FnOnce(opentelemetry_sdk::trace::Tracer) -> Box<dyn Fn()>,
) -> Subject {
    let config = BatchConfigBuilder::default()
        .with_max_queue_size(1 << 16)
        .with_max_export_batch_size(4096)
        .build();
    let processor = BatchSpanProcessor::builder(otlp_exporter()).with_batch_config(config).build();
    let provider = SdkTracerProvider::builder().with_span_processor(processor).build();
    Subject::new(request(provider.tracer("bench")), move || {
        provider.shutdown().expect("the shutdown failed")
    })
}

fn two_clock_reads() {
    for _ in 0..SPANS_PER_REQUEST {
        black_box(clock::ticks(true));
        black_box(clock::ticks(true));
    }
}

pub fn kernspan_request(fields: bool) {
    let _root = kernspan::task!(PHASES, "request");
    for index in 0..CHILDREN {
        if fields {
            let _child = kernspan::task!(OPS, "matmul", dtype = "f16", index = black_box(index));
        } else {
            let _child = kernspan::task!(OPS, "matmul");
        }
    }
}

fn fastrace_request(fields: bool) {
    use fastrace::prelude::*;
    let root = Span::root("request", SpanContext::random());
    let _current = root.set_local_parent();
    for index in 0..CHILDREN {
        let child = LocalSpan::enter_with_local_parent("matmul");
        if fields {
            // fastrace has only text values.
            let properties =
                || [("dtype", Cow::from("f16")), ("index", black_box(index).to_string().into())];
            let _child = child.with_properties(properties);
        }
    }
}

/// The cheapest form, in which a child is not made current and so cannot have children.
fn opentelemetry_request(tracer: &opentelemetry_sdk::trace::Tracer, fields: bool) {
    let root = Context::new().with_span(tracer.start("request"));
    for index in 0..CHILDREN {
        let mut child = tracer.start_with_context("matmul", &root);
        if fields {
            child.set_attributes([
                KeyValue::new("dtype", "f16"),
                KeyValue::new("index", i64::from(black_box(index))),
            ]);
        }
    }
}

fn tracing_request(fields: bool) {
    let _root = tracing::info_span!("request").entered();
    for index in 0..CHILDREN {
        if fields {
            let _child =
                tracing::info_span!("matmul", dtype = "f16", index = black_box(index)).entered();
        } else {
            let _child = tracing::info_span!("matmul").entered();
        }
    }
}
