//! HTTP/1.1, and OTLP over it in protobuf or JSON.

use std::io::Write;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{self, HeaderName, HeaderValue};
use http::{Method, Request, response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;

use super::answer::{self, Exchange};
use super::dial::{Error, Stream};
use super::endpoint::Endpoint;
use super::protocol::{MAX_RESPONSE_BYTES, Protocol, USER_AGENT};
use super::server::Server;
use crate::delivery::Failure;

pub(super) struct Connection(http1::SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn open(stream: Stream) -> Result<Self, Error> {
        let (sender, driver) = http1::handshake(stream).await?;
        tokio::spawn(driver);
        Ok(Self(sender))
    }

    pub async fn send(&mut self, endpoint: &Endpoint, message: &Bytes) -> Exchange {
        let (head, body) = self.exchange(export(endpoint, message)?, MAX_RESPONSE_BYTES).await?;
        // The status has settled the matter, so a body that breaks off is no reason to send again.
        Ok(verdict(endpoint, &head, &body.unwrap_or_default()))
    }

    /// The inner error is that of a body that breaks off, or is over `max_bytes`.
    pub async fn exchange(
        &mut self,
        request: Request<Full<Bytes>>,
        max_bytes: usize,
    ) -> Result<(response::Parts, Result<Bytes, Error>), Error> {
        self.0.ready().await?;
        let (head, body) = self.0.send_request(request).await?.into_parts();
        Ok((head, Limited::new(body, max_bytes).collect().await.map(|body| body.to_bytes())))
    }
}

/// `target` is a path and a query. The user's headers win over `own`.
pub(super) fn request(
    server: &Server,
    method: Method,
    target: &str,
    own: impl IntoIterator<Item = (HeaderName, HeaderValue)>,
    body: Bytes,
) -> Result<Request<Full<Bytes>>, Error> {
    let proxy = server.dialer.forwarding();
    let origin = proxy.map(|_| server.origin()).unwrap_or_default();
    let mut request =
        Request::builder().method(method).uri(origin + target).body(Full::new(body))?;
    let headers = request.headers_mut();
    headers.insert(header::HOST, server.authority().parse()?);
    headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    headers.extend(own);
    headers.extend(proxy.flatten().map(|it| (header::PROXY_AUTHORIZATION, it.clone())));
    headers.extend(server.headers.clone());
    Ok(request)
}

fn export(endpoint: &Endpoint, message: &Bytes) -> Result<Request<Full<Bytes>>, Error> {
    let body = if endpoint.gzip { gzip(message)? } else { message.clone() };
    let is_json = endpoint.protocol == Protocol::HttpJson;
    let content_type = if is_json { "application/json" } else { "application/x-protobuf" };
    let own = [
        (header::CONTENT_TYPE, HeaderValue::from_static(content_type)),
        (header::CONTENT_LENGTH, body.len().into()),
    ];
    let encoding =
        endpoint.gzip.then_some((header::CONTENT_ENCODING, HeaderValue::from_static("gzip")));
    let target = endpoint.server.url.path_and_query().map_or("/", |it| it.as_str());
    request(&endpoint.server, Method::POST, target, own.into_iter().chain(encoding), body)
}

/// The fastest level: ids and times do not shrink however hard one tries.
pub(super) fn gzip(message: &[u8]) -> std::io::Result<Bytes> {
    let mut encoder = GzEncoder::new(Vec::with_capacity(message.len() / 3), Compression::fast());
    encoder.write_all(message)?;
    Ok(encoder.finish()?.into())
}

fn verdict(endpoint: &Endpoint, head: &response::Parts, body: &[u8]) -> Result<(), Failure> {
    if head.status.is_success() && is_page(head, body) {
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
    let words = endpoint.server.quote(&answer::complaint(body));
    let reason = format!("it answered {}{words}{cure}", head.status);
    Err(match retry_after(head) {
        Some(delay) => Failure::retry(reason, delay),
        None => Failure::give_up(reason),
    })
}

fn text_of(head: &response::Parts, name: HeaderName) -> Option<&str> {
    head.headers.get(name)?.to_str().ok()
}

pub(super) fn is_page(head: &response::Parts, body: &[u8]) -> bool {
    text_of(head, header::CONTENT_TYPE).is_some_and(|kind| kind.starts_with("text/html"))
        && body.trim_ascii_start().starts_with(b"<")
}

/// The least delay before another attempt, or `None` if the status allows none.
pub(super) fn retry_after(head: &response::Parts) -> Option<Duration> {
    matches!(head.status.as_u16(), 429 | 502..=504)
        .then(|| text_of(head, header::RETRY_AFTER).and_then(parse_delay).unwrap_or_default())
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
