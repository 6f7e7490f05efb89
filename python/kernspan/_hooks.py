"""Patches libraries, so that the probe learns when a thread switches requests.

A kernel's parent is the span that was current on its thread at the launch, and no
Python code runs then. So each switch has to be recorded as it happens. These are the
*context integrations*. They make no spans, except that `stalls` reports stalls, and
`opentelemetry` copies the SDK's spans that lie inside markers.
"""

import contextvars
import functools
import gc
import sys
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from . import _core, _generators, _service, _stalls
from ._imports import after_import
from ._opentelemetry import patch_sdk
from ._patches import replace
from ._support import ids_of

Function = Callable[..., Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any] | None


def install(names: Collection[str]) -> None:
    for name in sorted(names):
        after_import(*INTEGRATIONS[name])
    if "opentelemetry" not in names and "opentelemetry.trace" in sys.modules:
        after_import("opentelemetry.trace", _watch_opentelemetry)
    if {"asyncio", "uvloop"} <= set(names):
        replace(contextvars, "copy_context", _core.copy_context)
        for scheduler in ("trio", "gevent", "eventlet"):
            after_import(scheduler, lambda _: _core.publish_always(True))
    else:
        _core.publish_always(True)
    _core.begin_following(_context_of_step())


def _context_of_step() -> contextvars.Context | None:
    """The running context, if an event loop runs it."""
    events = sys.modules.get("asyncio.events")
    if events is None or events._get_running_loop() is None:
        return None
    # Only a token knows the context itself, rather than a copy.
    variable: contextvars.ContextVar[None] = contextvars.ContextVar("kernspan")
    token = variable.set(None)
    variable.reset(token)
    return next(
        (it for it in gc.get_referents(token) if type(it) is contextvars.Context), None
    )


@functools.cache
def _watch_opentelemetry(trace: Any) -> Any:
    """Has markers read its current span, which needs no patch. Returns its runtime."""
    runtime = sys.modules["opentelemetry.context"]._RUNTIME_CONTEXT
    source = getattr(runtime, "_current_context", None)
    if not isinstance(source, contextvars.ContextVar):
        source = runtime.get_current
    _core.watch_opentelemetry(source, lambda it: ids_of(trace.get_current_span(it)))
    return runtime


def _then(after: Function, call: Function, args: Arguments, kwargs: Keywords) -> Any:
    result = call(*args, **kwargs or {})
    after()
    return result


def _opentelemetry(trace: Any) -> None:
    for name in ("attach", "detach"):
        replace(_watch_opentelemetry(trace), name, partial(_then, _core.follow))
    replace(trace, "_set_tracer_provider", partial(_then, _service.refresh))
    after_import("opentelemetry.sdk.trace", patch_sdk)


def _asyncio(module: Any) -> None:
    replace(module.Handle, "_run", partial(_core.run_handle, module.TimerHandle))
    transport = module.selector_events._SelectorSocketTransport
    replace(transport, "resume_reading", _core.resume_reading)
    replace(module.BaseEventLoop, "_add_callback", _core.add_callback)
    _loop(module.BaseEventLoop)


def _uvloop(module: Any) -> None:
    for name in ("call_soon", "call_soon_threadsafe", "call_later"):
        replace(module.Loop, name, partial(_core.schedule, name == "call_later"))
    _loop(module.Loop)


def _loop(loop: type) -> None:
    replace(loop, "create_task", _core.create_task)
    replace(loop, "run_forever", _core.run_loop)
    replace(loop, "_asyncgen_finalizer_hook", _core.finalize_generator)


def _thread_pool(module: Any) -> None:
    def carrying(submit: Function, args: Arguments, kwargs: Keywords) -> Any:
        if len(args) > 1:
            args = (args[0], _core.carry(args[1], args[2:]), *args[2:])
        return submit(*args, **kwargs or {})

    replace(module.ThreadPoolExecutor, "submit", carrying)


def _anyio(module: Any) -> None:
    """Starlette and FastAPI run `def` endpoints, dependencies and iterators through it."""

    @functools.wraps(module.run_sync)
    async def call(run: Function, /, func: Any, *args: Any, **kwargs: Any) -> Any:
        job = _core.carry(func, args)
        result = await run(job, *args, **kwargs)
        # What it leaves open becomes current here, as after a plain call. A generator's
        # tasks need not, since they are found again when it is resumed.
        left = job.take_open_tasks()
        if left and (_is_enter(func) or not _generators.held_by((func, args))):
            _core.switch(left[0], left[-1])
        return result

    replace(module, "run_sync", lambda run, args, kw: call(run, *args, **kw or {}))


def _is_enter(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", None) == "__enter__"


def _multiprocessing(util: Any) -> None:
    """A forked worker leaves by `_exit`, with its last kernels not yet handed over."""
    util.register_after_fork(
        _core, lambda _: util.Finalize(None, _core.drain, exitpriority=-100)
    )


# For each name, the module to wait for and what to do with it.
INTEGRATIONS: dict[str, tuple[str, Callable[[Any], None]]] = {
    "anyio": ("anyio.to_thread", _anyio),
    "asyncio": ("asyncio", _asyncio),
    "concurrent": ("concurrent.futures.thread", _thread_pool),
    "multiprocessing": ("multiprocessing.util", functools.cache(_multiprocessing)),
    "opentelemetry": ("opentelemetry.trace", _opentelemetry),
    "stalls": ("gc", lambda _: _stalls.install()),
    "uvloop": ("uvloop", _uvloop),
}
