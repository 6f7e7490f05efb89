"""The server span of an HTTP request, which the ASGI and WSGI integrations share."""

from contextvars import ContextVar
from typing import Any

from .. import _core, names
from .._core import Domain
from .patcher import Patcher, Wrapper, Wrapping

_PHASES = _core.own_domain("http::phases")
_METHODS = {
    "CONNECT",
    "DELETE",
    "GET",
    "HEAD",
    "OPTIONS",
    "PATCH",
    "POST",
    "PUT",
    "QUERY",
    "TRACE",
}


class Request:
    def __init__(
        self, method: str, path: str, scheme: str, headers: dict[str, Any] | str
    ) -> None:
        # A client chooses the method and the path, so the name has neither as it came.
        self.method = method if method in _METHODS else "HTTP"
        fields: dict[str, Any] = {
            "http.request.method": method if method in _METHODS else "_OTHER",
            "url.path": path,
            "url.scheme": scheme,
        }
        if method not in _METHODS:
            fields["http.request.method_original"] = method
        self.span = _PHASES.span(
            self.method, parent=headers or None, kind="server", **fields
        )
        self.path, self.status = path, 0
        self.is_open, self.is_described, self.has_trailers = True, False, False

    def set_route(self, route: str) -> None:
        _core.rename(self.span, f"{self.method} {route}")
        self.span.record(**{"http.route": route})

    def set_status(self, status: int) -> None:
        self.status = status
        self.span.record(**{"http.response.status_code": status})
        if status >= 500:
            self.span.record(**{"error.type": str(status)})
            self.span.fail(f"HTTP {status}")

    def cancel(self) -> None:
        """The client has left before the response's end."""
        self.span.record(**{"kernspan.cancelled": True})

    def end(self, error: BaseException | None = None) -> None:
        # Cancellation is no failure.
        if isinstance(error, Exception):
            self.span.record(**{"error.type": type(error).__qualname__})
            self.span.fail(error)
        self.is_open = False
        self.span.end()


current: ContextVar[Request | None] = ContextVar("kernspan request", default=None)


def needs_span(is_server: bool) -> bool:
    """A server is outermost. A framework beneath it finds its request begun."""
    outer = None if is_server else current.get()
    return outer is None or not outer.is_open


def preprocess(domain: Domain) -> Wrapper:
    """A wrapper for what turns a request into tokens. Outside a request it does nothing."""

    def wrapper(*_: Any, **__: Any) -> Wrapping:
        if _core.traceparent():
            with domain.task(names.PREPROCESS):
                yield None

    return wrapper


def install(patcher: Patcher) -> None:
    patcher.after_import(
        "opentelemetry.sdk.trace",
        lambda it: patcher.wrap(it.Tracer, "start_span", _start_span),
    )
    patcher.after_import(
        "django.core.handlers.base",
        lambda it: patcher.wrap(it.BaseHandler, "resolve_request", _resolve_request),
    )


def _start_span(
    _tracer: Any,
    /,
    name: Any = None,
    context: Any = None,
    kind: Any = None,
    attributes: Any = None,
    *_: Any,
    **__: Any,
) -> Wrapping:
    """Instrumentation is inside the application, so it shows only once our span has begun."""
    request = current.get() if getattr(kind, "name", None) == "SERVER" else None
    if request and {"http.method", "http.request.method"} & set(attributes or ()):
        _core.discard(request.span)
    yield None


def _resolve_request(*_: Any, **__: Any) -> Wrapping:
    match = yield None
    if (request := current.get()) and match.route is not None:
        request.set_route(f"/{match.route}")
