//! OTLP over the network. Each delivering thread has a private runtime and one connection.

mod answer;
mod dial;
mod endpoint;
#[cfg(feature = "grpc")]
mod grpc;
mod http;
mod protocol;
mod query;
mod server;
#[cfg(feature = "tls")]
mod tls;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use answer::Exchange;
use bytes::Bytes;
pub use dial::Dialer;
pub use endpoint::Endpoint;
use kernspan_formats::MessageQueue;
use kernspan_probe::os::{self, GuardedFd};
pub use protocol::{Protocol, Signal, TlsFiles};
pub use query::{QueryClient, Reply};
pub use server::Server;
use tokio::runtime::{Builder, Runtime};

use crate::delivery::{self, Failure, Transport};
use crate::queue::QueuePolicy;

/// How many requests with spans may be in flight.
const CONNECTIONS: usize = 4;

impl Endpoint {
    /// Starts the threads that send to it.
    pub fn start(self, policy: QueuePolicy) -> io::Result<Arc<dyn MessageQueue>> {
        let connections = if let Signal::Traces = self.signal { CONNECTIONS } else { 1 };
        let endpoint = Arc::new(self);
        let clients = (0..connections).map(|_| Client::new(Arc::clone(&endpoint)));
        delivery::start(endpoint.to_string(), clients.collect(), policy)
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
        let stream = endpoint.server.dialer.dial().await?;
        #[cfg(feature = "grpc")]
        if endpoint.protocol == Protocol::Grpc {
            return Ok(Self::Grpc(grpc::Connection::open(stream).await?));
        }
        Ok(Self::Http(http::Connection::open(stream).await?))
    }

    async fn send(&mut self, endpoint: &Endpoint, request: &Bytes) -> Exchange {
        match self {
            Self::Http(connection) => connection.send(endpoint, request).await,
            #[cfg(feature = "grpc")]
            Self::Grpc(connection) => connection.send(endpoint, request).await,
        }
    }
}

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
        let timed = runtime
            .block_on(async { tokio::time::timeout(endpoint.server.timeout, attempt).await });
        timed.map_err(|_| endpoint.server.silence())?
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
