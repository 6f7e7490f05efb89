//! An OTLP receiver.

use std::fmt;

use super::protocol::{Protocol, Signal};
use super::server::Server;

/// A receiver, and how to talk to it.
#[expect(missing_docs, reason = "they are OpenTelemetry's settings")]
pub struct Endpoint {
    pub server: Server,
    pub signal: Signal,
    pub protocol: Protocol,
    pub gzip: bool,
}

impl fmt::Display for Endpoint {
    /// Leaves out the query, which may hold a key.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = if self.protocol == Protocol::Grpc { "" } else { self.server.url.path() };
        write!(f, "{}{path} ({})", self.server.origin(), self.protocol)
    }
}
