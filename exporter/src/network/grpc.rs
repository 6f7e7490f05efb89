//! OTLP over gRPC: one unary call, with a message that is encoded already. tonic would add ten crates
//! to a program's build for that, and a copy of each message.

use std::io::Read;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use bytes::buf::Chain;
use bytes::{Buf, Bytes};
use flate2::read::GzDecoder;
use http::{HeaderMap, HeaderValue, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http2;
use hyper_util::rt::TokioExecutor;
use kernspan_formats::read::SmallMessage;
use percent_encoding::percent_decode;

use super::answer::{self, Exchange};
use super::dial::{Error, Stream};
use super::endpoint::Endpoint;
use super::http::gzip;
use super::protocol::{MAX_RESPONSE_BYTES, Signal, USER_AGENT};
use crate::delivery::Failure;

/// `grpc-timeout` has at most eight digits.
const MAX_TIMEOUT_MS: u128 = 99_999_999;

/// gRPC's status codes, in their order.
const CODES: [&str; 17] = [
    "Ok",
    "Cancelled",
    "Unknown",
    "InvalidArgument",
    "DeadlineExceeded",
    "NotFound",
    "AlreadyExists",
    "PermissionDenied",
    "ResourceExhausted",
    "FailedPrecondition",
    "Aborted",
    "OutOfRange",
    "Unimplemented",
    "Internal",
    "Unavailable",
    "DataLoss",
    "Unauthenticated",
];

/// A message after its prefix, which says whether it is compressed, and its length.
type Body = Full<Chain<Bytes, Bytes>>;

pub(super) struct Connection(http2::SendRequest<Body>);

impl Connection {
    pub async fn open(stream: Stream) -> Result<Self, Error> {
        let (sender, driver) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(driver);
        Ok(Self(sender))
    }

    pub async fn send(&mut self, endpoint: &Endpoint, message: &Bytes) -> Exchange {
        self.0.ready().await?;
        let (head, body) = self.0.send_request(export(endpoint, message)?).await?.into_parts();
        // An answer with no message has its status among the headers.
        if head.status != StatusCode::OK || head.headers.contains_key("grpc-status") {
            return Ok(verdict(endpoint, head.status, &head.headers, &[]));
        }
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await?;
        let trailers = body.trailers().cloned().unwrap_or_default();
        Ok(verdict(endpoint, head.status, &trailers, &body.to_bytes()))
    }
}

fn export(endpoint: &Endpoint, message: &Bytes) -> Result<Request<Body>, Error> {
    let server = &endpoint.server;
    let message = if endpoint.gzip { gzip(message)? } else { message.clone() };
    let prefix =
        [&[endpoint.gzip.into()][..], &u32::try_from(message.len())?.to_be_bytes()].concat();
    let method = match endpoint.signal {
        Signal::Traces => "opentelemetry.proto.collector.trace.v1.TraceService/Export",
        Signal::Metrics => "opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
    };
    let url = format!("{}{}/{method}", server.origin(), server.url.path().trim_end_matches('/'));
    let mut request = Request::post(url).body(Full::new(Bytes::from(prefix).chain(message)))?;
    let headers = request.headers_mut();
    headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    headers.extend(server.headers.clone());
    headers.insert(header::TE, HeaderValue::from_static("trailers"));
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-accept-encoding", HeaderValue::from_static("gzip"));
    let timeout_ms = server.timeout.as_millis().min(MAX_TIMEOUT_MS);
    headers.insert("grpc-timeout", format!("{timeout_ms}m").parse()?);
    if endpoint.gzip {
        headers.insert("grpc-encoding", HeaderValue::from_static("gzip"));
    }
    Ok(request)
}

fn verdict(
    endpoint: &Endpoint,
    status: StatusCode,
    trailers: &HeaderMap,
    body: &[u8],
) -> Result<(), Failure> {
    let trailer = |name| trailers.get(name).map(HeaderValue::as_bytes);
    let (code, message) = match trailer("grpc-status") {
        Some(number) => {
            let number = str::from_utf8(number).ok().and_then(|it| it.parse::<usize>().ok());
            let message = percent_decode(trailer("grpc-message").unwrap_or_default());
            (
                number.and_then(|it| CODES.get(it)).map_or("Unknown", |it| it),
                message.decode_utf8_lossy(),
            )
        }
        None => (code_of(status), format!("HTTP {status}, with no gRPC status").into()),
    };
    let cure = match code {
        "Ok" => return answer::success(endpoint, &unframed(body).unwrap_or_default()),
        "Unauthenticated" | "PermissionDenied" => {
            "; OTEL_EXPORTER_OTLP_HEADERS carries credentials"
        }
        _ => "",
    };
    let reason = format!("it answered {code}{}{cure}", endpoint.server.quote(&message));
    Err(match (code, trailer("grpc-status-details-bin").and_then(retry_delay)) {
        ("ResourceExhausted", Some(delay)) => Failure::retry(reason, delay),
        (
            "Cancelled" | "DeadlineExceeded" | "Aborted" | "OutOfRange" | "Unavailable"
            | "DataLoss",
            delay,
        ) => Failure::retry(reason, delay.unwrap_or_default()),
        _ => Failure::give_up(reason),
    })
}

/// What gRPC makes of the answer of a proxy that does not speak it.
fn code_of(status: StatusCode) -> &'static str {
    match status.as_u16() {
        400 => "Internal",
        401 => "Unauthenticated",
        403 => "PermissionDenied",
        404 => "Unimplemented",
        429 | 502..=504 => "Unavailable",
        _ => "Unknown",
    }
}

fn unframed(body: &[u8]) -> Option<Vec<u8>> {
    let ([is_compressed, _, _, _, _], message) = body.split_first_chunk()?;
    if *is_compressed == 0 {
        return Some(message.to_vec());
    }
    let mut plain = Vec::new();
    GzDecoder::new(message).take(MAX_RESPONSE_BYTES as u64).read_to_end(&mut plain).ok()?;
    Some(plain)
}

/// The `RetryInfo` among the details of a `google.rpc.Status`, whose base64 may be padded.
fn retry_delay(details: &[u8]) -> Option<Duration> {
    let status = BASE64_STANDARD_NO_PAD.decode(details.split(|it| *it == b'=').next()?).ok()?;
    let is_retry_info = |any: &SmallMessage<'_>| {
        any.text(1).is_some_and(|it| it.ends_with("/google.rpc.RetryInfo"))
    };
    let any = SmallMessage::parse(&status)?.messages(3).find(is_retry_info)?;
    let info = SmallMessage::parse(any.bytes(2).unwrap_or_default())?;
    let delay = info.messages(1).last().unwrap_or_default();
    let [seconds, nanos] = [1, 2].map(|field| delay.integer(field).max(0).unsigned_abs());
    Some(Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanos)))
}
