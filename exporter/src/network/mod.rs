//! OTLP over the network. Each delivering thread has a private runtime and one connection.

mod answer;
mod dial;
#[cfg(feature = "grpc")]
mod grpc;
mod http;
#[cfg(feature = "tls")]
mod tls;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use ::http::{HeaderMap, Uri};
use bytes::Bytes;
use kernspan_engine::Sink;
use kernspan_probe::os::{self, GuardedFd};
use tokio::runtime::{Builder, Runtime};

use crate::delivery::{Delivery, Failure, Policy, Transport};
use crate::pipeline::{Batching, Pipeline};
use crate::shape::{Shaped, Shaping};
pub(crate) use dial::{Dialer, TlsFiles};
use kernspan_formats::otlp::{Json, Protobuf};

/// How many requests may be in flight.
const CONNECTIONS: usize = 4;
const USER_AGENT: &str = concat!("kernspan/", env!("CARGO_PKG_VERSION"));
const MAX_RESPONSE_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Protocol {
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

#[derive(Clone, Copy, Debug)]
pub(crate) enum Signal {
    Traces,
    Metrics,
}

impl Signal {
    pub fn variable_part(self) -> &'static str {
        match self {
            Self::Traces => "TRACES",
            Self::Metrics => "METRICS",
        }
    }

    pub fn http_path(self) -> &'static str {
        match self {
            Self::Traces => "/v1/traces",
            Self::Metrics => "/v1/metrics",
        }
    }
}

/// A receiver, and how to talk to it.
pub(crate) struct Endpoint {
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
    fn authority(&self) -> &str {
        self.url.authority().map_or("", |authority| authority.as_str())
    }

    pub fn into_sink(self, shaping: Shaping, batching: Batching) -> io::Result<Box<dyn Sink>> {
        let protocol = self.protocol;
        let delivery = self.into_delivery(CONNECTIONS, batching.delivery)?;
        Ok(match protocol {
            Protocol::HttpJson => Shaped::sink(shaping, Pipeline::<Json>::new(delivery, batching)),
            _ => Shaped::sink(shaping, Pipeline::<Protobuf>::new(delivery, batching)),
        })
    }

    pub fn into_delivery(self, connections: usize, policy: Policy) -> io::Result<Delivery> {
        let endpoint = Arc::new(self);
        let clients = (0..connections).map(|_| Client::new(Arc::clone(&endpoint)));
        Delivery::start(endpoint.to_string(), clients.collect(), policy)
    }

    /// Sends one request with nothing in it.
    pub fn check(self) -> Result<(), String> {
        let empty = Bytes::from(if self.protocol == Protocol::HttpJson { "{}" } else { "" });
        Client::new(Arc::new(self)).deliver(&empty, 0).map_err(|failure| failure.reason)
    }
}

enum Connection {
    Http(http::Connection),
    #[cfg(feature = "grpc")]
    Grpc(grpc::Connection),
}

impl Connection {
    async fn open(endpoint: &Endpoint) -> Result<Self, dial::Error> {
        let stream = endpoint.dialer.dial().await?;
        #[cfg(feature = "grpc")]
        if endpoint.protocol == Protocol::Grpc {
            return Ok(Self::Grpc(grpc::Connection::open(stream, endpoint).await?));
        }
        Ok(Self::Http(http::Connection::open(stream).await?))
    }

    /// The outer error is the connection's, the inner one the receiver's.
    async fn send(&mut self, endpoint: &Endpoint, request: &Bytes) -> Exchange {
        match self {
            Self::Http(connection) => connection.send(endpoint, request).await,
            #[cfg(feature = "grpc")]
            Self::Grpc(connection) => connection.send(endpoint, request).await,
        }
    }
}

type Exchange = Result<Result<(), Failure>, dial::Error>;

struct Client {
    endpoint: Arc<Endpoint>,
    /// Made on first use, so that a thread that is never needed holds no descriptors.
    runtime: Option<Runtime>,
    connection: Option<Connection>,
    /// Opened with the runtime. A program that closes all descriptors closes this one too.
    canary: Option<GuardedFd<File>>,
}

impl Client {
    fn new(endpoint: Arc<Endpoint>) -> Self {
        Self { endpoint, runtime: None, connection: None, canary: None }
    }

    fn exchange(&mut self, request: &Bytes) -> Exchange {
        self.forget_if_closed();
        if self.runtime.is_none() {
            self.canary = os::memory_file(c"kernspan-canary", 0).ok().map(GuardedFd::in_place);
        }
        let runtime = match &mut self.runtime {
            Some(runtime) => runtime,
            none => none.insert(
                Builder::new_current_thread()
                    .enable_all()
                    .thread_name("kernspan-lookup")
                    .build()?,
            ),
        };
        let (endpoint, kept) = (&*self.endpoint, &mut self.connection);
        let attempt = async {
            // The receiver may have closed a connection while it was idle, which is no failure.
            if let Some(connection) = kept
                && let Ok(answer) = connection.send(endpoint, request).await
            {
                return Ok(answer);
            }
            *kept = None;
            kept.insert(Connection::open(endpoint).await?).send(endpoint, request).await
        };
        let timed =
            runtime.block_on(async { tokio::time::timeout(endpoint.timeout, attempt).await });
        timed.map_err(|_| format!("it did not answer within {:?}", endpoint.timeout))?
    }

    /// The numbers of their descriptors may be the program's by now, so they must not be dropped.
    fn forget_if_closed(&mut self) {
        if self.canary.take_if(|canary| canary.get().is_none()).is_some() {
            std::mem::forget((self.connection.take(), self.runtime.take()));
        }
    }

    fn disconnect(&mut self) {
        self.forget_if_closed();
        self.connection = None;
        // That closes the socket now, and does not wait for a name lookup that hangs.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Transport for Client {
    fn deliver(&mut self, request: &Bytes, _: u64) -> Result<(), Failure> {
        self.exchange(request).unwrap_or_else(|error| {
            self.disconnect();
            Err(Failure::retry(answer::explain(&self.endpoint, &*error), Duration::ZERO))
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.disconnect();
    }
}
