"""Patches change nothing that a program can see, can be switched off, and are undone."""

import asyncio
import contextvars
import functools
import inspect
import logging
import pickle
import re
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import anyio.to_thread
import kernspan
import pytest
import uvloop
from opentelemetry.context import _RUNTIME_CONTEXT
from opentelemetry.sdk.trace import Span, Tracer
from support import COMMAND, OPS, PHASES, Trace, as_program, launch, run

OWNERS = [
    asyncio.Handle,
    asyncio.selector_events._SelectorSocketTransport,
    asyncio.BaseEventLoop,
    uvloop.Loop,
    ThreadPoolExecutor,
    anyio.to_thread,
    contextvars,
    _RUNTIME_CONTEXT,
    Span,
    Tracer,
]


def attributes():
    return [dict(vars(owner)) for owner in OWNERS], list(sys.meta_path)


def patched(before):
    pairs = zip(OWNERS, before[0], attributes()[0], strict=True)
    return [owner for owner, old, new in pairs if old != new]


async def interleave():
    async def request(number):
        with PHASES.task(f"request {number}"):
            await asyncio.sleep(0)
            launch(number)

    await asyncio.gather(request(1), request(2))


def test_each_session_patches_and_then_undoes_it(tmp_path, run_async):
    before = attributes()
    for path in (tmp_path / "a.jsonl", tmp_path / "b.jsonl"):
        with kernspan.init(output=path):
            assert patched(before) == OWNERS and sys.meta_path != before[1]
            with kernspan.profile():
                pass
            run_async(interleave())
        assert attributes() == before
        assert Trace(path).kernels() == {1: "request 1", 2: "request 2"}
    with kernspan.profile():
        assert patched(before) == OWNERS
    assert attributes() == before


def test_a_patch_on_top_of_ours_stays(tmp_path):
    original, calls = ThreadPoolExecutor.submit, []
    try:
        with kernspan.init(output=tmp_path / "t.jsonl"):
            ours = ThreadPoolExecutor.submit

            def theirs(*arguments):
                calls.append(1)
                return ours(*arguments)

            ThreadPoolExecutor.submit = theirs
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(int, "3").result() == 3
            with kernspan.init(output=tmp_path / "t.jsonl"), PHASES.task("request"):
                pool.submit(launch, 1).result()
        assert ThreadPoolExecutor.submit is theirs and calls == [1, 1]
    finally:
        ThreadPoolExecutor.submit = original
    assert Trace(tmp_path / "t.jsonl").kernels() == {1: "request"}


def test_integrations_are_chosen_by_name(tmp_path):
    before = attributes()
    start = functools.partial(kernspan.init, output=tmp_path / "t.jsonl")
    for text, expected in [
        ("none", []),
        ("anyio, concurrent", [ThreadPoolExecutor, anyio.to_thread]),
        ("-anyio", [it for it in OWNERS if it is not anyio.to_thread]),
    ]:
        with start(integrations=text):
            assert patched(before) == expected
    with pytest.raises(
        RuntimeError, match='"trio" is no integration; name any of anyio'
    ):
        start(integrations="trio")
    with start():
        assert patched(before) == OWNERS


def test_with_no_patches_under_the_launcher_markers_keep_their_parents(tmp_path):
    def program():
        import asyncio
        import sys

        if len(sys.argv) > 1:
            kernspan.init(integrations=sys.argv[1])
        print(hasattr(asyncio.Handle._run, "__wrapped__"), end=" ")
        print("kernspan" in repr(sys.meta_path))

        async def request(name):
            with PHASES.task(name):
                await asyncio.sleep(0)
                with OPS.task("op"):
                    pass

        async def main():
            await asyncio.gather(request("a"), request("b"))

        asyncio.run(main())

    command = [*COMMAND, "run", "-o", "t.jsonl", "--", *as_program(program, tmp_path)]
    for arguments, text, is_on in [
        ([], "none", False),
        (["none"], "", False),
        ([], "x", True),
    ]:
        done = run(command + arguments, tmp_path, KERNSPAN_INTEGRATIONS=text)
        assert done.stdout == f"{is_on} {is_on}\n"
        assert ('KERNSPAN_INTEGRATIONS: "x" is no integration' in done.stderr) == is_on
        assert Trace(tmp_path / "t.jsonl").paths() == ["a", "a/op", "b", "b/op"]


def failing(*_):
    raise ValueError


async def observe():
    """All that the loop's debug mode shows."""
    loop, seen = asyncio.get_running_loop(), []

    def note(_, context):
        frames = traceback.extract_tb(context["exception"].__traceback__)
        seen.extend(
            [context["message"], context["handle"], context["source_traceback"]]
        )
        seen.append([frame.name for frame in frames])

    loop.set_exception_handler(note)
    for schedule in [
        loop.call_soon,
        loop.call_soon_threadsafe,
        functools.partial(loop.call_later, 0.001),
        functools.partial(loop.call_at, 0),
        functools.partial(loop.run_in_executor, None),
    ]:
        for callback in (observe, 3, None, functools.partial(failing, 1), failing):
            try:
                seen.append(repr(handle := schedule(callback, "an argument")))
                await (handle if asyncio.isfuture(handle) else asyncio.sleep(0.003))
            except (TypeError, ValueError) as error:
                seen.append(error)
    task = loop.create_task(asyncio.sleep(0), name="child")
    seen += [repr(task), task._source_traceback, loop.call_soon(callback=int)]
    await task
    for method in (loop.call_soon, loop.call_at, loop.create_task, loop.run_forever):
        seen += [method.__name__, method.__doc__, inspect.signature(method)]
        seen += [inspect.ismethod(method), inspect.isfunction(method.__func__)]
    loop.slow_callback_duration = 0.2
    asyncio.current_task().set_name("slow")
    await asyncio.sleep(0)
    time.sleep(0.2)  # noqa: ASYNC251
    await asyncio.sleep(0)
    return [it for it in seen if "Future" not in repr(it)[:10]]


def test_debug_mode_shows_the_same_with_a_session(tmp_path, run_async, caplog):
    found = []
    for start in (mock.MagicMock, kernspan.init):
        caplog.clear()
        with start(output=tmp_path / "t.jsonl"), PHASES.task("request"):
            seen = run_async(observe(), debug=True)
        slow = [it for it in caplog.messages if "name='slow'" in it][-1:]
        assert slow and caplog.records[-1].levelno == logging.WARNING
        lines = map(repr, seen + slow)
        found.append([re.sub(r"0x\w+|\d+\.\d+(e-\d+)?", "", it) for it in lines])
    assert found[0] == found[1]


def test_a_patched_function_passes_for_the_original(finish):
    assert inspect.iscoroutinefunction(anyio.to_thread.run_sync)
    assert inspect.isbuiltin(contextvars.copy_context)
    assert "def create_task" in inspect.getsource(asyncio.BaseEventLoop.create_task)
    assert pickle.loads(pickle.dumps(contextvars.copy_context))() is not None
    submit = ThreadPoolExecutor.submit
    assert pickle.loads(pickle.dumps(submit)) is submit
    loop = mock.create_autospec(asyncio.BaseEventLoop, instance=True)
    loop.create_task("coroutine")
    with pytest.raises(TypeError):
        loop.create_task()
    with OPS.task("op"), ThreadPoolExecutor(1) as pool:
        assert pool.submit(dict, fn=1, self=2).result() == {"fn": 1, "self": 2}
