"""Keeps markers from breaking the graphs of `torch.compile`, without importing PyTorch.

Its tracer, Dynamo, cannot follow a call of compiled code. So it is shown markers that
do nothing, and code that it compiles has none inside.
"""

import contextlib
import gc
import sys
from types import CodeType
from typing import Any

from ._core import Domain, Template


class _NoTask:
    traceparent = tracestate = None

    def __enter__(self) -> object:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __call__(self, function: object) -> object:
        return function

    def on_cuda_stream(self, _: object, /) -> object:
        return self

    def record(self, /, **_: object) -> None:
        pass

    def fail(self, _: object, /) -> None:
        pass


def _no_task(*_: object, **__: object) -> object:
    return _NoTask()


def _nothing(*_: object, **__: object) -> None:
    pass


def _getattribute(self: object, name: str) -> object:
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        if name == "task":
            return _no_task
        if name in ("event", "counter"):
            return _nothing
    return object.__getattribute__(self, name)


def hide_markers() -> None:
    # Dynamo finds the method in the class's dict. `setattr` would also have Python call
    # it for each marker.
    for kind in (Domain, Template):
        (namespace,) = gc.get_referents(vars(kind))
        namespace["__getattribute__"] = _getattribute
        kind.__doc__ = kind.__doc__  # Python then forgets its earlier lookups.


def run_eagerly(code: CodeType) -> None:
    """Where compiling would start at a function of `code`, it starts at those it calls.

    So a decorated function keeps its marker when it is the one that is compiled.
    """
    # This is private to PyTorch. Without it, that marker is left out like the others.
    with contextlib.suppress(KeyError, AttributeError, TypeError):
        frames: Any = sys.modules["torch"]._C._dynamo.eval_frame
        actions = frames._FrameAction.SKIP, frames._FrameAction.DEFAULT
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(*actions))
