//! The span of one request and its response, by OpenTelemetry's conventions for HTTP and gRPC.

use std::fmt::{Display, Write};
use std::sync::Arc;

use bytes::Buf;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{Extensions, HeaderMap, Request, Response, StatusCode, Uri};
use http_body::{Body, Frame};
use kernspan_probe::writer::{Amendment, Annotation};
use kernspan_probe::{Name, SpanContext};

use crate::domain::{is_on, is_wanted, new_domain};
use crate::scratch::Scratch;
use crate::{__fields, Domain, Span, SpanKind, ambient, span};

static PHASES: Domain = new_domain("http::phases");

const METHODS: [&str; 10] =
    ["GET", "POST", "CONNECT", "DELETE", "HEAD", "OPTIONS", "PATCH", "PUT", "QUERY", "TRACE"];
/// What the conventions put for a method that only the client knows.
const OTHER: &str = "_OTHER";

/// gRPC's statuses by number, and whether each is the server's fault.
const GRPC_STATUSES: [(&str, bool); 17] = [
    ("OK", false),
    ("CANCELLED", false),
    ("UNKNOWN", true),
    ("INVALID_ARGUMENT", false),
    ("DEADLINE_EXCEEDED", true),
    ("NOT_FOUND", false),
    ("ALREADY_EXISTS", false),
    ("PERMISSION_DENIED", false),
    ("RESOURCE_EXHAUSTED", false),
    ("FAILED_PRECONDITION", false),
    ("ABORTED", false),
    ("OUT_OF_RANGE", false),
    (UNIMPLEMENTED, true),
    ("INTERNAL", true),
    ("UNAVAILABLE", true),
    ("DATA_LOSS", true),
    ("UNAUTHENTICATED", false),
];
const UNIMPLEMENTED: &str = "UNIMPLEMENTED";

/// Each method that takes it gives it back while the response goes on. One that is dropped before its
/// end was cancelled.
#[derive(Debug)]
pub(super) struct Exchange {
    pub span: Arc<Span>,
    /// That of a gRPC call, whose path is its method.
    rpc_uri: Option<Uri>,
    is_head: bool,
    /// What is left of a known length. A server does not poll a body beyond that.
    unsent: Option<u64>,
    is_finished: bool,
    /// True while the service or the body runs, and so after it has panicked.
    pub is_running: bool,
}

impl Exchange {
    /// `None` while markers go nowhere.
    pub fn begin<B>(
        request: &Request<B>,
        route_of: fn(&Extensions) -> Option<&str>,
    ) -> Option<Self> {
        if !is_on() {
            return None;
        }
        let (parent, is_grpc) = (parent(request.headers()), is_grpc(request.headers()));
        let method = METHODS.into_iter().find(|it| *it == request.method().as_str());
        let span = if is_wanted(&PHASES) {
            let path = request.uri().path();
            let rpc = is_grpc.then(|| path.trim_start_matches('/'));
            let route = route_of(request.extensions()).filter(|_| !is_grpc);
            // A client chooses the method and the path, so an HTTP span's name has neither as it came.
            let mut name = Scratch::new();
            let _ = name.write_str(rpc.or(method).unwrap_or("HTTP"));
            let _ = route.map(|route| write!(name, " {route}"));
            span::begin(
                &PHASES,
                Name::inline(name.bytes()),
                &__fields!(
                    [],
                    http.request.method = method.unwrap_or(OTHER),
                    http.request.method_original =
                        method.is_none().then(|| request.method().as_str()),
                    http.route = route,
                    url.path = path,
                    url.scheme = request.uri().scheme_str().unwrap_or("http"),
                    rpc.system.name = is_grpc.then_some("grpc"),
                    rpc.method = rpc,
                ),
                Some(&parent),
            )
        } else {
            span::skip(Some(&parent))
        };
        let span = Arc::new(span.with_kind(SpanKind::Server));
        let is_head = method == Some("HEAD");
        let rpc_uri = is_grpc.then(|| request.uri().clone());
        Some(Self { span, rpc_uri, is_head, unsent: None, is_finished: false, is_running: true })
    }

    pub fn respond<B: Body>(mut self, response: &Response<B>) -> Option<Self> {
        let (status, headers) = (response.status(), response.headers());
        self.span.record("http.response.status_code", status.as_u16());
        if status.is_server_error() {
            self.set_error(status.as_str(), format_args!("HTTP {}", status.as_u16()));
        }
        if !is_grpc(headers) {
            self.forget_rpc_method();
        }
        // A call that fails at once has its status in the headers.
        self.read_grpc_status(headers);
        let length = headers.get(CONTENT_LENGTH).and_then(|it| it.to_str().ok()?.parse().ok());
        // gRPC's status comes after the last byte.
        self.unsent =
            length.or(response.body().size_hint().exact()).filter(|_| self.rpc_uri.is_none());
        let has_no_body = self.is_head
            || status.is_informational()
            || [StatusCode::NO_CONTENT, StatusCode::NOT_MODIFIED].contains(&status);
        self.finish_if(has_no_body || response.body().is_end_stream())
    }

    pub fn send(mut self, frame: &Frame<impl Buf>, is_last: bool) -> Option<Self> {
        let bytes = frame.data_ref().map_or(0, |data| data.remaining() as u64);
        self.unsent = self.unsent.map(|unsent| unsent.saturating_sub(bytes));
        frame.trailers_ref().inspect(|trailers| self.read_grpc_status(trailers));
        self.finish_if(is_last || frame.is_trailers())
    }

    pub fn fail<E: Display>(self, error: &E) -> Option<Self> {
        self.set_error(std::any::type_name::<E>(), error);
        self.finish()
    }

    pub fn finish(self) -> Option<Self> {
        self.finish_if(true)
    }

    fn finish_if(mut self, is_over: bool) -> Option<Self> {
        self.is_finished = is_over || self.unsent == Some(0);
        (!self.is_finished).then_some(self)
    }

    fn set_error(&self, kind: &str, message: impl Display) {
        self.span.record("error.type", kind);
        self.span.fail(message);
    }

    fn read_grpc_status(&self, headers: &HeaderMap) {
        let Some(code) = headers.get("grpc-status").filter(|_| self.rpc_uri.is_some()) else {
            return;
        };
        let known = code.to_str().ok().and_then(|it| GRPC_STATUSES.get(it.parse::<usize>().ok()?));
        let (status, is_error) = *known.unwrap_or(&GRPC_STATUSES[2]);
        self.span.record("rpc.status_code", status);
        if is_error {
            self.set_error(status, format_args!("gRPC {status}"));
        }
        if status == UNIMPLEMENTED {
            self.forget_rpc_method();
        }
    }

    /// For a method that the server turns out not to have.
    fn forget_rpc_method(&self) {
        let Some(uri) = &self.rpc_uri else { return };
        self.span.record("rpc.method_original", uri.path().trim_start_matches('/'));
        self.span.record("rpc.method", OTHER);
        span::annotate(&self.span, Annotation::Amendment(Amendment::Name(Name::inline(b"grpc"))));
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        match self.is_finished {
            true => {}
            false if self.is_running => self.set_error("panic", "panicked"),
            false => self.span.record("kernspan.cancelled", true),
        }
    }
}

fn is_grpc(headers: &HeaderMap) -> bool {
    // Not gRPC-Web, whose status is inside the body.
    let rest =
        headers.get(CONTENT_TYPE).and_then(|it| it.as_bytes().strip_prefix(b"application/grpc"));
    matches!(rest, Some([] | [b'+' | b';', ..]))
}

/// The caller's span, or the one that the server's own instrumentation has made for this request.
/// Never a marker: one around the whole server would put all requests in one trace.
fn parent(headers: &HeaderMap) -> SpanContext {
    let own = ambient::current();
    #[cfg(feature = "tracing")]
    let own = crate::context::parent_context(&tracing::Span::current()).valid().or(own);
    match caller(headers) {
        Some(caller) => own.filter(|own| own.trace == caller.trace).unwrap_or(caller),
        None => own.unwrap_or(SpanContext::NONE),
    }
}

/// W3C has a `traceparent` ignored if it is invalid or comes twice, and lets a `tracestate` come in parts.
fn caller(headers: &HeaderMap) -> Option<SpanContext> {
    let mut parents = headers.get_all("traceparent").iter();
    let parent = parents.next().filter(|_| parents.next().is_none())?;
    let parent: SpanContext = parent.to_str().ok()?.parse().ok()?;
    let state = Vec::from_iter(headers.get_all("tracestate").iter().map(|it| it.as_bytes()));
    Some(if state.is_empty() { parent } else { parent.with_tracestate(&state.join(&b',')) })
}
