//! OTLP over HTTP, with protobuf bodies.

use std::io;
use std::time::{Duration, SystemTime};

use kernspan_engine::Sink;
use prost::Message as _;
use ureq::http::Uri;

use crate::Protobuf;
use crate::pipeline::{Failure, Pipeline, Remedy, Transport};

/// For each step of a request.
const TIMEOUT: Duration = Duration::from_secs(10);
/// Fewer, larger writes wake the receiver less often.
const OUTPUT_BUFFER_BYTES: usize = 512 << 10;
const MAX_RESPONSE_BYTES: u64 = 64 << 10;

/// The URL without what may be secret in it.
pub(crate) fn public_name(url: &Uri) -> String {
    let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
    format!("http://{}{port}{}", url.host().unwrap_or_default(), url.path())
}

pub(crate) fn sink(url: Uri) -> io::Result<Box<dyn Sink>> {
    let config = ureq::Agent::config_builder()
        // A timeout that covered the name lookup would start a thread for each request.
        .timeout_connect(Some(TIMEOUT))
        .timeout_send_request(Some(TIMEOUT))
        .timeout_send_body(Some(TIMEOUT))
        .timeout_recv_response(Some(TIMEOUT))
        .timeout_recv_body(Some(TIMEOUT))
        .http_status_as_error(false)
        .max_redirects(0)
        .output_buffer_size(OUTPUT_BUFFER_BYTES)
        .user_agent(concat!("kernspan/", env!("CARGO_PKG_VERSION")))
        .build();
    Pipeline::<Protobuf>::start(public_name(&url), Http { agent: config.into(), url })
}

struct Http {
    agent: ureq::Agent,
    url: Uri,
}

#[derive(prost::Message)]
struct ExportResponse {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<PartialSuccess>,
}

#[derive(prost::Message)]
struct PartialSuccess {
    #[prost(int64, tag = "1")]
    rejected_spans: i64,
    #[prost(string, tag = "2")]
    error_message: String,
}

/// The part of `google.rpc.Status` that says why.
#[derive(prost::Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

impl Transport for Http {
    fn deliver(&mut self, request: &[u8]) -> Result<(), Failure> {
        let sent = self.agent.post(&self.url).content_type("application/x-protobuf").send(request);
        let mut response = sent.map_err(|error| Failure {
            reason: error.to_string(),
            remedy: Remedy::Retry(Duration::ZERO),
        })?;
        let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES).read_to_vec();
        let body = body.unwrap_or_default();
        let status = response.status();
        if status.is_success() {
            return match ExportResponse::decode(&body[..])
                .ok()
                .and_then(|body| body.partial_success)
            {
                Some(PartialSuccess { rejected_spans: rejected @ 1.., error_message }) => {
                    Err(Failure {
                        reason: format!("it rejected {rejected} spans: {error_message:.200}"),
                        remedy: Remedy::GiveUp(rejected as u64),
                    })
                }
                _ => Ok(()),
            };
        }
        let retry_after =
            response.headers().get("retry-after").and_then(|value| value.to_str().ok());
        let remedy = match status.as_u16() {
            429 | 502..=504 => Remedy::Retry(retry_after.and_then(parse_delay).unwrap_or_default()),
            _ => Remedy::GiveUp(u64::MAX),
        };
        let reason = match Status::decode(&body[..]).unwrap_or_default().message {
            message if message.is_empty() => format!("it answered {status}"),
            message => format!("it answered {status}: {message:.200}"),
        };
        Err(Failure { reason, remedy })
    }
}

/// Reads a `Retry-After`, which is seconds or a date.
fn parse_delay(text: &str) -> Option<Duration> {
    text.trim()
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok())
}
