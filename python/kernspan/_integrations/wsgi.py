"""A server span for each WSGI request, up to the last byte of its response.

It begins in gunicorn or wsgiref for any application, or else in Flask or Django under
any server.
"""

from collections.abc import Iterator, Sized
from functools import partial
from typing import Any

from . import http
from .patcher import Arguments, Keywords, Patcher, Wrapping

VERSIONS = {
    "django": ("4.2", "5.2"),
    "flask": ("2.0", "3.1"),
    "gunicorn": ("20.0", "27.0"),
}

# gunicorn's other workers take applications that are not WSGI.
_WORKERS = {"AsyncWorker", "SyncWorker", "ThreadWorker"}


def install(patcher: Patcher) -> None:
    def load_wsgi(worker: Any, /) -> Wrapping:
        yield None
        if _WORKERS & {it.__name__ for it in type(worker).__mro__}:
            patcher.wrap(type(worker), "run", run_worker)

    def run_worker(worker: Any, /) -> Wrapping:
        """The server's start-up hooks have had the application itself."""
        patcher.replace(worker, "wsgi", serve)
        yield None

    def serve(app: Any, args: Arguments, kwargs: Keywords) -> Any:
        if kwargs or len(args) != 2:
            return app(*args, **kwargs or {})
        return _serve(patcher, True, app, *args)

    def run(handler: Any, /, application: Any) -> Wrapping:
        yield handler, partial(_serve, patcher, True, application)

    def call(original: Any, args: Arguments, kwargs: Keywords) -> Any:
        if kwargs or len(args) != 3:
            return original(*args, **kwargs or {})
        return _serve(patcher, False, partial(original, args[0]), *args[1:])

    http.install(patcher)
    patcher.after_import(
        "gunicorn.workers.base",
        lambda it: patcher.wrap(it.Worker, "load_wsgi", load_wsgi),
    )
    patcher.after_import(
        "wsgiref.handlers", lambda it: patcher.wrap(it.BaseHandler, "run", run)
    )
    patcher.after_import(
        "flask.app", lambda it: patcher.replace(it.Flask, "__call__", call)
    )
    patcher.after_import(
        "django.core.handlers.wsgi",
        lambda it: patcher.replace(it.WSGIHandler, "__call__", call),
    )


def _serve(
    patcher: Patcher, is_server: bool, app: Any, environ: Any, start_response: Any
) -> Any:
    is_wanted = patcher.is_on and http.needs_span(is_server)
    request = patcher.attempt(_begin, environ) if is_wanted else None
    if request is None:
        return app(environ, start_response)

    def starting(status: Any, *args: Any, **kwargs: Any) -> Any:
        write = start_response(status, *args, **kwargs)
        patcher.attempt(_started, request, environ, status)
        return write

    body = _within(request, app, environ, starting)
    # A server may look at these, to set a length or to send a file by itself.
    is_file = environ.get("wsgi.file_wrapper") in type(body).__mro__
    if is_file or isinstance(body, (list, tuple)):
        request.end()
        return body
    return (_SizedBody if isinstance(body, Sized) else _Body)(request, body)


def _within(request: http.Request, work: Any, *args: Any) -> Any:
    outer = http.current.get()
    try:
        http.current.set(request)
        with request.span.current():
            return work(*args)
    except BaseException as error:
        request.end(None if isinstance(error, StopIteration) else error)
        raise
    finally:
        http.current.set(outer)


class _Body:
    """A response that is made piece by piece, inside its request's span."""

    def __init__(self, request: http.Request, body: Any) -> None:
        self._request, self._body = request, body
        self._pieces: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._body, name)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        if self._pieces is None:
            self._pieces = _within(self._request, iter, self._body)
        return _within(self._request, next, self._pieces)

    def close(self) -> None:
        if hasattr(self._body, "close"):
            _within(self._request, self._body.close)
        self._request.end()


class _SizedBody(_Body):
    def __len__(self) -> int:
        return len(self._body)


def _begin(environ: Any) -> http.Request:
    keys = {"traceparent": "HTTP_TRACEPARENT", "tracestate": "HTTP_TRACESTATE"}
    headers = {name: environ[key] for name, key in keys.items() if key in environ}
    # WSGI gives the path's bytes as Latin-1.
    path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
    path = path.encode("latin-1", "replace").decode(errors="replace")
    return http.Request(
        environ["REQUEST_METHOD"], path, environ.get("wsgi.url_scheme", "http"), headers
    )


def _started(request: http.Request, environ: Any, status: str) -> None:
    if rule := getattr(environ.get("werkzeug.request"), "url_rule", None):
        request.set_route(rule.rule)
    if status[:3].isdecimal():
        request.set_status(int(status[:3]))
