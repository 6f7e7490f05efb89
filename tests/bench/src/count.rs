//! Counts the spans that arrive, without the cost of decoding them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use prost::Message;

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
    #[prost(message, repeated, tag = "2")]
    spans: Vec<()>,
}

fn in_request(bytes: &[u8]) -> u64 {
    let request = Request::decode(bytes).expect("the request is not OTLP");
    request
        .resources
        .iter()
        .flat_map(|resource| &resource.scopes)
        .map(|scope| scope.spans.len() as u64)
        .sum()
}

/// In the bytes of an `.otlp` or a `.jsonl` file.
pub fn in_file(extension: &str, mut bytes: &[u8]) -> u64 {
    if extension == "jsonl" {
        return String::from_utf8_lossy(bytes).matches(r#""spanId""#).count() as u64;
    }
    let mut spans = 0;
    while let Some((length, rest)) = bytes.split_first_chunk() {
        let request;
        (request, bytes) = rest.split_at(u32::from_be_bytes(*length) as usize);
        spans += in_request(request);
    }
    spans
}

/// Starts an OTLP/HTTP receiver on loopback. Gives its URL and its count.
pub fn over_http() -> (String, Arc<AtomicU64>) {
    let server = tiny_http::Server::http("127.0.0.1:0").expect("cannot listen on loopback");
    let (url, count) = (format!("http://{}", server.server_addr()), Arc::new(AtomicU64::new(0)));
    let its_count = Arc::clone(&count);
    std::thread::spawn(move || {
        let mut body = Vec::new();
        for mut request in server.incoming_requests() {
            body.clear();
            request.as_reader().read_to_end(&mut body).expect("the request was cut short");
            its_count.fetch_add(in_request(&body), Ordering::SeqCst);
            let _ = request.respond(tiny_http::Response::empty(200));
        }
    });
    (url, count)
}
