//! Counts the spans that arrive, without the cost of decoding them.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use prost::Message;
use prost::bytes::Bytes;

const WORKERS: usize = 4;

#[derive(Message)]
struct Request {
    #[prost(message, repeated, tag = "1")]
    resources: Vec<ResourceSpans>,
}

#[derive(Message)]
struct ResourceSpans {
    #[prost(message, repeated, tag = "2")]
    scopes: Vec<ScopeSpans>,
}

#[derive(Message)]
struct ScopeSpans {
    #[prost(bytes = "bytes", repeated, tag = "2")]
    spans: Vec<Bytes>,
}

/// The spans of a request, still encoded.
pub fn spans(request: &[u8]) -> impl Iterator<Item = Bytes> {
    let request = Request::decode(Bytes::copy_from_slice(request)).expect("it is not OTLP");
    request.resources.into_iter().flat_map(|it| it.scopes).flat_map(|scope| scope.spans)
}

/// The requests in an `.otlp` file.
pub fn messages(mut file: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (length, rest) = file.split_first_chunk()?;
        let request;
        (request, file) = rest.split_at(u32::from_be_bytes(*length) as usize);
        Some(request)
    })
}

/// In the bytes of an `.otlp` or a `.jsonl` file.
pub fn in_file(extension: &str, bytes: &[u8]) -> u64 {
    if extension == "jsonl" {
        return String::from_utf8_lossy(bytes).matches(r#""spanId""#).count() as u64;
    }
    messages(bytes).flat_map(spans).count() as u64
}

/// How a receiver behaves.
#[derive(Clone, Default)]
pub struct Manner {
    /// How long it takes for each request.
    pub latency: Duration,
    /// When, from its start, it answers 503.
    pub outages: Vec<Range<Duration>>,
    /// Sees each request that it accepts.
    pub inspect: Option<fn(&[u8])>,
}

/// Starts an OTLP/HTTP receiver on loopback. Gives its URL and its count.
pub fn over_http(manner: Manner) -> (String, Arc<AtomicU64>) {
    let server = tiny_http::Server::http("127.0.0.1:0").expect("cannot listen on loopback");
    let (url, count) = (format!("http://{}", server.server_addr()), Arc::new(AtomicU64::new(0)));
    let (server, started) = (Arc::new(server), Instant::now());
    for _ in 0..WORKERS {
        let (server, count, manner) = (Arc::clone(&server), Arc::clone(&count), manner.clone());
        std::thread::spawn(move || {
            let mut body = Vec::new();
            for mut request in server.incoming_requests() {
                body.clear();
                let is_whole = request.as_reader().read_to_end(&mut body).is_ok();
                std::thread::sleep(manner.latency);
                let now = started.elapsed();
                let accepts = is_whole && !manner.outages.iter().any(|it| it.contains(&now));
                if accepts {
                    manner.inspect.inspect(|inspect| inspect(&body));
                    count.fetch_add(spans(&body).count() as u64, Ordering::SeqCst);
                }
                let _ =
                    request.respond(tiny_http::Response::empty(if accepts { 200 } else { 503 }));
            }
        });
    }
    (url, count)
}
