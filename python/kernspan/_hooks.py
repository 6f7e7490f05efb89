"""Tells the probe where Python moves between requests.

A kernel's parent is the span that was current on its thread at the launch, and no
Python code runs then. So each switch has to be put on record as it happens.
"""

import contextlib
import contextvars
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from . import _core, _service
from ._core import Step, adopt, carry, follow, publish
from ._imports import after_import
from ._support import ids_of

Function = Callable[..., Any]

_is_installed = False


def install_if_on() -> None:
    """A program that records nothing keeps its libraries as they are."""
    global _is_installed
    if not _core.is_on():
        return
    if not _is_installed:
        _is_installed = True
        after_import("opentelemetry.trace", _opentelemetry)
        after_import("asyncio", lambda it: _loop(it.BaseEventLoop, "call_at"))
        after_import("uvloop", lambda it: _loop(it.Loop, "call_later"))
        after_import("concurrent.futures.thread", _thread_pool)
        after_import("anyio.to_thread", _anyio)
        after_import("multiprocessing.util", _multiprocessing)
        for scheduler in ("trio", "gevent", "eventlet"):
            after_import(scheduler, lambda _: _core.publish_always())
        _replace(contextvars, "copy_context", _publishing)
        os.register_at_fork(after_in_child=_core.rejoin)
    _service.look()
    follow()


def _replace(owner: Any, name: str, wrap: Callable[[Function], Function]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(wrap(original)))


def _publishing(copy: Function) -> Function:
    def call() -> Any:
        publish()
        return copy()

    return call


def _opentelemetry(trace: Any) -> None:
    runtime = sys.modules["opentelemetry.context"]._RUNTIME_CONTEXT

    def then_follow(change: Function) -> Function:
        def changed(*args: Any, **kwargs: Any) -> Any:
            result = change(*args, **kwargs)
            follow()
            return result

        return changed

    source = getattr(runtime, "_current_context", None)
    if not isinstance(source, contextvars.ContextVar):
        source = runtime.get_current
    _core.watch_opentelemetry(source, lambda it: ids_of(trace.get_current_span(it)))
    _replace(runtime, "attach", then_follow)
    _replace(runtime, "detach", then_follow)
    _replace(trace, "_set_tracer_provider", _service.then_look)


def _loop(loop: type, timer: str) -> None:
    """Every step of a task is scheduled through `call_soon`, also in uvloop."""

    def soon(schedule: Function) -> Function:
        def call(self: Any, callback: Function, *args: Any, context: Any = None) -> Any:
            if context is None:
                publish()
            return schedule(self, Step(callback), *args, context=context)

        return call

    def timed(schedule: Function) -> Function:
        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            publish()
            if len(args) > 1:
                args = (args[0], Step(args[1]), *args[2:])
            return schedule(self, *args, **kwargs)

        return call

    def creating(create: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            publish()
            task = create(*args, **kwargs)
            # From Python 3.12 on it may have run its first step already.
            if hasattr(task, "get_context"):
                with contextlib.suppress(RuntimeError):
                    task.get_context().run(publish)
                adopt()
            return task

        return call

    def running(run: Function) -> Function:
        def call(self: Any) -> Any:
            publish()
            try:
                return run(self)
            finally:
                adopt()

        return call

    _replace(loop, "call_soon", soon)
    _replace(loop, "call_soon_threadsafe", soon)
    _replace(loop, timer, timed)
    _replace(loop, "create_task", creating)
    _replace(loop, "run_forever", running)


def _thread_pool(module: Any) -> None:
    def carrying(submit: Function) -> Function:
        def call(self: Any, work: Function, /, *args: Any, **kwargs: Any) -> Any:
            return submit(self, carry(work), *args, **kwargs)

        return call

    _replace(module.ThreadPoolExecutor, "submit", carrying)


def _anyio(module: Any) -> None:
    """Starlette and FastAPI run `def` endpoints through it."""

    def carrying(run: Function) -> Function:
        async def call(func: Function, *args: Any, **kwargs: Any) -> Any:
            return await run(carry(func), *args, **kwargs)

        return call

    _replace(module, "run_sync", carrying)


def _multiprocessing(util: Any) -> None:
    """A forked worker leaves by `_exit`, with its last kernels not yet handed over."""
    util.register_after_fork(
        _core, lambda _: util.Finalize(None, _core.drain, exitpriority=-100)
    )
