//! The variants of OTLP.

use std::fmt;

use crate::setting::Setting;

pub(super) const USER_AGENT: &str = concat!("kernspan/", env!("CARGO_PKG_VERSION"));
pub(super) const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// A transport and an encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "they are OpenTelemetry's")]
pub enum Protocol {
    HttpProtobuf,
    HttpJson,
    Grpc,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::HttpProtobuf => "http/protobuf",
            Self::HttpJson => "http/json",
            Self::Grpc => "grpc",
        })
    }
}

/// A kind of telemetry.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are OpenTelemetry's")]
pub enum Signal {
    Traces,
    Metrics,
}

impl Signal {
    /// Its part in the names of variables.
    pub fn variable_part(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }

    /// What follows a base URL.
    pub fn http_path(self) -> &'static str {
        match self {
            Self::Traces => "/v1/traces",
            Self::Metrics => "/v1/metrics",
        }
    }
}

/// The settings that name PEM files.
#[expect(missing_docs, reason = "they are OpenTelemetry's")]
pub struct TlsFiles {
    pub roots: Option<Setting>,
    /// The variable that messages tell the user to name `roots` in.
    pub roots_variable: &'static str,
    pub certificate: Option<Setting>,
    pub key: Option<Setting>,
}
