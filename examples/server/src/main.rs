//! A server that already has `tracing` and OpenTelemetry, and adds kernspan in two lines. Each
//! request's phases, operators, kernels and copies arrive in the trace of its `traceparent`.
//!
//! ```text
//! OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4318 cargo run --bin server -- 127.0.0.1:8080
//! curl -d 'some text' -H 'traceparent: 00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01' localhost:8080/classify
//! ```

#![forbid(unsafe_code)]

mod classifier;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use kernspan::{FutureExt, names, span, task};
use opentelemetry::propagation::TextMapPropagator;
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::HeaderExtractor;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Mutex;
use tracing::Instrument;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use classifier::Classifier;

kernspan::domain!(PHASES = "classifier::phases::gpu::inference");

const SERVICE: &str = "classifier";

type Error = Box<dyn std::error::Error + Send + Sync>;

#[tokio::main]
async fn main() -> Result<(), Error> {
    kernspan_gpu_client::soft_gpu::restart_on_it()?;
    let session = kernspan::builder().service_name(SERVICE).init()?;

    let provider = SdkTracerProvider::builder()
        .with_resource(Resource::builder().with_service_name(SERVICE).build())
        .with_batch_exporter(opentelemetry_otlp::SpanExporter::builder().with_http().build()?)
        .build();
    tracing_subscriber::registry()
        .with(Targets::new().with_target("server", tracing::Level::INFO))
        .with(tracing_opentelemetry::layer().with_tracer(provider.tracer(SERVICE)))
        .with(kernspan::layer())
        .init();

    let classifier = {
        let _phase = task!(PHASES, names::LOAD);
        Arc::new(Mutex::new(Classifier::load()?))
    };
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8080".to_owned());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, Router::new().route("/classify", post(handle)).with_state(classifier))
        .with_graceful_shutdown(async move {
            tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () }
        })
        .await?;

    provider.shutdown()?;
    println!("{}", session.shutdown());
    Ok(())
}

async fn handle(
    State(classifier): State<Arc<Mutex<Classifier>>>,
    headers: HeaderMap,
    text: String,
) -> Result<String, (StatusCode, String)> {
    let request = tracing::info_span!("POST /classify", otel.kind = "server");
    let _ = request.set_parent(TraceContextPropagator::new().extract(&HeaderExtractor(&headers)));
    let class = classify(classifier, text).instrument(request).await;
    class
        .map(|class| format!("class {class}\n"))
        .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

async fn classify(classifier: Arc<Mutex<Classifier>>, text: String) -> Result<usize, Error> {
    let features = {
        let _phase = task!(PHASES, names::PREPROCESS, bytes = text.len());
        classifier::features(&text)
    };
    let mut classifier = classifier.lock_owned().in_span(span!(PHASES, names::QUEUE)).await;

    // The span goes with the work to a thread that may wait for the GPU.
    let inference = span!(PHASES, names::INFERENCE);
    let run = move || {
        let _entered = inference.enter();
        classifier.run(&features).inspect_err(|error| inference.fail(error))
    };
    let scores = tokio::task::spawn_blocking(run).await??;

    let _phase = task!(PHASES, names::POSTPROCESS);
    Ok((0..scores.len()).max_by(|a, b| scores[*a].total_cmp(&scores[*b])).unwrap_or(0))
}
