"""The integrations under signals, forks and kills, and on versions that they do not know."""

import asyncio
import contextlib
import gc
import inspect
import io
import os
import random
import signal
import subprocess
import sys
import time
import wsgiref.handlers
from pathlib import Path
from types import SimpleNamespace

import idle_vllm
import kernspan
import pytest
from kernspan import _integrations
from kernspan._integrations import patcher
from opentelemetry.sdk.trace import TracerProvider
from support import COMMAND, PHASES, Trace, as_program, run

OFF = "kernspan: the vllm integration is off after "
TRACER = TracerProvider(shutdown_on_exit=False).get_tracer("test")


@pytest.fixture
def integrations(monkeypatch):
    for name, module in idle_vllm.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    return "vllm,wsgi"


@pytest.fixture
def record(integrations, tmp_path, capsys):
    """Runs `work` in a session, and gives its result, its trace and our lines."""

    def record(work):
        with kernspan.init(output=tmp_path / "t.jsonl", integrations=integrations):
            result = work()
        output = capsys.readouterr()
        assert not output.out
        return result, Trace(tmp_path / "t.jsonl"), output.err.splitlines()

    return record


def generate(engine=None, key="a"):
    engine = engine or idle_vllm.Engine()
    engine.add(key, 3)
    engine.finish(engine.launch({key: 3}), finished=[key])


def wsgi_request():
    def app(environ, start_response):
        start_response("200 OK", [])
        yield b"body"

    class Handler(wsgiref.handlers.SimpleHandler):
        os_environ = {}  # noqa: RUF012

        def handle_error(self):
            raise  # noqa: PLE0704

        def close(self):
            pass

    environ = {"REQUEST_METHOD": "GET", "SERVER_PROTOCOL": "HTTP/1.1"}
    Handler(None, io.BytesIO(), None, environ).run(app)


def sdk_span():
    with PHASES.task("request"):
        TRACER.start_span("lookup").end()


def unusual_field():
    with PHASES.task("request", path=Path()):
        pass


def carried():
    """As for each job of a thread pool."""
    kernspan._core.carry(next, (iter([]),))


@pytest.mark.parametrize("kind", [TimeoutError, KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize(
    "work", [generate, wsgi_request, sdk_span, unusual_field, carried]
)
def test_what_a_signals_handler_raises_reaches_the_program(record, work, kind):
    raised, chance = [], random.Random(0)

    def handler(*_):
        raised.append(True)
        raise kind

    def interrupt(work):
        raised.clear()
        try:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, 5e-4))
            while not raised:
                work()
        except kind:
            return True
        return False

    def program():
        work()
        lost = sum(not interrupt(work) for _ in range(200))
        with PHASES.task("after"):
            generate(key="last")
        return lost

    former = signal.signal(signal.SIGALRM, handler)
    # Python itself drops what is raised in a finalizer.
    gc.disable()
    try:
        lost, trace, lines = record(program)
    finally:
        gc.enable()
        signal.signal(signal.SIGALRM, former)
    assert (lost, lines) == (0, [])
    assert trace.path(trace.named("text_completion")[-1]) == "after/"


def stop(signum, frame):
    del signum, frame
    sys.exit()


@pytest.mark.parametrize(
    ("handler", "kind"),
    [(signal.default_int_handler, KeyboardInterrupt), (stop, SystemExit)],
)
def test_a_signal_while_a_markers_exception_is_described(finish, handler, kind):
    class Interrupted(Exception):
        def __str__(self):
            return str(signal.raise_signal(signal.SIGALRM))

    former = signal.signal(signal.SIGALRM, handler)
    with pytest.raises(kind):
        with contextlib.suppress(Interrupted), PHASES.task("request"):
            raise Interrupted
        time.sleep(0)
    signal.signal(signal.SIGALRM, former)
    assert finish().paths() == ["request"]


def test_patches_of_several_integrations_on_one_method_are_all_undone(record):
    start_span = vars(type(TRACER))["start_span"]
    during, _, _ = record(lambda: vars(type(TRACER))["start_span"])
    assert during.__wrapped__ is not start_span
    assert vars(type(TRACER))["start_span"] is start_span


async def turned_async(self, ids):
    return "theirs"


def turned_generator(self, ids):
    yield "theirs"


@pytest.mark.parametrize(
    ("method", "use", "complaint"),
    [
        (turned_async, lambda it: asyncio.run(it([])), "abort_requests is async"),
        (turned_generator, lambda it: next(it([])), "abort_requests is a generator"),
        (staticmethod(lambda ids: "theirs"), lambda it: it([]), "no plain function"),
        (classmethod(lambda _, ids: "theirs"), lambda it: it([]), "no plain function"),
        (property(lambda _: "theirs"), lambda it: it, "no plain function"),
        (lambda *_: iter(["theirs"]), lambda it: next(it([])), "not a list_iterator"),
        (lambda *_: None, lambda it: it([]) or "theirs", "not iterable"),
    ],
)
def test_a_method_of_another_kind(record, monkeypatch, method, use, complaint):
    monkeypatch.setattr(idle_vllm.OutputProcessor, "abort_requests", method)
    result, _, (line,) = record(lambda: use(idle_vllm.Engine().frontend.abort_requests))
    assert result == "theirs" and line.startswith(OFF) and complaint in line
    assert vars(idle_vllm.OutputProcessor)["abort_requests"] is method


def test_a_method_that_is_async_no_longer(record, monkeypatch):
    names = ["render_chat", "render_cmpl", "render_chat_async", "render_cmpl_async"]
    renderer = type("BaseRenderer", (), dict.fromkeys(names, lambda _: "theirs"))
    module = SimpleNamespace(BaseRenderer=renderer, __name__="vllm.renderers.base")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    result, _, (line,) = record(lambda: renderer().render_chat_async())
    assert result == "theirs" and "render_chat_async is not async" in line


METHODS = [
    (kind, name)
    for kind in vars(idle_vllm).values()
    if isinstance(kind, type) and kind.__module__ == "idle_vllm"
    for name, method in vars(kind).items()
    if inspect.isfunction(method)
    and name != "__init__"
    and kind is not idle_vllm.Engine
]


@pytest.mark.parametrize(("kind", "name"), METHODS, ids=lambda it: str(it)[-20:])
def test_a_method_with_another_signature_and_result(record, monkeypatch, kind, name):
    calls = []
    monkeypatch.setattr(kind, name, lambda _, *, new: calls.append(new) or new)

    def program():
        # Some are patched only as they are first met.
        engine = idle_vllm.Engine()
        if name != "preprocess_add_request":
            request = SimpleNamespace(request_id="a", trace_headers=None)
            engine.core.preprocess_add_request(request)
        owner = engine.scheduler if kind is idle_vllm.Scheduler else kind()
        return [getattr(owner, name)(new=it) for it in (1, 2)]

    result, _, lines = record(program)
    assert result == calls == [1, 2]
    assert len(lines) <= 1 and all(it.startswith(OFF) for it in lines)


@pytest.mark.parametrize(
    ("metadata", "line"),
    [
        (b"Version: 0.40.0", "this is vllm 0.40.0, and kernspan supports 0.25 to 0.32"),
        (b"Version: 1", "this is vllm 1, and"),
        (b"Version: main-3f2", "this is vllm main-3f2, and"),
        (b"Version: 0.9.2", "leaves vllm 0.9.2 alone: it needs 0.25 or later"),
        (b"Name: vllm", "this is vllm of an unknown version"),
        (b"\xff\xfe", "this is vllm of an unknown version"),
        (None, "this is vllm of an unknown version"),
    ],
)
def test_a_version_that_lacks_a_method(record, monkeypatch, tmp_path, metadata, line):
    if metadata:
        (tmp_path / "vllm-0.dist-info").mkdir()
        (tmp_path / "vllm-0.dist-info/METADATA").write_bytes(metadata)
        monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delattr(idle_vllm.OutputProcessor, "propagate_error")
    _, trace, (found,) = record(generate)
    assert line in found and not trace.spans


@pytest.mark.parametrize("stderr", [None, object(), "closed"])
def test_a_complaint_needs_no_stderr(record, monkeypatch, stderr):
    if stderr == "closed":
        (stderr := io.StringIO()).close()
    monkeypatch.delattr(idle_vllm.OutputProcessor, "propagate_error")
    monkeypatch.setattr(sys, "stderr", stderr)
    _, trace, lines = record(generate)
    assert not lines and not trace.spans


def test_any_list_of_integrations_and_any_version_is_read_or_refused():
    chance = random.Random(0)
    parts = [
        *_integrations.NAMES,
        "all",
        "none",
        *"--,, \t\n.İ\0\ud800٣",
        "0",
        "9" * 5000,
    ]
    for _ in range(5000):
        text = "".join(chance.choices(parts, k=chance.randrange(6)))
        assert len(patcher._numbers(text)) in (0, 2)
        assert _integrations._choose(text, True) <= set(_integrations.NAMES)
        try:
            _integrations.check(text)
        except RuntimeError as error:
            assert "is no integration" in str(error)


def launched(program, folder):
    flags = ["--no-report", "--integrations=vllm,stalls", "-o", "t.jsonl", "--"]
    return [*COMMAND, "run", *flags, *as_program(program, folder)]


def test_forks_inside_hooks_and_while_patches_change(tmp_path):
    def program():
        import gc
        import os
        import signal
        import sys
        import threading

        import idle_vllm
        from kernspan import _integrations

        sys.modules.update(idle_vllm.modules())
        _integrations._patchers.pop("vllm").undo()
        _integrations.update()
        parent, done, children = os.getpid(), threading.Event(), []

        def churn():
            while not done.is_set():
                _integrations.update()

        def fork(*_):
            if os.getpid() == parent and len(children) < 20:
                children.append(os.fork())
                signal.alarm(0 if children[-1] else 100)

        def generate(key, work):
            engine = idle_vllm.Engine()
            engine.add(key, 3)
            engine.finish(engine.launch({key: 3}, work), finished=[key])

        def fork_in_collection():
            gc.callbacks.append(fork)
            gc.collect(0)
            gc.callbacks.remove(fork)

        thread = threading.Thread(target=churn)
        thread.start()
        while len(children) < 20:
            generate("parent", fork_in_collection if len(children) % 3 else fork)
            if os.getpid() != parent:
                _integrations.update()
                generate("child", None)
                os._exit(0)
            print("parent", flush=True)
        done.set()
        thread.join()
        assert not any(os.waitpid(it, 0)[1] for it in children)

    done = run(launched(program, tmp_path), tmp_path, KERNSPAN_STALLS="on")
    trace = Trace(tmp_path / "t.jsonl")
    keys = [it.fields["gen_ai.response.id"] for it in trace.named("text_completion")]
    assert sorted(keys) == ["child"] * 20 + done.stdout.split()
    assert len(trace.named("execute")) == len(keys)
    assert len({it.id for it in trace.spans}) == len(trace.spans)
    assert "integration" not in done.stderr


def generations():
    import gc
    import os
    import signal
    import sys
    import threading

    import idle_vllm

    sys.modules.update(idle_vllm.modules())
    kernspan._integrations._patchers.pop("vllm").undo()
    kernspan._integrations.update()

    def generate(work):
        engine = idle_vllm.Engine()
        engine.add("a", 3)
        engine.finish(engine.launch({"a": 3}, work), finished=["a"])

    generate(None)
    print(flush=True)
    if input() == "die":
        generate(lambda: os.kill(os.getpid(), signal.SIGKILL))
    for _ in range(500):
        thread = threading.Thread(target=generate, args=[lambda: gc.collect(1)])
        thread.start()
        thread.join()
    print("served")


@pytest.mark.parametrize("harm", ["stopped", "killed", "die"])
def test_a_launcher_that_is_stopped_or_killed_and_a_server_that_is(tmp_path, harm):
    with subprocess.Popen(
        launched(generations, tmp_path),
        cwd=tmp_path,
        env=os.environ | {"KERNSPAN_STALLS": "on", "PYTHONUNBUFFERED": "1"},
        text=True,
        **dict.fromkeys(["stdin", "stdout"], subprocess.PIPE),
    ) as launcher:
        launcher.stdout.readline()
        if harm != "die":
            launcher.send_signal(signal.SIGKILL if harm == "killed" else signal.SIGSTOP)
        print(harm, file=launcher.stdin, flush=True)
        answer = launcher.stdout.readline()
        launcher.send_signal(signal.SIGCONT)
    assert answer == ("" if harm == "die" else "served\n")
    if harm != "killed":
        found = Trace(tmp_path / "t.jsonl").named("text_completion")
        unfinished = ["kernspan.unfinished" in it.fields for it in found]
        assert unfinished == ([False, True] if harm == "die" else [False] * 501)
