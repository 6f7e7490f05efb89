"""The less common parts of ASGI and WSGI, and requests that make no sense."""

import asyncio
import collections
import io
import random
import wsgiref.handlers
import wsgiref.util

import pytest
from starlette.applications import Starlette
from support import HEADER, PHASES

START = {"type": "http.response.start", "status": 200}
BODY = {"type": "http.response.body"}
TRAILERS = {"type": "http.response.trailers"}


@pytest.fixture
def integrations():
    return "asgi,wsgi"


async def nothing(*_):
    return {"type": "http.disconnect"}


def serve(app, send=nothing, **scope):
    site = Starlette()
    site.middleware_stack = app
    scope = {"type": "http", "method": "GET", "path": "/", "headers": []} | scope
    asyncio.run(site(scope, nothing, send))


@pytest.mark.parametrize(
    "messages",
    [
        [{"type": "http.response.early_hint"}, START, BODY],
        [START, {"type": "http.response.zerocopysend"}],
        [START | {"trailers": True}, BODY, TRAILERS | {"more_trailers": 1}, TRAILERS],
    ],
)
def test_a_request_ends_with_its_last_message(finish, messages):
    async def app(scope, receive, send):
        for message in messages:
            PHASES.span("before").end()
            await send(message)
        PHASES.span("after").end()

    serve(app)
    trace = finish()
    assert trace["GET"].fields["http.response.status_code"] == 200
    assert trace.named("before")[-1].end <= trace["GET"].end <= trace["after"].start


@pytest.mark.parametrize("kind", ["lifespan", "websocket"])
def test_other_scopes_get_no_span(finish, kind):
    async def app(scope, receive, send):
        assert receive is send is nothing

    serve(app, type=kind)
    assert not finish().spans


def test_headers_that_are_an_iterator_are_left_to_the_application(finish):
    async def app(scope, receive, send):
        assert list(scope["headers"]) == [(b"host", b"here")]

    serve(app, headers=iter([(b"host", b"here")]))
    assert finish().paths() == ["GET"]


def test_a_client_that_leaves_before_the_response_or_is_missed_in_a_send(finish):
    async def waits(scope, receive, send):
        await receive()

    async def streams(scope, receive, send):
        await send(START)
        await send(BODY | {"more_body": True})

    async def broken(message):
        if message is not START:
            raise BrokenPipeError

    serve(waits)
    with pytest.raises(BrokenPipeError):
        serve(streams, broken)
    marks = [(it.fields["kernspan.cancelled"], it.error) for it in finish().spans]
    assert marks == [(True, None)] * 2


def test_errors_and_unknown_methods_follow_the_conventions(finish):
    async def refuses(scope, receive, send):
        await send(START | {"status": 503})

    async def fails(*_):
        raise KeyError

    serve(refuses, method="BREW")
    with pytest.raises(KeyError):
        serve(fails)
    keys = "error.type", "http.request.method", "http.request.method_original"
    assert [[it.fields.get(key) for key in keys] for it in finish().spans] == [
        ["503", "_OTHER", "BREW"],
        ["KeyError", "GET", None],
    ]


class Handler(wsgiref.handlers.SimpleHandler):
    def sendfile(self):
        self.write(b"by sendfile")
        return True


def answer(body, **environ):
    def app(_, start_response):
        start_response("200 OK", [])
        return body

    environ = {"REQUEST_METHOD": "GET", "SERVER_PROTOCOL": "HTTP/1.1"} | environ
    output = io.BytesIO()
    Handler(None, output, io.StringIO(), environ).run(app)
    return output.getvalue()


def test_a_server_still_sees_a_bodys_length_and_its_file(finish):
    class File(wsgiref.util.FileWrapper):
        pass

    assert b"Content-Length: 4" in answer(collections.deque([b"body"]))
    assert answer(File(io.BytesIO(b"body"))).endswith(b"by sendfile")
    assert finish().paths() == ["GET"] * 2


def test_no_request_switches_an_integration_off(finish, capsys):
    chance = random.Random(0)
    pieces = [
        *HEADER.split("-"),
        *"--=,@ \t\0\xff/%{}",
        "a=b",
        "ff",
        "0" * 32,
        "x" * 5000,
    ]

    def text(usual):
        at = chance.randrange(len(usual) + 1)
        noise = "".join(chance.choices(pieces, k=chance.randrange(4)))
        return usual[:at] + noise + usual[at + chance.randrange(2) :]

    async def app(scope, receive, send):
        scope["route"] = collections.namedtuple("Route", "path")(text("/{id}"))
        await send(START)
        await send(BODY)

    for _ in range(500):
        method, path = text("GET"), text("/a") + chance.choice(["", "\udc80"])
        headers = {"traceparent": text(HEADER), "tracestate": text("a=1,b@c=2")}
        lines = [(key.encode(), it.encode("latin-1")) for key, it in headers.items()]
        scope = {"method": method, "path": path, "root_path": text("/t/1")}
        scope |= {"path_params": {text("t"): text("1")}}
        serve(app, headers=chance.choices(lines, k=chance.randrange(4)), **scope)
        environ = {f"HTTP_{key.upper()}": it for key, it in headers.items()}
        body = answer([b"body"], REQUEST_METHOD=method, PATH_INFO=path, **environ)
        assert body.endswith(b"body")
    assert "integration" not in capsys.readouterr().err
    spans = finish().spans
    assert [it.fields["http.response.status_code"] for it in spans] == [200] * 1000
    assert 50 < sum(it.trace in HEADER for it in spans) < 900
