//! What a receiver says, and how it is shown to the user.

use std::error::Error;

use kernspan_formats::read::SmallMessage;
use kernspan_probe::warn;
use serde_json::Value;

use super::endpoint::Endpoint;
use super::protocol::{Protocol, Signal};
use super::server::is_protocol_error;
use crate::delivery::{Failure, Remedy};

/// The outer error is the connection's, the inner one the receiver's.
pub(super) type Exchange = Result<Result<(), Failure>, super::dial::Error>;

/// The answers for spans and for metrics have one shape.
#[derive(Default)]
struct PartialSuccess {
    rejected: i64,
    message: String,
}

fn partial_success_in_protobuf(body: &[u8]) -> Option<PartialSuccess> {
    let partial = SmallMessage::parse(body)?.messages(1).last()?;
    let message = partial.text(2).unwrap_or_default().to_owned();
    Some(PartialSuccess { rejected: partial.integer(1), message })
}

fn partial_success_in_json(body: &[u8]) -> Option<PartialSuccess> {
    let response: Value = serde_json::from_slice(body).ok()?;
    let either =
        |object: &Value, keys: &[&str]| keys.iter().find_map(|key| object.get(key)).cloned();
    let partial = either(&response, &["partialSuccess", "partial_success"])?;
    let rejected = either(&partial, &["rejectedSpans", "rejected_spans", "rejectedDataPoints"]);
    let message = either(&partial, &["errorMessage", "error_message"]).unwrap_or_default();
    Some(PartialSuccess {
        rejected: rejected
            .and_then(|count| count.as_i64().or_else(|| count.as_str()?.parse().ok()))
            .unwrap_or(0),
        message: message.as_str().unwrap_or_default().to_owned(),
    })
}

/// Reads the body of a success, which may still reject a part or carry a warning.
pub(super) fn success(endpoint: &Endpoint, body: &[u8]) -> Result<(), Failure> {
    let partial = partial_success_in_json(body).or_else(|| partial_success_in_protobuf(body));
    let PartialSuccess { rejected, message } = partial.unwrap_or_default();
    if rejected > 0 {
        let items = if let Signal::Traces = endpoint.signal { "spans" } else { "data points" };
        let reason = format!("it rejected {rejected} {items}{}", endpoint.server.quote(&message));
        return Err(Failure { reason, remedy: Remedy::GiveUp(rejected as u64) });
    }
    static WARNED: std::sync::Once = std::sync::Once::new();
    if !message.is_empty() {
        WARNED.call_once(|| {
            warn(format_args!("{endpoint} warns{}", endpoint.server.quote(&message)))
        });
    }
    Ok(())
}

/// The message in the body of an HTTP error.
pub(super) fn complaint(body: &[u8]) -> String {
    let in_json = || {
        let json: Value = serde_json::from_slice(body).ok()?;
        // The later ones are Jaeger's, and those of gateways.
        let places = ["/message", "/errors/0/msg", "/error/message", "/error"];
        places.iter().find_map(|place| json.pointer(place)?.as_str()).map(str::to_owned)
    };
    // The message of a `google.rpc.Status`.
    let in_protobuf = || SmallMessage::parse(body)?.text(2).filter(|text| !text.is_empty());
    let as_text = || str::from_utf8(body).ok().filter(|text| !text.trim_start().starts_with('<'));
    in_json().or_else(|| in_protobuf().or_else(as_text).map(str::to_owned)).unwrap_or_default()
}

/// Says why a connection failed, with the likely cure.
pub(super) fn explain(endpoint: &Endpoint, error: &(dyn Error + 'static)) -> String {
    let mut text = endpoint.server.describe(error);
    let is_tls = endpoint.server.url.scheme_str() == Some("https");
    if text.contains("CertificateRequired") || text.contains("BadCertificate") {
        text += "; it wants another OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE";
    } else if is_protocol_error(error) {
        let other = if endpoint.protocol == Protocol::Grpc { "HTTP" } else { "gRPC" };
        let tls = if is_tls { "a client certificate" } else { "TLS" };
        text +=
            &format!("; if this lasts, it may want {other} (OTEL_EXPORTER_OTLP_PROTOCOL) or {tls}");
    }
    text
}
