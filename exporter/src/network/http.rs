//! OTLP over HTTP/1.1, in protobuf or JSON.

use std::io::Write;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{self, HeaderValue};
use http::{Request, response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;

use super::answer::{self, Exchange};
use super::dial::{Error, Stream};
use super::endpoint::Endpoint;
use super::protocol::{MAX_RESPONSE_BYTES, Protocol, USER_AGENT};
use crate::delivery::Failure;

pub(super) struct Connection(http1::SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn open(stream: Stream) -> Result<Self, Error> {
        let (sender, driver) = http1::handshake(stream).await?;
        tokio::spawn(driver);
        Ok(Self(sender))
    }

    pub async fn send(&mut self, endpoint: &Endpoint, message: &Bytes) -> Exchange {
        self.0.ready().await?;
        let (head, body) = self.0.send_request(request(endpoint, message)?).await?.into_parts();
        // The status has settled the matter, so a body that breaks off is no reason to send again.
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
        Ok(verdict(endpoint, &head, &body.map(|body| body.to_bytes()).unwrap_or_default()))
    }
}

fn request(endpoint: &Endpoint, message: &Bytes) -> Result<Request<Full<Bytes>>, Error> {
    let body = if endpoint.gzip { gzip(message)? } else { message.clone() };
    let length = body.len();
    let mut request = match (endpoint.dialer.forwarding(), endpoint.url.path_and_query()) {
        (None, Some(path)) => Request::post(path.as_str()),
        _ => Request::post(&endpoint.url),
    }
    .body(Full::new(body))?;
    let is_json = endpoint.protocol == Protocol::HttpJson;
    let content_type = if is_json { "application/json" } else { "application/x-protobuf" };
    let headers = request.headers_mut();
    headers.insert(header::HOST, endpoint.authority().parse()?);
    headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    headers.insert(header::CONTENT_LENGTH, length.into());
    if endpoint.gzip {
        headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    if let Some(credentials) = endpoint.dialer.forwarding().flatten() {
        headers.insert(header::PROXY_AUTHORIZATION, credentials.clone());
    }
    headers.extend(endpoint.headers.clone());
    Ok(request)
}

/// The fastest level: ids and times do not shrink however hard one tries.
fn gzip(message: &[u8]) -> std::io::Result<Bytes> {
    let mut encoder = GzEncoder::new(Vec::with_capacity(message.len() / 3), Compression::fast());
    encoder.write_all(message)?;
    Ok(encoder.finish()?.into())
}

fn verdict(endpoint: &Endpoint, head: &response::Parts, body: &[u8]) -> Result<(), Failure> {
    let text_of = |name| head.headers.get(name).and_then(|value| value.to_str().ok());
    let is_page = text_of(header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html"))
        && body.trim_ascii_start().starts_with(b"<");
    if head.status.is_success() && is_page {
        let reason =
            "it answered with a web page, so it is no OTLP receiver; those usually have port 4318";
        return Err(Failure::give_up(reason));
    }
    if head.status.is_success() {
        return answer::success(endpoint, body);
    }
    let cure = match head.status.as_u16() {
        300..=399 => "; redirects are not followed, so name the final URL",
        401 | 403 => "; OTEL_EXPORTER_OTLP_HEADERS carries credentials",
        404 => {
            "; /v1/traces is added to OTEL_EXPORTER_OTLP_ENDPOINT, but not to a signal's own endpoint"
        }
        413 => "; OTEL_BSP_MAX_EXPORT_BATCH_SIZE makes requests smaller",
        _ => "",
    };
    let words = answer::quote(endpoint, &answer::complaint(body));
    let reason = format!("it answered {}{words}{cure}", head.status);
    Err(match head.status.as_u16() {
        429 | 502..=504 => Failure::retry(
            reason,
            text_of(header::RETRY_AFTER).and_then(parse_delay).unwrap_or_default(),
        ),
        _ => Failure::give_up(reason),
    })
}

/// Reads a `Retry-After`, which is seconds or a date.
fn parse_delay(text: &str) -> Option<Duration> {
    text.trim()
        .parse()
        .map(Duration::from_secs)
        .ok()
        .or_else(|| httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        assert_eq!(parse_delay(" 7"), Some(Duration::from_secs(7)));
        let in_an_hour = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(3600));
        assert!((3000..=3600).contains(&parse_delay(&in_an_hour).unwrap().as_secs()));
        assert_eq!(["-1", "soon", "Sun, 06 Nov 1994 08:49:37 GMT"].map(parse_delay), [None; 3]);
    }
}
