//! `kernspan::tower::ServerLayer` in real axum and tonic servers.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes, HttpBody};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use axum::routing::get;
use futures_util::{FutureExt as _, StreamExt as _, stream};
use hyper::body::{Frame, SizeHint};
use kernspan::tower::ServerLayer;
use kernspan::{StreamExt as _, span, task};
use kernspan_tests::{Span, Trace};
use opentelemetry::trace::TracerProvider;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tracing::Instrument;
use tracing_subscriber::prelude::*;

use crate::{OPS, PHASES, REMOTE_SPAN, REMOTE_TRACE, TRACEPARENT, in_session};

const TOKEN_TIME: Duration = Duration::from_millis(20);

fn tokens(count: usize) -> Body {
    let token = |_| async {
        tokio::time::sleep(TOKEN_TIME).await;
        drop(task!(OPS, "token"));
        Ok::<_, Infallible>("word")
    };
    Body::from_stream(stream::iter(0..count).then(token).in_span(span!(PHASES, "decode")))
}

async fn panics() {
    std::panic::resume_unwind(Box::new(()))
}

fn router() -> Router {
    let broken = || stream::iter([Ok("word"), Err(std::io::Error::other("no memory"))]);
    let traced = || async { drop(task!(OPS, "op")) }.instrument(tracing::info_span!("handler"));
    Router::new()
        .route("/models/{name}", get(|| async { tokens(3) }))
        .route("/endless", get(|| async { tokens(usize::MAX) }))
        .route("/sized", get(|| async { ([("content-length", "8")], tokens(2)) }))
        .route(
            "/whole",
            get(|| async {
                kernspan::Span::current().record("tokens", 1);
                "word"
            }),
        )
        .route("/empty", get(|| async { (StatusCode::NO_CONTENT, tokens(1)) }))
        .route("/exact", get(|| async { Body::new(Exact(Some("word".into()))) }))
        .route("/hangs", get(std::future::pending::<()>))
        .route("/fails", get(|| async { StatusCode::SERVICE_UNAVAILABLE }))
        .route("/breaks", get(move || async move { Body::from_stream(broken()) }))
        .route("/panics", get(panics))
        .route("/traced", get(traced))
        .layer(ServerLayer::new())
}

fn with_axum(client: impl FnOnce(SocketAddr)) {
    with_router(router(), client);
}

/// Returns once the server has finished with all that `client` has asked.
fn with_router(router: Router, client: impl FnOnce(SocketAddr)) {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, (stop, stopped)) = (listener.local_addr().unwrap(), oneshot::channel::<()>());
    let server = axum::serve(listener, router).with_graceful_shutdown(async { _ = stopped.await });
    let server = runtime.spawn(server.into_future());
    client(address);
    drop(stop);
    runtime.block_on(server).unwrap().unwrap();
}

fn send(address: SocketAddr, request: &str, headers: &str) -> TcpStream {
    let mut connection = TcpStream::connect(address).unwrap();
    write!(connection, "{request} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n{headers}\r\n")
        .unwrap();
    connection
}

fn ask(address: SocketAddr, request: &str, headers: &str) -> String {
    let mut answer = String::new();
    let _ = send(address, request, headers).read_to_string(&mut answer);
    answer
}

/// Its HTTP status, its error, and whether it was cancelled.
fn ending(span: &Span) -> (Option<u64>, Option<&str>, bool) {
    let status = span.attributes["http.response.status_code"].as_u64();
    assert_eq!(span.attributes["kernspan.unfinished"], Value::Null);
    (status, span.error.as_deref(), span.attributes["kernspan.cancelled"] == true)
}

#[test]
fn a_streamed_response_is_one_tree_that_lasts_until_its_body_ends() {
    let program = in_session(|| {
        with_axum(|address| {
            let headers =
                format!("traceparent: {TRACEPARENT}\r\ntracestate: a=1\r\ntracestate: b=2\r\n");
            assert_eq!(
                ask(address, "GET /models/small?key=secret", &headers).matches("word").count(),
                3
            );
        });
    });
    for outcome in program.run_both() {
        let trace = outcome.trace();
        assert_eq!(trace.shape(), "^GET /models/{name}(decode(token, token, token))");
        let request = trace.one("GET /models/{name}");
        assert_eq!(
            (request.trace_id, request.parent, request.kind),
            (REMOTE_TRACE, REMOTE_SPAN, 2)
        );
        assert_eq!((&*request.scope, &*request.trace_state), ("http::phases", "a=1,b=2"));
        let attribute = |key| request.attributes[key].as_str();
        assert_eq!(
            ["http.request.method", "http.route", "url.path", "url.scheme", "rpc.method"]
                .map(attribute),
            [Some("GET"), Some("/models/{name}"), Some("/models/small"), Some("http"), None]
        );
        assert_eq!(ending(request), (Some(200), None, false));
        assert!(trace.spans.iter().all(|span| span.end <= request.end));
        assert!(trace.named("token").all(|token| token.end <= trace.one("decode").end));
    }
}

#[test]
fn only_a_response_that_the_client_leaves_is_cancelled() {
    let program = in_session(|| {
        with_axum(|address| {
            for request in [
                "GET /sized",
                "GET /whole",
                "HEAD /endless",
                "GET /empty",
                "GET /fails",
                "GET /breaks",
                "GET /panics",
                "BREW /nowhere",
            ] {
                ask(address, request, "");
            }
            let mut streaming = send(address, "GET /endless", "");
            let hanging = send(address, "GET /hangs", "");
            let mut answer = Vec::new();
            while String::from_utf8_lossy(&answer).matches("word").count() < 10 {
                let mut byte = [0];
                streaming.read_exact(&mut byte).unwrap();
                answer.extend(byte);
            }
            drop((streaming, hanging));
        });
    });
    let trace = program.run_alone().trace();
    for (name, expected) in [
        ("GET /sized", (Some(200), None, false)),
        ("GET /whole", (Some(200), None, false)),
        ("HEAD /endless", (Some(200), None, false)),
        ("GET /empty", (Some(204), None, false)),
        ("HTTP", (Some(404), None, false)),
        ("GET /fails", (Some(503), Some("HTTP 503"), false)),
        ("GET /breaks", (Some(200), Some("no memory"), false)),
        ("GET /panics", (None, Some("panicked"), false)),
        ("GET /endless", (Some(200), None, true)),
        ("GET /hangs", (None, None, true)),
    ] {
        assert_eq!(ending(trace.one(name)), expected, "{name}");
    }
    assert_eq!(trace.trace_count(), 10);
    assert_eq!(trace.one("HTTP").attributes["http.request.method"], "_OTHER");
    let originals = trace.spans.iter().map(|it| &it.attributes["http.request.method_original"]);
    assert_eq!(Vec::from_iter(originals.filter_map(|it| it.as_str())), ["BREW"]);
    assert_eq!(trace.one("GET /fails").attributes["error.type"], "503");
    assert_eq!(trace.one("GET /whole").attributes["tokens"], 1);
}

#[test]
fn with_no_usable_header_each_request_starts_a_trace() {
    let program = in_session(|| {
        with_axum(|address| {
            let twice = format!("traceparent: {TRACEPARENT}\r\n").repeat(2);
            for headers in ["", "traceparent: nonsense\r\n", "traceparent: é\r\n", &twice] {
                assert!(ask(address, "GET /whole", headers).ends_with("word"));
            }
        });
    });
    let trace = program.env("TRACEPARENT", TRACEPARENT).run_alone().trace();
    assert_eq!((trace.shape(), trace.trace_count()), (["GET /whole"; 4].join(", "), 4));
}

#[test]
fn a_handlers_tracing_span_stays_inside_the_request_under_tail_sampling() {
    let program = in_session(|| {
        let tracer = opentelemetry_sdk::trace::SdkTracerProvider::builder().build().tracer("test");
        let theirs = tracing_opentelemetry::layer().with_tracer(tracer);
        tracing_subscriber::registry().with(theirs).with(kernspan::layer()).init();
        with_axum(|address| drop(ask(address, "GET /traced", "")));
    });
    let program = program.env("KERNSPAN_KEEP", "slow").env("KERNSPAN_SLOW_OVER", "0.001ms");
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), "GET /traced(handler(op))");
    let kept = trace.spans.iter().filter(|span| span.attributes["kernspan.kept"].is_string());
    assert_eq!(Vec::from_iter(kept.map(|span| &*span.name)), ["GET /traced"]);
}

/// It knows its length, but not when it has ended.
struct Exact(Option<Bytes>);

impl HttpBody for Exact {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Poll::Ready(self.0.take().map(|data| Ok(Frame::data(data))))
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.0.as_ref().map_or(0, |data| data.len() as u64))
    }
}

#[test]
fn outer_middleware_is_the_parent_and_may_catch_a_panic() {
    async fn middleware(request: Request, next: Next) -> Response {
        let inner =
            AssertUnwindSafe(next.run(request).instrument(tracing::info_span!("middleware")));
        inner.catch_unwind().await.unwrap_or_default()
    }
    let program = in_session(|| {
        tracing_subscriber::registry().with(kernspan::layer()).init();
        with_router(router().layer(axum::middleware::from_fn(middleware)), |address| {
            assert!(ask(address, "GET /exact", "").ends_with("word"));
            ask(address, "GET /panics", "");
        });
    });
    let trace = program.run_alone().trace();
    assert_eq!(trace.shape(), "middleware(GET /exact), middleware(GET /panics)");
    assert_eq!(ending(trace.one("GET /exact")), (Some(200), None, false));
    assert_eq!(ending(trace.one("GET /panics")), (None, Some("panicked"), false));
}

#[test]
fn a_grpc_call_has_its_method_and_its_status() {
    let program = in_session(|| {
        Runtime::new().unwrap().block_on(async {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            let url = format!("http://{}", listener.local_addr().unwrap());
            let (_reporter, health) = tonic_health::server::health_reporter();
            let (stop, stopped) = oneshot::channel::<()>();
            let server =
                tonic::transport::Server::builder().layer(ServerLayer::new()).add_service(health);
            let incoming = tonic::transport::server::TcpIncoming::from(listener);
            let server = tokio::spawn(
                server.serve_with_incoming_shutdown(incoming, async { _ = stopped.await }),
            );

            let channel =
                tonic::transport::Endpoint::new(url.clone()).unwrap().connect().await.unwrap();
            let mut client = HealthClient::new(channel.clone());
            let request =
                |service: &str| tonic::Request::new(HealthCheckRequest { service: service.into() });
            let mut traced = request("");
            traced.metadata_mut().insert("traceparent", TRACEPARENT.parse().unwrap());
            client.check(traced).await.unwrap();
            client.check(request("unknown")).await.unwrap_err();
            let elsewhere = format!("{url}/no").parse().unwrap();
            HealthClient::with_origin(channel, elsewhere).check(request("")).await.unwrap_err();
            let mut watch = client.watch(request("")).await.unwrap().into_inner();
            watch.message().await.unwrap();
            drop((watch, client, stop));
            server.await.unwrap().unwrap();
        });
    });
    let trace: Trace = program.run_alone().trace();
    let calls = trace.spans.iter().map(|span| {
        let [method, status] = ["rpc.method", "rpc.status_code"].map(|key| &span.attributes[key]);
        assert_eq!((span.kind, &span.attributes["rpc.system.name"]), (2, &json!("grpc")));
        json!([span.name, method, status, span.error, ending(span).2])
    });
    let (check, watch) = ("grpc.health.v1.Health/Check", "grpc.health.v1.Health/Watch");
    let expected = [
        json!([check, check, "OK", null, false]),
        json!([check, check, "NOT_FOUND", null, false]),
        json!(["grpc", "_OTHER", "UNIMPLEMENTED", "gRPC UNIMPLEMENTED", false]),
        json!([watch, watch, null, null, true]),
    ];
    assert_eq!(Vec::from_iter(calls), expected);
    let path = trace.one("grpc").attributes["url.path"].as_str().unwrap();
    let originals = trace.spans.iter().map(|it| &it.attributes["rpc.method_original"]);
    assert_eq!(Vec::from_iter(originals.filter_map(|it| it.as_str())), [&path[1..]]);
    assert_eq!((trace.spans[0].trace_id, trace.spans[0].parent), (REMOTE_TRACE, REMOTE_SPAN));
}

#[test]
fn while_tracing_is_off_responses_are_as_without_the_layer() {
    let program = kernspan_tests::Program::new(|| {
        with_axum(|address| {
            assert!(ask(address, "GET /whole", "").contains("content-length: 4\r\n"));
            assert_eq!(ask(address, "GET /models/small", "").matches("word").count(), 3);
        });
    });
    assert_eq!(program.run().succeeded().stderr, "");
}
