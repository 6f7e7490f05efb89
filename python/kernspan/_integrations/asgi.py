"""A server span for each ASGI request, up to the last byte of its response.

It begins in uvicorn for any application, or else in Starlette, FastAPI or Django under
any server.
"""

from functools import partial
from typing import Any

from . import http
from .patcher import Arguments, Keywords, Patcher, Wrapping

VERSIONS = {
    "django": ("4.2", "5.2"),
    "starlette": ("0.27", "1.11"),
    "uvicorn": ("0.20", "0.58"),
}

_PROTOCOLS = ("h11_impl", "httptools_impl", "zttp_impl", "zttp_h2_impl")
_BODIES = ("http.response.body", "http.response.pathsend", "http.response.zerocopysend")


def install(patcher: Patcher) -> None:
    def run_asgi(cycle: Any, /, app: Any) -> Wrapping:
        yield cycle, partial(_serve, patcher, app)

    def patch_server(module: Any) -> None:
        patcher.wrap(module.RequestResponseCycle, "run_asgi", run_asgi, is_async=True)

    def call(original: Any, args: Arguments, kwargs: Keywords) -> Any:
        if kwargs or len(args) != 4 or not http.needs_span(False):
            return original(*args, **kwargs or {})
        return _serve(patcher, partial(original, args[0]), *args[1:])

    http.install(patcher)
    for protocol in _PROTOCOLS:
        patcher.after_import(f"uvicorn.protocols.http.{protocol}", patch_server)
    patcher.after_import(
        "starlette.applications",
        lambda it: patcher.replace(it.Starlette, "__call__", call),
    )
    patcher.after_import(
        "django.core.handlers.asgi",
        lambda it: patcher.replace(it.ASGIHandler, "__call__", call),
    )


async def _serve(
    patcher: Patcher, app: Any, scope: Any, receive: Any, send: Any
) -> Any:
    request = patcher.attempt(_begin, scope)
    if request is None:
        return await app(scope, receive, send)

    async def sending(message: Any) -> None:
        try:
            await send(message)
        except OSError:
            # Since ASGI 2.4, this is how a server says that the client has left.
            patcher.attempt(_left, request, scope)
            raise
        # Nearly all messages of a stream are tokens in its middle.
        if not (request.is_described and message.get("more_body")):
            patcher.attempt(_sent, request, scope, message)

    async def receiving() -> Any:
        message = await receive()
        patcher.attempt(_received, request, scope, message)
        return message

    http.current.set(request)
    failure = None
    try:
        with request.span.current():
            return await app(scope, receiving, sending)
    except BaseException as error:
        failure = error
        raise
    finally:
        patcher.attempt(_describe, request, scope)
        patcher.attempt(request.end, failure)
        del failure  # Or it and its traceback would keep each other alive.


def _begin(scope: Any) -> http.Request | None:
    if scope["type"] != "http":
        return None
    headers: dict[str, list[bytes]] = {}
    # ASGI allows an iterator, which only the application may use up.
    pairs = scope["headers"]
    for name, value in () if iter(pairs) is pairs else pairs:
        if name in (b"traceparent", b"tracestate"):
            headers.setdefault(name.decode(), []).append(value)
    # Text is the quickest parent to read.
    is_plain = len(headers) == 1 and "traceparent" in headers
    parent = headers["traceparent"][0].decode("latin-1") if is_plain else headers
    return http.Request(
        scope["method"], scope["path"], scope.get("scheme", "http"), parent
    )


def _sent(request: http.Request, scope: Any, message: Any) -> None:
    kind = message["type"]
    if kind == "http.response.start":
        # The rest can wait until the first token has gone out.
        request.status = int(message["status"])
        request.has_trailers = bool(message.get("trailers"))
        return
    if not request.status:
        return  # It is an early hint or a push.
    _describe(request, scope)
    if request.has_trailers:
        is_last = kind == "http.response.trailers" and not message.get("more_trailers")
    else:
        is_last = kind in _BODIES and not message.get("more_body")
    # Background tasks run after this. The exception behind a 500 also comes later.
    if is_last and request.status < 500:
        request.end()


def _describe(request: http.Request, scope: Any) -> None:
    if not request.is_described:
        request.is_described = True
        _route(request, scope)
        if request.status:
            request.set_status(request.status)


def _received(request: http.Request, scope: Any, message: Any) -> None:
    if message["type"] == "http.disconnect":
        _left(request, scope)


def _left(request: http.Request, scope: Any) -> None:
    if request.status < 500:
        request.cancel()
        # A stream now has no last byte, and background tasks come next.
        if request.status:
            _describe(request, scope)
            request.end()


def _route(request: http.Request, scope: Any) -> None:
    # FastAPI keeps the prefixes of included routers apart from the route.
    included = scope.get("fastapi", {}).get("effective_route_context")
    route = included or scope.get("route")
    path = getattr(route, "path", None)
    if not isinstance(path, str):
        return
    # The mounts above the route are there only as they matched, with the client's values.
    prefix = scope.get("root_path", "")
    for name, value in reversed(scope.get("path_params", {}).items()):
        if f"{{{name}}}" not in path and f"{{{name}:" not in path and str(value):
            prefix = f"{{{name}}}".join(prefix.rsplit(str(value), 1))
    is_mount = hasattr(route, "routes")
    request.set_route(prefix + ("/{path}" if is_mount else path))
