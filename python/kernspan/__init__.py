"""Low-overhead tracing for inference code.

A marker is a named region of your code. Each becomes an OpenTelemetry span, with the
GPU kernels that it launched as its children. A domain groups markers, and becomes
their instrumentation scope.

    OPS = kernspan.Domain("llm::op::gpu")

    kernspan.init(output="trace.jsonl")
    with OPS.task("matmul", n=3):
        ...

Nothing is recorded until the program calls `init()` or runs under `kernspan run`.
"""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _core, _dynamo, _integrations, _task, names
from ._core import (
    Domain,
    Member,
    Span,
    Task,
    __version__,
    keep,
    name_thread,
    pause,
    resume,
    traceparent,
    tracestate,
)
from ._profile import Profile, profile
from ._session import Session, Totals, init

__all__ = [
    "Domain",
    "Member",
    "Profile",
    "Session",
    "Span",
    "Task",
    "Totals",
    "__version__",
    "init",
    "keep",
    "name_thread",
    "names",
    "pause",
    "profile",
    "resume",
    "traceparent",
    "tracestate",
]

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        if name == "torch":
            return importlib.import_module("kernspan.torch")
        raise AttributeError(f"module 'kernspan' has no attribute {name!r}")


_task.complete()
_dynamo.hide_markers()
_core.join()
_integrations.update()
