//! OTLP over gRPC: tonic, fed bytes that are encoded already.

use std::error::Error as _;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::uri::PathAndQuery;
use http::{HeaderValue, header};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::TokioExecutor;
use prost::Message;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Status};
use tower_service::Service;

use super::answer::{self, Exchange};
use super::dial::{Error, Stream};
use super::endpoint::Endpoint;
use super::protocol::{MAX_RESPONSE_BYTES, Signal, USER_AGENT};
use crate::delivery::Failure;

/// The longest that `grpc-timeout` is sure to hold.
const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Connection(Grpc<Sender>);

impl Connection {
    pub async fn open(stream: Stream, endpoint: &Endpoint) -> Result<Self, Error> {
        let (sender, driver) = http2::handshake(TokioExecutor::new(), stream).await?;
        tokio::spawn(driver);
        let client = Grpc::with_origin(Sender(sender), endpoint.server.url.clone())
            .max_decoding_message_size(MAX_RESPONSE_BYTES)
            .accept_compressed(CompressionEncoding::Gzip);
        Ok(Self(if endpoint.gzip {
            client.send_compressed(CompressionEncoding::Gzip)
        } else {
            client
        }))
    }

    pub async fn send(&mut self, endpoint: &Endpoint, message: &Bytes) -> Exchange {
        let mut request = Request::new(message.clone());
        *request.metadata_mut() = MetadataMap::from_headers(endpoint.server.headers.clone());
        request.set_timeout(endpoint.server.timeout.min(MAX_TIMEOUT));
        let method = PathAndQuery::from_static(match endpoint.signal {
            Signal::Traces => "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
            Signal::Metrics => "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
        });
        self.0.ready().await?;
        match self.0.unary(request, method, AsIs).await {
            Ok(response) => Ok(answer::success(endpoint, response.get_ref())),
            // A status that the receiver sent has no source.
            Err(status) if status.source().is_some() => Err(Box::new(Broken(status))),
            Err(status) => Ok(Err(refusal(endpoint, &status))),
        }
    }
}

/// A status that stands for a failed connection, and reads as that.
#[derive(Debug)]
struct Broken(Status);

impl std::fmt::Display for Broken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the connection broke")
    }
}

impl std::error::Error for Broken {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.source()
    }
}

fn refusal(endpoint: &Endpoint, status: &Status) -> Failure {
    let cure = match status.code() {
        Code::Unauthenticated | Code::PermissionDenied => {
            "; OTEL_EXPORTER_OTLP_HEADERS carries credentials"
        }
        _ => "",
    };
    let reason =
        format!("it answered {:?}{}{cure}", status.code(), endpoint.server.quote(status.message()));
    match (status.code(), retry_delay(status.details())) {
        (Code::ResourceExhausted, Some(delay)) => Failure::retry(reason, delay),
        (
            Code::Cancelled
            | Code::DeadlineExceeded
            | Code::Aborted
            | Code::OutOfRange
            | Code::Unavailable
            | Code::DataLoss,
            delay,
        ) => Failure::retry(reason, delay.unwrap_or_default()),
        _ => Failure::give_up(reason),
    }
}

#[derive(Message)]
struct RetryInfo {
    #[prost(message, optional, tag = "1")]
    delay: Option<Delay>,
}

#[derive(Message)]
struct Delay {
    #[prost(int64, tag = "1")]
    seconds: i64,
    #[prost(int32, tag = "2")]
    nanos: i32,
}

fn retry_delay(details: &[u8]) -> Option<Duration> {
    let details = answer::Status::decode(details).ok()?.details;
    let info = details.iter().find(|any| any.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let Delay { seconds, nanos } =
        RetryInfo::decode(&info.value[..]).ok()?.delay.unwrap_or_default();
    Some(Duration::new(seconds.max(0) as u64, nanos.max(0) as u32))
}

/// Our own connection, in the form that tonic takes. Its channel would do TLS and proxies differently.
struct Sender(http2::SendRequest<Body>);

impl Service<http::Request<Body>> for Sender {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = Pin<Box<dyn Future<Output = hyper::Result<Self::Response>> + Send>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        request
            .headers_mut()
            .entry(header::USER_AGENT)
            .or_insert(HeaderValue::from_static(USER_AGENT));
        Box::pin(self.0.send_request(request))
    }
}

/// A codec that passes bytes through.
struct AsIs;

impl Codec for AsIs {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for AsIs {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put_slice(&message);
        Ok(())
    }
}

impl Decoder for AsIs {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
