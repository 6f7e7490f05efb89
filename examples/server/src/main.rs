//! An axum server that streams the answer of a small Llama model, on candle and the CPU. Each request is
//! one trace, from its `traceparent` down to each layer's operators.
//!
//! ```text
//! model=$(hf download HuggingFaceTB/SmolLM2-135M-Instruct config.json tokenizer.json model.safetensors --quiet)
//! OTEL_EXPORTER_OTLP_ENDPOINT=http://localhost:4317 cargo run --release -- "$model" 127.0.0.1:8080
//! curl -N --json '{"prompt": "The capital of France is", "max_tokens": 16}' localhost:8080/v1/completions
//! ```

#![forbid(unsafe_code)]

mod generation;
mod llama;

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt as _, TryStreamExt as _, stream};
use kernspan::tower::ServerLayer;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use generation::{Error, Generator};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let session = kernspan::init()?;

    let mut arguments = std::env::args().skip(1);
    let folder = arguments.next().ok_or("usage: server MODEL_FOLDER [ADDRESS]")?;
    let address = arguments.next().unwrap_or_else(|| "127.0.0.1:8080".to_owned());
    let router = Router::new()
        .route("/v1/completions", post(complete))
        .with_state(Arc::new(Generator::load(folder.as_ref())?))
        .layer(ServerLayer::new())
        // What is added after the layer is not traced.
        .route("/health", get(|| async {}));

    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    axum::serve(listener, router)
        .with_graceful_shutdown(async move {
            tokio::select! { _ = interrupt.recv() => (), _ = terminate.recv() => () }
        })
        .await?;

    println!("{}", session.shutdown());
    Ok(())
}

#[derive(serde::Deserialize)]
struct Completion {
    prompt: String,
    max_tokens: Option<usize>,
}

/// Answers as OpenAI's streaming API does. It returns before the first token is computed.
async fn complete(
    State(generator): State<Arc<Generator>>,
    Json(request): Json<Completion>,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let pieces = generator.generate(&request.prompt, request.max_tokens.unwrap_or(16));
    let events = pieces
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("{error}\n")))?
        .map_ok(|text| json!({"choices": [{"text": text}]}).to_string())
        .chain(stream::iter([Ok("[DONE]".to_owned())]))
        .map_ok(|data| Event::default().data(data));
    Ok(Sse::new(events))
}
