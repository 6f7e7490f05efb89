//! A text generator with dynamic batching, traced as it would be in production. Each request shows
//! its wait in the queue and the steps that it took part in. Only slow ones keep their kernels.
//!
//! ```text
//! KERNSPAN_OUTPUT=t.otlp cargo run --bin batching -- 127.0.0.1:8080
//! curl -d 'a prompt' localhost:8080/generate/16
//! kernspan explain t.otlp
//! ```

#![forbid(unsafe_code)]

mod model;
mod scheduler;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use kernspan::{Member, SpanContext, span};
use tokio::sync::{mpsc, oneshot};

use scheduler::Sequence;

kernspan::domain!(PHASES = "generator::phases::gpu::inference");

const OUTPUT_TOKENS: &str = "gen_ai.usage.output_tokens";
const MAX_TOKENS: usize = 4096;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    kernspan_gpu_client::soft_gpu::restart_on_it()?;
    // A long answer is no stall, so requests are judged by their time for each token.
    let tracing = kernspan::builder().keep_slow().setting("KERNSPAN_SIZE_FIELD", OUTPUT_TOKENS);
    let session = tracing.service_name("generator").init()?;

    let model = model::Model::load()?;
    let (queue, waiting) = mpsc::unbounded_channel();
    let scheduler = tokio::task::spawn_blocking(|| scheduler::run(model, waiting));

    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:8080".to_owned());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    let routes = Router::new().route("/generate/{tokens}", post(generate)).with_state(queue);
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    axum::serve(listener, routes).with_graceful_shutdown(interrupted).await?;

    scheduler.await??;
    println!("{}", session.shutdown());
    Ok(())
}

async fn generate(
    State(queue): State<mpsc::UnboundedSender<Sequence>>,
    Path(max_tokens): Path<usize>,
    headers: HeaderMap,
    prompt: String,
) -> Result<String, StatusCode> {
    let caller = headers.get("traceparent").and_then(|it| it.to_str().ok()?.parse().ok());
    let request = span!(
        parent: caller as Option<SpanContext>,
        PHASES,
        "text_completion tiny",
        gen_ai.operation.name = "text_completion",
        gen_ai.request.model = "tiny",
        gen_ai.request.max_tokens = max_tokens,
        gen_ai.usage.input_tokens = prompt.len(),
    );
    if !(1..=MAX_TOKENS).contains(&max_tokens) {
        request.fail(format_args!("it takes 1 to {MAX_TOKENS} tokens"));
        return Err(StatusCode::BAD_REQUEST);
    }
    let (reply, answer) = oneshot::channel();
    let member = Member::queued(&PHASES, &request);
    let _ = queue.send(Sequence { member, prompt, max_tokens, text: String::new(), reply });
    let text = answer.await.map_err(|_| {
        request.fail("the scheduler has stopped");
        StatusCode::INTERNAL_SERVER_ERROR
    })?;
    request.record(OUTPUT_TOKENS, text.len());
    Ok(text)
}
