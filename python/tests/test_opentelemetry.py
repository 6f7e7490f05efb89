"""Markers and kernels join the trace of OpenTelemetry's own SDK."""

import asyncio
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import kernspan
import pytest
import uvicorn
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from opentelemetry import baggage, context, propagate
from opentelemetry import trace as otel
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased, TraceIdRatioBased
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
        3: "request/op/inner",
        4: "request/op/inner/deep",
        7: "",
    }
    assert trace["op"].trace == f"{request.context.trace_id:032x}"


def test_spans_inside_tasks_nest_as_written_for_both(
    finish, run_async, tracer, exporter
):
    async def request(number):
        with PHASES.task("request", parent=HEADERS):
            await asyncio.sleep(0.001)
            with tracer.start_as_current_span("outer", attributes={"number": number}):
                await asyncio.sleep(0.001)
                with (
                    tracer.start_as_current_span("inner"),
                    OPS.task("op", number=number),
                ):
                    OPS.event("ours")
                    await asyncio.to_thread(lambda: tracer.start_span("pooled").end())

    async def main():
        await asyncio.gather(request(1), request(2))

    run_async(main())
    trace = finish()
    assert trace.paths().count(f"{'cd' * 8}/request/outer/inner/op/pooled") == 2
    numbers = {
        f"{it.context.span_id:016x}": it.attributes.get("number")
        for it in exporter.get_finished_spans()
    }
    for op in trace.named("op"):
        outer = trace.by_id[trace.by_id[op.parent].parent]
        assert (numbers[outer.id], op.events) == (op.fields["number"], {"ours": {}})
    assert len(exporter.get_finished_spans()) == 6
    for span in exporter.get_finished_spans():
        copy = trace.by_id[f"{span.context.span_id:016x}"]
        # Attributes may be redacted on their way out, so only an integration copies them.
        assert copy.fields["kernspan.imported"] and "number" not in copy.fields
        assert (copy.trace, copy.parent) == ("ab" * 16, f"{span.parent.span_id:016x}")
        assert span.context.trace_state.to_header() == HEADERS["tracestate"]
        assert not span.parent.is_remote


def test_a_named_context_a_server_span_and_baggage_are_left_alone(
    finish, tracer, exporter
):
    token = context.attach(baggage.set_baggage("user", "ann"))
    with PHASES.task("request"):
        tracer.start_span("new trace", context.Context()).end()
        tracer.start_span("remote", propagate.extract(HEADERS)).end()
        tracer.start_span("server", kind=otel.SpanKind.SERVER).end()
        cleared = context.attach(context.Context())
        tracer.start_span("cleared").end()
        context.detach(cleared)
        with tracer.start_as_current_span(name="nested"):
            assert baggage.get_baggage("user") == "ann"
            tracer.start_span("named", context.get_current()).end()
        with pytest.raises(TypeError):
            tracer.start_span()
    context.detach(token)
    trace = finish()
    assert trace.paths() == ["request", "request/nested", "request/nested/named"]
    parents = [
        it.parent and f"{it.parent.span_id:016x}"
        for it in exporter.get_finished_spans()
    ]
    assert parents == [
        None,
        "cd" * 8,
        None,
        None,
        trace["nested"].id,
        trace["request"].id,
    ]


def test_the_sdks_own_sampler_still_decides_on_what_would_be_its_roots(finish):
    provider = TracerProvider(
        ParentBased(TraceIdRatioBased(0.5)), shutdown_on_exit=False
    )
    tracer, sampled = provider.get_tracer("test"), []
    for low in (1, 2**64 - 1):
        with PHASES.task("request", parent=f"00-{low:032x}-{'cd' * 8}-01"):
            span = tracer.start_span("inner")
        assert span.get_span_context().trace_id == low
        sampled.append(span.is_recording())
    assert sampled == [True, False] and len(finish().named("request")) == 2


def test_a_task_that_is_carried_to_the_sdks_span_comes_to_be_pinned(finish, tracer):
    with ThreadPoolExecutor(1) as pool:
        for _ in range(3):
            with OPS.task("model"):
                pool.submit(lambda: tracer.start_span("pooled").end()).result()
    assert all(it.fields["kernspan.pinned"] for it in finish().named("model")[1:])


@pytest.mark.parametrize(
    ("limit", "paths"),
    [
        (
            "0.001ms",
            [
                "request",
                "request/layer",
                "request/layer/inner",
                "request/layer/inner/op",
            ],
        ),
        ("1h", ["request", "request/layer"]),
    ],
)
def test_tail_sampling_judges_the_whole_request_and_keeps_the_sdks_parents(
    tmp_path, monkeypatch, tracer, limit, paths
):
    for name, value in {
        "KEEP": "slow",
        "KEEP_BASELINE": "0",
        "SLOW_OVER": limit,
    }.items():
        monkeypatch.setenv(f"KERNSPAN_{name}", value)
    with (
        kernspan.init(output=tmp_path / "t.jsonl"),
        PHASES.task("request"),
        OPS.task("layer"),
        tracer.start_as_current_span("inner"),
        OPS.task("op"),
    ):
        pass
    trace = Trace(tmp_path / "t.jsonl")
    assert trace.paths() == paths
    assert {it.name for it in trace.spans if "kernspan.kept" in it.fields} <= {
        "request"
    }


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


HEADERS = {"traceparent": f"00-{'ab' * 16}-{'cd' * 8}-03", "tracestate": "ot=th:8,a=1"}


def carried(span):
    return span.raw["flags"] & 0xFF, span.raw.get("traceState")


def test_concurrent_requests_each_keep_their_tracestate(finish, run_async, tracer):
    async def request(number):
        parent = propagate.extract({**HEADERS, "tracestate": f"n={number}"})
        with tracer.start_as_current_span("server", parent):
            launch(number)
            with PHASES.task("infer", number=number):
                await asyncio.sleep(0.001)
                await asyncio.to_thread(launch, number + 1)
                assert kernspan.tracestate() == f"n={number}"

    async def main():
        await asyncio.gather(*(request(number) for number in (10, 20, 30)))

    run_async(main())
    launch(1)
    trace = finish()
    kernels = {it.fields["gpu.grid"][0]: carried(it) for it in trace.named("tag")}
    expected = {n + step: (3, f"n={n}") for n in (10, 20, 30) for step in (0, 1)}
    assert kernels == {**expected, 1: (1, None)}
    tasks = [carried(span) for span in trace.named("infer")]
    assert tasks == [(3, f"n={number}") for number in (10, 20, 30)]


def test_named_parents_pass_their_tracestate_on_to_the_sdk(finish, tracer):
    span = tracer.start_span("server", propagate.extract(HEADERS))
    as_asgi = {b"TraceParent": HEADERS["traceparent"].encode()}
    as_asgi[b"tracestate"] = [b"ot=th:8", b"a=1"]
    for parent in (span, span.get_span_context(), HEADERS, as_asgi):
        with OPS.task("op", parent=parent) as task:
            ours = {"traceparent": task.traceparent, "tracestate": task.tracestate}
        child = tracer.start_span("client", propagate.extract(ours)).context
        assert (child.trace_flags, child.trace_state.to_header()) == (3, "ot=th:8,a=1")
    with OPS.task("text", parent=HEADERS["traceparent"]) as task:
        assert task.tracestate is None
    with pytest.raises(TypeError, match="not Context"):
        OPS.task("op", parent=propagate.extract(HEADERS))
    with OPS.task("no header", parent={"tracestate": "a=1"}):
        pass
    trace = finish()
    assert [carried(span) for span in trace.named("op")] == [(3, "ot=th:8,a=1")] * 4
    assert (carried(trace["text"]), carried(trace["no header"])) == (
        (3, None),
        (1, None),
    )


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
