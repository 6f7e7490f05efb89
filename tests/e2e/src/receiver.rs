//! An OTLP receiver on loopback. One port takes HTTP and gRPC, with or without gzip. It can also
//! stand in for a backend's query API.

use std::convert::Infallible;
use std::io::Read;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::{HeaderMap, Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use crate::Trace;

/// How the receiver treats a request.
#[derive(Clone, Debug)]
pub enum Answer {
    /// Keeps what was sent, and answers with this body.
    Accept(Vec<u8>),
    /// Answers with this HTTP status.
    Refuse(u16),
    /// Answers with this HTTP status, these headers and this body.
    Reply(u16, Vec<(&'static str, String)>, Vec<u8>),
    /// Never answers.
    Hang,
}

/// A request as it came.
#[derive(Clone, Debug)]
pub struct Heard {
    /// The target of its request line.
    pub target: String,
    /// Its headers.
    pub headers: HeaderMap,
    /// The message, with no framing or compression.
    pub body: Vec<u8>,
    /// Whether it came compressed.
    pub was_gzipped: bool,
    /// Whether it was kept.
    pub was_accepted: bool,
    /// When it came.
    pub at: Instant,
}

/// Takes a request's number, from 0, and the request.
type Handler = Box<dyn Fn(usize, &Heard) -> Answer + Send>;

struct Shared {
    answer: Handler,
    heard: Vec<Heard>,
}

/// It listens until it is dropped.
pub struct Receiver {
    address: SocketAddr,
    is_tls: bool,
    shared: Arc<Mutex<Shared>>,
    runtime: Option<Runtime>,
}

impl Receiver {
    /// Accepts every request.
    pub fn start() -> Self {
        Self::answering(|_| Answer::Accept(Vec::new()))
    }

    /// Asks `answer` about each request, by its number from 0.
    pub fn answering(answer: impl Fn(usize) -> Answer + Send + 'static) -> Self {
        Self::serve(None, only_otlp(answer))
    }

    /// Accepts every request that gets through the handshake.
    pub fn with_tls(tls: TlsAcceptor) -> Self {
        Self::serve(Some(tls), only_otlp(|_| Answer::Accept(Vec::new())))
    }

    /// Asks `answer` about each request, whatever its path.
    pub fn of_queries(
        tls: Option<TlsAcceptor>,
        answer: impl Fn(&Heard) -> Answer + Send + 'static,
    ) -> Self {
        Self::serve(tls, Box::new(move |_, heard| answer(heard)))
    }

    fn serve(tls: Option<TlsAcceptor>, answer: Handler) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (address, is_tls) = (listener.local_addr().unwrap(), tls.is_some());
        let shared = Arc::new(Mutex::new(Shared { answer, heard: Vec::new() }));
        let its_shared = Arc::clone(&shared);
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (shared, tls) = (Arc::clone(&its_shared), tls.clone());
                stream.set_nodelay(true).unwrap();
                tokio::spawn(async move {
                    match tls {
                        Some(tls) => converse(tls.accept(stream).await.ok()?, shared).await,
                        None => converse(stream, shared).await,
                    }
                });
            }
        });
        Self { address, is_tls, shared, runtime: Some(runtime) }
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Its base URL.
    pub fn url(&self) -> String {
        format!("{}://{}", if self.is_tls { "https" } else { "http" }, self.address)
    }

    /// All requests so far, accepted or not.
    pub fn heard(&self) -> Vec<Heard> {
        self.shared.lock().unwrap().heard.clone()
    }

    fn accepted<T: Message + Default + serde::de::DeserializeOwned>(
        &self,
        is_metrics: bool,
    ) -> Vec<T> {
        let mut heard = self.heard();
        heard.retain(|heard| heard.was_accepted && heard.target.contains("metrics") == is_metrics);
        let decode = |heard: Heard| match heard.headers["content-type"].to_str().unwrap() {
            "application/json" => serde_json::from_slice(&heard.body).unwrap(),
            "application/x-protobuf" | "application/grpc" => T::decode(&heard.body[..]).unwrap(),
            other => panic!("a request has the type {other}"),
        };
        heard.into_iter().map(decode).collect()
    }

    /// The requests with spans that were accepted so far.
    pub fn requests(&self) -> Vec<ExportTraceServiceRequest> {
        self.accepted(false)
    }

    /// The requests with metrics that were accepted so far.
    pub fn metrics(&self) -> Vec<ExportMetricsServiceRequest> {
        self.accepted(true)
    }

    /// The spans accepted so far.
    pub fn trace(&self) -> Trace {
        Trace::from_requests(self.requests())
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get("content-type").is_some_and(|it| it == "application/grpc")
}

fn only_otlp(answer: impl Fn(usize) -> Answer + Send + 'static) -> Handler {
    Box::new(move |number, heard| {
        let known = match is_grpc(&heard.headers) {
            true => [
                "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
                "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
            ],
            false => ["/v1/traces", "/v1/metrics"],
        };
        let is_known = known.contains(&heard.target.parse::<Uri>().unwrap().path());
        if is_known { answer(number) } else { Answer::Refuse(404) }
    })
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    shared: Arc<Mutex<Shared>>,
) -> Option<()> {
    let service = hyper::service::service_fn(move |request| respond(request, Arc::clone(&shared)));
    auto::Builder::new(TokioExecutor::new())
        .serve_connection(TokioIo::new(stream), service)
        .await
        .ok()
}

async fn respond(
    request: Request<Incoming>,
    shared: Arc<Mutex<Shared>>,
) -> hyper::Result<Response<BoxBody<Bytes, Infallible>>> {
    let (head, body) = request.into_parts();
    let mut body = body.collect().await?.to_bytes().to_vec();
    let is_grpc = is_grpc(&head.headers);
    let mut was_gzipped = head.headers.get("content-encoding").is_some_and(|name| name == "gzip");
    if is_grpc {
        was_gzipped = body.drain(..5).next() == Some(1);
    }
    if was_gzipped {
        flate2::read::GzDecoder::new(&std::mem::take(&mut body)[..])
            .read_to_end(&mut body)
            .unwrap();
    }
    let answer = {
        let mut shared = shared.lock().unwrap();
        let (target, headers, at) = (head.uri.to_string(), head.headers, Instant::now());
        let heard = Heard { target, headers, body, was_gzipped, was_accepted: false, at };
        let answer = (shared.answer)(shared.heard.len(), &heard);
        shared.heard.push(Heard { was_accepted: matches!(answer, Answer::Accept(_)), ..heard });
        answer
    };
    let (status, headers, body) = match answer {
        Answer::Accept(body) if is_grpc => return Ok(grpc_success(&body)),
        Answer::Accept(body) => (200, Vec::new(), body),
        Answer::Refuse(status) => (status, Vec::new(), Vec::new()),
        Answer::Reply(status, headers, body) => (status, headers, body),
        Answer::Hang => std::future::pending().await,
    };
    let response = headers
        .into_iter()
        .fold(Response::builder(), |response, (name, value)| response.header(name, value));
    Ok(response.status(status).body(Full::from(body).boxed()).unwrap())
}

fn grpc_success(message: &[u8]) -> Response<BoxBody<Bytes, Infallible>> {
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
    let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
    let body = Full::from(framed).with_trailers(std::future::ready(Some(Ok(trailers))));
    Response::builder().header("content-type", "application/grpc").body(body.boxed()).unwrap()
}
