"""Markers and kernels join the trace of OpenTelemetry's own SDK."""

import asyncio
import socket
from collections import Counter

import kernspan
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from opentelemetry import trace as otel
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from support import OPS, PHASES, Trace, launch


def test_the_span_that_became_current_last_is_the_parent(finish, tracer, exporter):
    with tracer.start_as_current_span("request") as request:
        launch(1)
        with OPS.task("op"):
            launch(2)
            with tracer.start_as_current_span("inner"):
                launch(3)
                with OPS.task("deep"):
                    launch(4)
            launch(5)
        launch(6)
    launch(7)
    trace = finish().with_spans_of(exporter)
    assert trace.kernels() == {
        **dict.fromkeys([1, 6], "request"),
        **dict.fromkeys([2, 5], "request/op"),
        3: "inner",
        4: "inner/deep",
        7: "",
    }
    assert trace["op"].trace == f"{request.context.trace_id:032x}"


def test_a_span_that_was_current_before_init(tmp_path, tracer, exporter):
    with (
        tracer.start_as_current_span("job"),
        kernspan.init(output=tmp_path / "t.jsonl"),
    ):
        launch(1)
    assert Trace(tmp_path / "t.jsonl").with_spans_of(exporter).kernels() == {1: "job"}


def test_a_span_or_its_context_as_a_named_parent(finish, tracer, exporter):
    with tracer.start_span("request") as span:
        for parent in (span, span.get_span_context(), otel.INVALID_SPAN):
            with OPS.task("op", parent=parent):
                pass
    assert finish().with_spans_of(exporter).paths() == [
        "op",
        "request/op",
        "request/op",
    ]


def test_a_request_that_is_not_sampled_has_no_markers_or_kernels(finish):
    tracer = TracerProvider(ALWAYS_OFF, shutdown_on_exit=False).get_tracer("test")
    with tracer.start_as_current_span("request"), OPS.task("op"):
        launch(1)
    trace = finish()
    assert (trace.paths(), trace.kernels()) == ([], {})


def test_a_generator_resumed_under_other_spans(finish, tracer, exporter):
    @OPS.task("tokens")
    def tokens():
        for number in (1, 2):
            launch(number)
            yield

    with tracer.start_as_current_span("request"):
        generator = tokens()
        next(generator)
        with tracer.start_as_current_span("send"):
            next(generator)
            launch(3)
        generator.close()
    kernels = finish().with_spans_of(exporter).kernels()
    assert kernels == {1: "request/tokens", 2: "request/tokens", 3: "send"}


def application():
    app = FastAPI()

    @app.get("/coroutine/{number}")
    async def coroutine(number: int):
        for step in range(3):
            await asyncio.sleep(0.001)
            launch(number + step)

    @app.get("/function/{number}")
    def function(number: int):
        launch(number)
        with OPS.task("op"):
            launch(number + 1)
        launch(number + 2)

    @app.get("/decorated/{number}")
    @PHASES.task("inference")
    async def decorated(number: int):
        await asyncio.to_thread(launch, number)
        await asyncio.get_running_loop().run_in_executor(None, launch, number + 1)
        launch(number + 2)

    @app.get("/stream/{number}")
    async def stream(number: int):
        @PHASES.task("decode")
        def tokens():
            for step in range(3):
                launch(number + step)
                yield "token"

        return StreamingResponse(tokens())

    return app


@pytest.mark.parametrize("route", ["coroutine", "function", "decorated", "stream"])
def test_concurrent_requests_to_fastapi(finish, run_async, provider, exporter, route):
    launch(1)
    app, numbers = application(), range(10, 130, 10)
    FastAPIInstrumentor.instrument_app(app, tracer_provider=provider)

    async def get(address, number):
        reader, writer = await asyncio.open_connection(*address)
        head = f"GET /{route}/{number} HTTP/1.1\r\nHost: a\r\nConnection: close\r\n"
        writer.write(
            f"{head}traceparent: 00-{number:032x}-{1:016x}-01\r\n\r\n".encode()
        )
        assert b"200 OK" in await reader.read()
        writer.close()

    async def main():
        server = uvicorn.Server(uvicorn.Config(app, log_config=None))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            await asyncio.gather(*(get(listener.getsockname(), n) for n in numbers))
            server.should_exit = True
            await serving

    run_async(main())
    trace = finish().with_spans_of(exporter)
    traces = {s.fields["gpu.grid"][0]: int(s.trace, 16) for s in trace.named("tag")[1:]}
    assert traces == {number + step: number for number in numbers for step in range(3)}
    request = f"GET /{route}/{{number}}"
    below = {"decorated": ["/inference"] * 3, "stream": ["/decode"] * 3}
    below = below.get(route, ["", "/op" * (route == "function"), ""])
    expected = Counter([request + it for it in below] * len(numbers) + [""])
    assert Counter(trace.kernels().values()) == expected
