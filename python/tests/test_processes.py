"""Whole programs: sessions, workers and the command. Each `program` runs as a script."""

import signal
import subprocess
import sys

import kernspan
import pytest
from support import COMMAND, OPS, PHASES, Trace, as_program, launch, run

LAUNCHER = [*COMMAND, "run", "-o", "t.jsonl", "--"]


def test_without_a_session_nothing_is_started_patched_or_imported(tmp_path):
    def program():
        import os
        import sys

        with OPS.task("op") as task:
            task.record(n=1)
        assert not {"asyncio", "opentelemetry", "torch"} & set(sys.modules)
        assert len(os.listdir("/proc/self/task")) == 1
        import asyncio

        assert not hasattr(asyncio.BaseEventLoop.call_soon, "__wrapped__")

    done = run(as_program(program, tmp_path), tmp_path)
    assert done.stdout + done.stderr == ""


@pytest.mark.parametrize("launcher", [[], LAUNCHER], ids=["init", "launcher"])
def test_libraries_that_are_imported_later_and_no_shutdown(tmp_path, launcher):
    def program():
        import os

        if "KERNSPAN_ENGINE" not in os.environ:
            kernspan.init(output="t.jsonl")
        import asyncio

        import uvloop
        from opentelemetry.sdk.trace import TracerProvider

        tracer = TracerProvider().get_tracer("test")
        assert type(uvloop.__loader__).__name__ == "SourceFileLoader"

        async def request(number):
            with tracer.start_as_current_span("request") as span:
                await asyncio.sleep(0)
                launch(number)
                print(f"{span.context.span_id:016x}")

        async def main():
            await asyncio.gather(request(1), request(2))

        uvloop.run(main())

    done = run([*launcher, *as_program(program, tmp_path)], tmp_path)
    assert Trace(tmp_path / "t.jsonl").kernels() == dict(
        enumerate(done.stdout.split(), 1)
    )


@pytest.mark.parametrize("launcher", [[], LAUNCHER], ids=["init", "launcher"])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_record_into_the_same_file(tmp_path, launcher, method):
    def program():
        import multiprocessing
        import sys

        def work(number, parent):
            launch(number)
            with OPS.task(f"worker {number}", parent=parent):
                launch(10 + number)

        if __name__ == "__main__":
            kernspan.init()
            make = multiprocessing.get_context(sys.argv[1]).Process
            with PHASES.task("job") as job:
                workers = [make(target=work, args=(n, job.traceparent)) for n in (1, 2)]
                for worker in workers:
                    worker.start()
                for worker in workers:
                    worker.join()
                    assert worker.exitcode == 0

    command = [*launcher, *as_program(program, tmp_path), method]
    run(command, tmp_path, KERNSPAN_OUTPUT="" if launcher else "t.jsonl")
    trace = Trace(tmp_path / "t.jsonl")
    inherited = "job" if method == "fork" else ""
    assert trace.paths() == ["job", "job/worker 1", "job/worker 2"]
    assert trace.kernels() == {
        1: inherited,
        2: inherited,
        11: "job/worker 1",
        12: "job/worker 2",
    }
    assert len({span.resource["process.pid"] for span in trace.markers}) == 3


def test_a_forked_child_that_leaves_its_parents_blocks(tmp_path):
    def program():
        import os

        with kernspan.init(output="t.jsonl"), PHASES.task("job"):
            if child := os.fork():
                assert os.waitpid(child, 0)[1] == 0
            with OPS.task("parent" if child else "child"):
                pass

    run(as_program(program, tmp_path), tmp_path)
    assert Trace(tmp_path / "t.jsonl").paths() == ["job", "job/child", "job/parent"]


def test_markers_follow_a_scheduler_that_has_no_hooks(tmp_path):
    def program():
        import contextvars

        kernspan.init(output="t.jsonl")
        import trio  # noqa: F401

        def request(number):
            with PHASES.task(f"request {number}"):
                yield
                with OPS.task("op"):
                    launch(number)

        requests = [(contextvars.Context(), request(n)) for n in range(1, 251)]
        for context, generator in requests * 2:
            context.run(next, generator, None)

    (tmp_path / "trio.py").touch()
    run(as_program(program, tmp_path), tmp_path)
    expected = {number: f"request {number}/op" for number in range(1, 251)}
    assert Trace(tmp_path / "t.jsonl").kernels() == expected


def test_a_domain_that_is_off_passes_its_parent_on(tmp_path):
    def program():
        import asyncio

        @OPS.task("generator")
        def generator():
            for number in (2, 3):
                yield launch(number)

        async def main():
            with PHASES.task("request") as request:
                pass
            with OPS.task("off", parent=request):
                await asyncio.sleep(0)
                launch(1)
            numbers = generator()
            for name in "ab":
                with PHASES.task(name):
                    next(numbers)

        asyncio.run(main())

    command = [*LAUNCHER, *as_program(program, tmp_path)]
    run(command, tmp_path, KERNSPAN_DOMAINS="-llm::op")
    trace = Trace(tmp_path / "t.jsonl")
    assert trace.paths() == ["a", "b", "request"]
    assert trace.kernels() == {1: "request", 2: "a", 3: "b"}


def test_the_service_is_that_of_opentelemetrys_sdk(tmp_path):
    def program():
        from opentelemetry import trace
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider

        resource = Resource.create({"service.name": "embedder"})
        trace.set_tracer_provider(TracerProvider(resource=resource))
        for name in (None, "chosen"):
            options = {"service_name": name, "resource": {"rank": 3}}
            with kernspan.init(output=f"{name}.jsonl", **options), OPS.task("op"):
                pass

    run(as_program(program, tmp_path), tmp_path)
    first, second = (Trace(tmp_path / f"{it}.jsonl")["op"] for it in (None, "chosen"))
    assert (first.resource["service.name"], first.resource["rank"]) == ("embedder", "3")
    assert second.resource["service.name"] == "chosen"


def test_a_bad_setting_is_named_and_a_second_session_refused(tmp_path):
    for options, cause in [
        ({"output": tmp_path / "t.txt"}, "t.txt"),
        ({"output": [tmp_path / "t.jsonl"], "keep": "some"}, "some"),
        ({"settings": {"NO_SUCH": 1}}, "NO_SUCH"),
    ]:
        with pytest.raises(RuntimeError, match=cause):
            kernspan.init(**options)
    with kernspan.init(output=tmp_path / "t.jsonl") as session:
        with pytest.raises(RuntimeError, match="running already"):
            kernspan.init()
        with OPS.task("op"):
            pass
    assert (
        str(session.shutdown()) == "1 spans recorded: 1 exported, 0 folded, 0 dropped"
    )


def test_the_command_has_its_own_name_and_gives_the_programs_status(tmp_path):
    assert (
        run([*COMMAND, "--version"], tmp_path).stdout
        == f"kernspan {kernspan.__version__}\n"
    )
    assert (
        "missing.otlp"
        in run([*COMMAND, "report", "missing.otlp"], tmp_path, 125).stderr
    )
    run([*LAUNCHER, "sh", "-c", "exit 7"], tmp_path, 7)


def test_the_command_passes_signals_on_and_ignores_none_for_the_program(tmp_path):
    ignored = ["grep", "SigIgn", "/proc/self/status"]
    masks = [run([*it, *ignored], tmp_path).stdout.split()[1] for it in ([], LAUNCHER)]
    # The higher ones are the C library's own.
    assert len({int(mask, 16) % (1 << 31) for mask in masks}) == 1
    wait = "import signal, sys; signal.signal(15, lambda *_: sys.exit(9)); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [*LAUNCHER, sys.executable, "-c", wait], cwd=tmp_path, **pipes
    ) as it:
        it.stdout.readline()
        it.send_signal(signal.SIGTERM)
        assert it.wait(60) == 9
