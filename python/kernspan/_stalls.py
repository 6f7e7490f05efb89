"""The `stalls` integration: it times collections and compilations, and names threads.

Only the compilers' own slow paths are patched, so a call of compiled code costs no more.
"""

import gc
import threading
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import CodeType
from typing import Any

from . import _core
from ._imports import after_import
from ._patches import replace

_MAX_REASON = 300
# For each module: a class, its method, what that does, and where the kernel's name is.
_TRITON = {
    "triton.runtime.jit": (
        "JITFunction",
        "_do_compile",
        "Triton kernel",
        "fn.__name__",
    ),
    "triton.compiler.compiler": (
        "CompiledKernel",
        "_init_handles",
        "loading Triton kernel",
        "name",
    ),
    "triton.runtime.autotuner": (
        "Autotuner",
        "_bench",
        "autotuning Triton kernel",
        "base_fn.__name__",
    ),
    "torch._inductor.runtime.triton_heuristics": (
        "CachingAutotuner",
        "autotune_to_one_config",
        "autotuning Triton kernel",
        "fn.__name__",
    ),
}


def install() -> None:
    running = [(it.native_id, it.name) for it in threading.enumerate() if it.native_id]
    _core.watch_stalls(True, running)
    replace(threading.Thread, "start", _core.start_thread)
    gc.callbacks.append(_core.time_collection)
    after_import("torch._dynamo.convert_frame", _dynamo)
    for module, patch in _TRITON.items():
        after_import(module, partial(_triton, *patch))


def undo() -> None:
    _core.watch_stalls(False, [])
    if _core.time_collection in gc.callbacks:
        gc.callbacks.remove(_core.time_collection)


def _triton(kind: str, method: str, what: str, name: str, module: Any) -> None:
    # A version that lacks it has its compilations shown as whatever the thread did.
    if hasattr(getattr(module, kind, None), method):
        around = partial(_core.time_compilation, what, attrgetter(name))
        replace(getattr(module, kind), method, around)


def _dynamo(module: Any) -> None:
    """Its own callbacks do not say what is compiled, and `torch.compiler.reset` drops them."""
    failed_guards: list[str] = []

    def remember(find: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        reasons = find(*args, **kwargs or {})
        failed_guards[:] = map(str, reasons[:1]) if isinstance(reasons, list) else ()
        return reasons

    def describe(code: CodeType) -> tuple[str, str]:
        detail = f"defined at {code.co_filename}:{code.co_firstlineno}"
        if failed_guards:
            guard = failed_guards.pop().partition("\n")[0][:_MAX_REASON]
            detail = f"recompiled, as a guard failed: {guard}; {detail}"
        return getattr(code, "co_qualname", code.co_name), detail

    if hasattr(module, name := "_compile"):
        around = partial(_core.time_compilation, "torch.compile of", describe)
        replace(module, name, around)
    if hasattr(module, name := "get_and_maybe_log_recompilation_reasons"):
        replace(module, name, remember)
