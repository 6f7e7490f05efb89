//! An OTLP receiver.

use std::fmt;
use std::time::Duration;

use http::{HeaderMap, Uri};

use super::dial::Dialer;
use super::protocol::{Protocol, Signal};

/// A receiver, and how to talk to it.
#[expect(missing_docs, reason = "they are OpenTelemetry's settings")]
pub struct Endpoint {
    pub url: Uri,
    pub signal: Signal,
    pub protocol: Protocol,
    pub headers: HeaderMap,
    /// For one attempt, from the name lookup to the end of the answer.
    pub timeout: Duration,
    pub gzip: bool,
    pub dialer: Dialer,
}

impl fmt::Display for Endpoint {
    /// Leaves out the query, which may hold a key.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.protocol == Protocol::Grpc { "" } else { self.url.path() };
        let scheme = self.url.scheme_str().unwrap_or_default();
        write!(f, "{scheme}://{}{path} ({})", self.authority(), self.protocol)
    }
}

impl Endpoint {
    pub(super) fn authority(&self) -> &str {
        self.url.authority().map_or("", |authority| authority.as_str())
    }
}
