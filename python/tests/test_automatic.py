"""Programs that never import kernspan, under the launcher."""

import inspect
import sys
import textwrap
from pathlib import Path

import _kernspan_autoload
import kernspan
import pytest
from kernspan import _integrations
from support import COMMAND, HEADER, Trace, run

SITE = Path(kernspan.__file__).parent.parent
MODEL = Path(sys.prefix).parent / "minilm/model.onnx"


@pytest.fixture
def start(tmp_path):
    """Runs the body of a function as a script, in a Python that has the wheel installed."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        f"import site; site.addsitedir({str(SITE)!r})"
    )

    def start(function, *flags, is_launched=True, before=""):
        body = textwrap.dedent(inspect.getsource(function).split("\n", 1)[1])
        (tmp_path / "program.py").write_text(
            f"HEADER, MODEL = {HEADER!r}, {str(MODEL)!r}\n{before}\n{body}"
        )
        launcher = [
            *COMMAND,
            "run",
            "--no-report",
            "-o",
            "t.jsonl",
            *flags,
            "--",
        ] * is_launched
        path = ":".join([str(tmp_path / "site"), *sys.path[1:]])
        done = run([*launcher, sys.executable, "program.py"], tmp_path, PYTHONPATH=path)
        done.trace = (
            Trace(tmp_path / "t.jsonl") if (tmp_path / "t.jsonl").exists() else None
        )
        return done

    return start


def wsgi_request():
    import io
    import sys
    import wsgiref.handlers

    def app(environ, start_response):
        start_response("200 OK", [])
        return [b"body"]

    environ = {
        "REQUEST_METHOD": "GET",
        "SERVER_PROTOCOL": "HTTP/1.1",
        "HTTP_TRACEPARENT": HEADER,
    }
    output = io.BytesIO()
    wsgiref.handlers.SimpleHandler(None, output, sys.stderr, environ).run(
        application=app
    )
    assert output.getvalue().endswith(b"Content-Length: 4\r\n\r\nbody")
    print("kernspan" in sys.modules, "_kernspan_autoload" in sys.modules)


OWN_MARKERS = "import wsgiref, kernspan; kernspan.Domain('app::phases')"


@pytest.mark.parametrize(
    ("before", "flags", "names"),
    [
        ("", [], ["GET"]),
        ("", ["--integrations", "wsgi"], ["GET"]),
        ("", ["--integrations", "-torch"], ["GET"]),
        ("", ["--integrations", "-wsgi"], []),
        ("", ["--integrations", "asyncio"], []),
        ("", ["--integrations", "none"], []),
        (OWN_MARKERS, [], []),
        (OWN_MARKERS, ["--integrations", "all"], ["GET"]),
        (OWN_MARKERS, ["--integrations", "wsgi"], ["GET"]),
        ("import wsgiref, nvtx; nvtx.push_range('own'); nvtx.pop_range()", [], ["own"]),
    ],
)
def test_which_integrations_are_on(start, before, flags, names):
    done = start(wsgi_request, *flags, before=before)
    assert [it.name for it in done.trace.spans] == names
    assert ("nothing was recorded" in done.stderr) == (not names)


def test_outside_the_launcher_nothing_is_loaded_unless_init_asks(start):
    assert start(wsgi_request, is_launched=False).stdout == "False False\n"
    for integrations, names in (None, []), ("all", ["GET"]):
        before = f"import kernspan; kernspan.init(output='t.jsonl', integrations={integrations!r})"
        assert [
            it.name
            for it in start(wsgi_request, is_launched=False, before=before).trace.spans
        ] == names


def idle():
    import sys

    print("kernspan" in sys.modules)


def test_a_run_that_records_nothing_says_why(start, tmp_path):
    done = start(idle)
    assert done.stdout == "False\n" and "`pip install` kernspan's wheel" in done.stderr
    assert (
        "Put a marker around each request"
        in start(idle, before="import wsgiref").stderr
    )
    assert (
        "--paused may have left everything out"
        in start(wsgi_request, "--paused").stderr
    )
    assert (
        "`kernspan doctor`"
        in run([*COMMAND, "run", "-o", "t.jsonl", "true"], tmp_path).stderr
    )


def test_the_command_and_the_loader_know_the_same_integrations(tmp_path):
    refusal = run(
        [*COMMAND, "run", "--integrations", "vlm", "true"], tmp_path, status=2
    ).stderr
    assert (
        f'"vlm" is no integration; name any of {", ".join(_integrations.NAMES)}, each'
        in refusal
    )
    waited_for = {
        name for it in _integrations.SERVERS.values() for name in it.waits_for
    }
    assert _kernspan_autoload.TRIGGERS == waited_for


def modules():
    import pickle

    import torch

    class Layer(torch.nn.Linear):
        def __call__(self, values):
            return super().__call__(values) + 1

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(Layer(2, 2), torch.nn.ReLU())

        def forward(self, values):
            return self.layers(values)

    graphs = []

    def backend(graph, _):
        graphs.append(len(graph.graph.nodes))
        return graph.forward

    torch.manual_seed(0)
    model, values = Model(), torch.ones(2)
    compiled = torch.compile(model, backend=backend, fullgraph=True)
    function = torch.compile(lambda it: model(it) * 2, backend=backend, fullgraph=True)
    print(
        [it(values).tolist() for it in (model, compiled, compiled, function, function)],
        graphs,
    )
    plain = pickle.loads(pickle.dumps(torch.nn.Sequential(torch.nn.ReLU())))
    print(torch.fx.symbolic_trace(plain).code, plain(values))
    print(len(torch.export.export(model, (values,)).graph.nodes))
    try:
        model(torch.ones(3))
    except RuntimeError as error:
        print(error)


def test_an_outermost_module_call_is_a_span_and_compiling_is_the_same(start):
    untraced, done = start(modules, is_launched=False), start(modules)
    assert done.stdout == untraced.stdout and "integration" not in done.stderr
    calls = done.trace.spans
    assert [it.name for it in calls[:3]] == [
        "Model",
        "OptimizedModule",
        "OptimizedModule",
    ]
    assert {(it.scope, it.parent) for it in calls} == {("torch::modules", None)}
    assert calls[-1].name == "Model" and "RuntimeError" in calls[-1].error


def fastapi_requests():
    import http.client
    import socket
    import threading
    import time

    import fastapi
    import uvicorn
    from fastapi.responses import StreamingResponse

    app, router = fastapi.FastAPI(), fastapi.APIRouter()

    @router.get("/items/{count}")
    def items(count: int, background: fastapi.BackgroundTasks):
        background.add_task(time.sleep, 1)
        return StreamingResponse(time.sleep(0.05) or b"x" for _ in range(count))

    app.include_router(router, prefix="/v1")
    globals().get("instrument", id)(app)
    listener = socket.create_server(("127.0.0.1", 0))
    server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    client = http.client.HTTPConnection(*listener.getsockname())
    for headers in {"traceparent": HEADER}, {}, {"traceparent": "broken"}:
        client.request("GET", "/v1/items/2", headers=headers)
        assert client.getresponse().read() == b"xx"
    server.should_exit = True
    thread.join()


def test_an_asgi_request_lasts_until_its_last_byte(start):
    spans = start(fastapi_requests).trace.spans
    assert [(it.name, it.raw["kind"]) for it in spans] == [
        ("GET /v1/items/{count}", 2)
    ] * 3
    assert [it.parent for it in spans] == [HEADER.split("-")[2], None, None]
    assert len({it.trace for it in spans}) == 3
    assert all(0.1e9 < it.end - it.start < 1e9 for it in spans)


PROVIDER = """
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
trace.set_tracer_provider(TracerProvider())
"""
CONTRIB = """
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
instrument = FastAPIInstrumentor.instrument_app
"""


@pytest.mark.parametrize(
    "before", [PROVIDER, PROVIDER + CONTRIB], ids=["FastAPI's own", "contrib"]
)
def test_opentelemetrys_server_span_takes_the_place_of_ours(start, before):
    servers = [
        it
        for it in start(fastapi_requests, before=before).trace.spans
        if it.raw["kind"] == 2
    ]
    assert len(servers) == 3 and all(it.fields["kernspan.imported"] for it in servers)


def mounted_requests():
    import asyncio

    import fastapi
    from fastapi.staticfiles import StaticFiles
    from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
    from opentelemetry.sdk.trace import TracerProvider
    from starlette.applications import Starlette

    app, tenant, admin = (fastapi.FastAPI() for _ in range(3))
    tenant.get("/items/{count}")(lambda count: count)
    admin.get("/users")(lambda: "")
    FastAPIInstrumentor.instrument_app(admin, tracer_provider=TracerProvider())
    app.mount("/admin", admin)
    app.mount("/t/{tenant}", tenant)
    site = Starlette()
    site.mount("/static", StaticFiles(directory="."))
    app.mount("/site", site)
    for path in (
        "/admin/users",
        "/t/alice/items/t",
        "/t/t/items/2",
        "/site/static/program.py",
    ):
        scope = {"type": "http", "method": "GET", "path": path, "headers": []}
        sent = asyncio.Queue()
        asyncio.run(app(scope | {"query_string": b""}, asyncio.Queue().get, sent.put))
        assert sent.get_nowait()["status"] == 200


def test_mounted_applications_are_named_by_pattern_and_instrumented_one_by_one(start):
    spans = start(mounted_requests).trace.spans
    admin, *others = [it for it in spans if it.raw["kind"] == 2]
    assert admin.fields["kernspan.imported"]
    assert [it.name for it in others] == [
        "GET /t/{tenant}/items/{count}",
        "GET /t/{tenant}/items/{count}",
        "GET /site/static/{path}",
    ]


def sdk_spans():
    import json

    import torch
    from opentelemetry import trace

    tracer = trace.get_tracer("shop")
    with tracer.start_as_current_span("outer", kind=trace.SpanKind.CLIENT) as outer:
        torch.nn.ReLU()(torch.ones(1))
        links = [trace.Link(outer.get_span_context(), {"why": "test"})]
        inner = tracer.start_span("inner", links=links, start_time=outer.start_time + 5)
        inner.set_attributes({"parent": "p", "kind": 1, "sizes": [1, 2]})
        inner.add_event("early", {"n": 1}, outer.start_time + 7)
        inner.set_status(trace.StatusCode.ERROR, "bad")
        inner.end(outer.start_time + 9)
        inner.end()
    print(
        json.dumps([f"{outer.context.span_id:016x}", outer.start_time, outer.end_time])
    )


@pytest.mark.parametrize("keep", ["all", "slow"])
def test_a_file_has_the_sdks_spans_as_they_were(start, keep):
    import json

    from support import attributes

    done = start(sdk_spans, "--keep", keep, before=PROVIDER)
    assert done.trace.paths() == ["outer", "outer/ReLU", "outer/inner"]
    outer, inner = done.trace["outer"], done.trace["inner"]
    assert [outer.id, outer.start, outer.end] == json.loads(done.stdout)
    assert (outer.scope, outer.raw["kind"], inner.error) == ("shop", 3, "bad")
    times = inner.start, int(inner.raw["events"][0]["timeUnixNano"]), inner.end
    assert [it - outer.start for it in times] == [5, 7, 9]
    assert inner.events == {"early": {"n": 1}}
    assert {"parent": "p", "kind": 1, "sizes": [1, 2]}.items() <= inner.fields.items()
    assert [(it["spanId"], attributes(it)) for it in inner.raw["links"]] == [
        (outer.id, {"why": "test"})
    ]


def inferences():
    import os

    import kernspan
    import openvino

    model = openvino.Core().compile_model(MODEL, "CPU", {"NUM_STREAMS": "2"})
    inputs = {it.any_name: [[1, 1]] for it in model.inputs}
    phases, request = kernspan.Domain("app::phases"), model.create_infer_request()
    with phases.task("call"):
        model(inputs)
    with phases.task("async"):
        request.start_async(inputs)
        request.wait()
    queue = openvino.AsyncInferQueue(model, 2)
    with phases.task("queue"):
        for _ in range(6):
            queue.start_async(inputs)
        queue.wait_all()
    queue.set_callback(lambda *_: 1 / 0)
    try:
        while True:
            queue.start_async(inputs)
    except ZeroDivisionError:
        # OpenVINO cannot close a queue after that.
        os._exit(0)


def test_openvinos_inferences_join_the_span_that_asked_for_them(start):
    done = start(inferences, "--integrations", "openvino")
    assert "integration" not in done.stderr
    trace = done.trace
    found = [
        trace.path(it).split("/")[0]
        for it in trace.spans
        if it.name.startswith("SyncInferenceCPU::infer")
    ]
    assert found[:8] == ["call", "async", *["queue"] * 6]


def rounds():
    import time

    import pyopencl as cl

    (platform,) = [it for it in cl.get_platforms() if "Portable" in it.name]
    context = cl.Context(platform.get_devices())
    source = """
        kernel void spin(int turns) { volatile int at = 0; while (at < turns) at++; }
        kernel void other() {}"""
    program, queue = cl.Program(context, source).build(), cl.CommandQueue(context)
    spin, other = program.spin, program.other
    spin.set_scalar_arg_dtypes(["int32"])
    for number in range(60):
        for _ in range(3):
            spin(queue, (1,), None, 200_000_000 if number == 50 else 500_000)
        queue.finish()
        time.sleep(0.003)
        other(queue, (1,), None).wait()
        time.sleep(0.003)


def test_unmarked_work_is_cut_into_steps_at_the_waits_and_a_slow_one_is_explained(
    start, tmp_path
):
    trace = start(rounds, "--keep", "slow").trace
    steps = [
        it
        for it in trace.named("unmarked device work")
        if it.fields.get("kernspan.inferred")
    ]
    kinds = [it.fields["kernspan.structure"] for it in steps[-80:]]
    # A pause of the machine's can part a round, until the thread is known to wait for each.
    assert kinds == kinds[:2] * 40 and kinds[0] != kinds[1]
    slow = max(steps[-80:], key=lambda it: it.end - it.start)
    assert (slow.fields["kernspan.kept"], slow.fields["kernspan.slow.cause"]) == (
        "slow",
        "kernel: spin",
    )
    assert [it.name for it in trace.spans if it.parent == slow.id].count("spin") == 3
    answer = run([*COMMAND, "explain", "t.jsonl", slow.trace], tmp_path).stdout
    assert "Kernel ran longer: spin" in answer


def paused_rounds():
    import time

    import pyopencl as cl

    (platform,) = [it for it in cl.get_platforms() if "Portable" in it.name]
    context = cl.Context(platform.get_devices())
    work = cl.Program(context, "kernel void work() {}").build().work
    queue = cl.CommandQueue(context)
    for number in range(30):
        if number == 10:  # It trails one request, and the next comes later.
            work(queue, (1,), None)
            time.sleep(0.6)
        work(queue, (1,), None)
        if number == 20:
            time.sleep(0.3)
        work(queue, (1,), None)
        queue.finish()
        time.sleep(0.003)


def test_a_stall_is_part_of_an_inferred_step_and_idle_time_is_not(start):
    roots = start(paused_rounds).trace.named("unmarked device work")
    idle, stalled = [it for it in roots if it.end - it.start > 0.3e9][-2:]
    assert "kernspan.inferred" not in idle.fields
    assert stalled.fields["kernspan.inferred"]


def streams_left_and_finished():
    import asyncio

    import fastapi

    app = fastapi.FastAPI()

    @app.get("/{count}")
    def stream(count: int):
        async def tokens():
            for _ in range(count):
                await asyncio.sleep(0.001)
                yield "token"

        return fastapi.responses.StreamingResponse(tokens())

    async def ask(count):
        received, sent = asyncio.Queue(), []

        async def send(message):
            sent.append(message)
            # A server also reports a disconnect once the response is complete.
            if len(sent) == 5 or message.get("more_body") is False:
                received.put_nowait({"type": "http.disconnect"})

        scope = {"type": "http", "method": "GET", "path": f"/{count}", "headers": []}
        await app(scope | {"query_string": b""}, received.get, send)

    for count in (2, 10_000):
        asyncio.run(ask(count))


def test_a_stream_that_its_client_leaves_is_marked_as_cancelled(start):
    spans = start(streams_left_and_finished).trace.spans
    marks = [(it.fields.get("kernspan.cancelled"), it.error) for it in spans]
    assert marks == [(None, None), (True, None)]


def sdk_span_in_a_request():
    import asyncio

    import fastapi
    import torch
    from opentelemetry import trace

    async def app(scope, receive, send):
        tracer = trace.get_tracer("shop")
        with tracer.start_as_current_span("lookup", attributes={"user": "ann"}):
            torch.nn.ReLU()(torch.ones(1))
        await fastapi.Response()(scope, receive, send)

    from starlette.applications import Starlette

    site = Starlette()
    site.mount("/", app)
    scope = {"type": "http", "method": "GET", "path": "/", "headers": []}
    asyncio.run(site(scope, asyncio.Queue().get, asyncio.Queue().put))


@pytest.mark.parametrize(
    ("names", "user"), [("all", "ann"), ("-opentelemetry-sdk", None)]
)
def test_the_sdks_span_in_a_request_is_copied_once(start, names, user):
    trace = start(
        sdk_span_in_a_request, f"--integrations={names}", before=PROVIDER
    ).trace
    request = "GET /{path}"
    assert trace.paths() == [request, f"{request}/lookup", f"{request}/lookup/ReLU"]
    assert trace["lookup"].fields.get("user") == user
