//! A server span for each request to axum, tonic, or any other tower service of HTTP.

mod exchange;

use std::fmt::Display;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use http::{Extensions, Request, Response};
use http_body::{Body, Frame, SizeHint};
use tower_layer::Layer;
use tower_service::Service;

use crate::{InSpan, Span};
use exchange::Exchange;

type RouteOf = fn(&Extensions) -> Option<&str>;

/// Gives each request a server span, under the W3C `traceparent` and `tracestate` that it came with.
///
/// The span is current in the handler and while the response's body is polled, and lasts until that
/// body ends. If the client leaves before, it gets `kernspan.cancelled`. Its domain is `http::phases`.
///
/// ```
/// # #[cfg(feature = "axum")] {
/// let router: axum::Router = axum::Router::new()
///     .route("/generate", axum::routing::post(|| async { "hello" }))
///     .layer(kernspan::tower::ServerLayer::new());
/// # }
/// ```
///
/// With tonic, pass it to `Server::builder().layer(…)`.
#[derive(Clone, Copy, Debug)]
pub struct ServerLayer {
    route_of: RouteOf,
}

impl ServerLayer {
    /// With the feature `axum`, spans are named after the routes of axum 0.8.
    pub fn new() -> Self {
        #[cfg(feature = "axum")]
        return Self { route_of: |it| Some(it.get::<axum::extract::MatchedPath>()?.as_str()) };
        #[cfg(not(feature = "axum"))]
        return Self { route_of: |_| None };
    }

    /// Says how to find a request's route, such as `/models/{name}`, for any other router.
    pub fn with_route(self, route_of: fn(&Extensions) -> Option<&str>) -> Self {
        Self { route_of }
    }
}

impl Default for ServerLayer {
    fn default() -> Self {
        Self::new()
    }
}

impl<S> Layer<S> for ServerLayer {
    type Service = Server<S>;

    fn layer(&self, inner: S) -> Server<S> {
        Server { inner, route_of: self.route_of }
    }
}

/// The service that [`ServerLayer`] makes.
#[derive(Clone, Debug)]
pub struct Server<S> {
    inner: S,
    route_of: RouteOf,
}

impl<S, In, Out> Service<Request<In>> for Server<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Display>,
    Out: Body,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let mut exchange = Exchange::begin(&request, self.route_of);
        let future = {
            let _entered = exchange.as_ref().map(|it| it.span.enter());
            self.inner.call(request)
        };
        set_running(&mut exchange, false);
        ResponseFuture { future: in_span_of(&exchange, future), exchange }
    }
}

fn set_running(exchange: &mut Option<Exchange>, is_running: bool) {
    exchange.iter_mut().for_each(|it| it.is_running = is_running);
}

fn in_span_of<T>(exchange: &Option<Exchange>, inner: T) -> InSpan<T, Arc<Span>> {
    InSpan::new(inner, exchange.as_ref().map(|it| Arc::clone(&it.span)))
}

pin_project_lite::pin_project! {
    /// The future of a [`Server`].
    #[derive(Debug)]
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F> {
        #[pin]
        future: InSpan<F, Arc<Span>>,
        exchange: Option<Exchange>,
    }
}

impl<F, B, E> Future for ResponseFuture<F>
where
    F: Future<Output = Result<Response<B>, E>>,
    B: Body,
    E: Display,
{
    type Output = Result<Response<ResponseBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        set_running(this.exchange, true);
        let poll = this.future.poll(context);
        set_running(this.exchange, false);
        let result = ready!(poll);
        let exchange = this.exchange.take().and_then(|exchange| match &result {
            Ok(response) => exchange.respond(response),
            Err(error) => exchange.fail(error),
        });
        let wrap = |body| ResponseBody { body: in_span_of(&exchange, body), exchange };
        Poll::Ready(result.map(|response| response.map(wrap)))
    }
}

pin_project_lite::pin_project! {
    /// The body of a [`Server`]'s response.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        body: InSpan<B, Arc<Span>>,
        exchange: Option<Exchange>,
    }
}

impl<B: Body<Error: Display>> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        set_running(this.exchange, true);
        let is_last = |frame: &Option<Result<_, _>>, body: &B| {
            *this.exchange = this.exchange.take().and_then(|exchange| match frame {
                Some(Ok(frame)) => exchange.send(frame, body.is_end_stream()),
                Some(Err(error)) => exchange.fail(error),
                None => exchange.finish(),
            });
            this.exchange.is_none()
        };
        let poll = this.body.poll_with(|body| body.poll_frame(context), is_last);
        set_running(this.exchange, false);
        poll
    }

    fn is_end_stream(&self) -> bool {
        self.body.inner().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.inner().size_hint()
    }
}

/// Layers around this one, tonic's among them, make empty responses of their own.
impl<B: Default> Default for ResponseBody<B> {
    fn default() -> Self {
        Self { body: InSpan::new(B::default(), None), exchange: None }
    }
}
