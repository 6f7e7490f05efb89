"""The methods of `Task` that need not be fast."""

from typing import Any

from . import _core
from ._core import Domain, Task


def record(self: Task, /, **fields: object) -> None:
    """Adds fields, or replaces those with these keys."""
    _core.record(self, fields)


def fail(self: Task, error: str | BaseException, /) -> None:
    """Sets the span's status to error, from a message or an exception."""
    if not isinstance(error, (str, BaseException)):
        raise TypeError(
            f"fail() takes a str or an exception, not {type(error).__name__}"
        )
    _core.fail(self, error)


def on_cuda_stream(self: Task, stream: Any, /) -> _core.TimedTask:
    """Also times what the task gives a CUDA stream, under `--gpu steps` or `auto`."""
    if hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or isinstance(handle, bool) or handle < 0:
        raise TypeError(
            "on_cuda_stream() takes a stream of PyTorch, CuPy or cuda.core, or a stream's "
            f"handle, not {stream!r}"
        )
    return _core.TimedTask(self, handle, stream)


def traceparent(self: Task) -> str | None:
    """Its W3C traceparent, or None while nothing is recorded."""
    return _core.traceparent_of(self)


def tracestate(self: Task) -> str | None:
    """Its W3C tracestate, or None if it has none."""
    return _core.tracestate(self)


def reduce(self: Task) -> tuple[object, ...]:
    """Until it is entered, a task is pickled as the call that made it."""
    return _make, _core.arguments_of(self)


def _make(domain: str, name: str, keywords: dict[str, Any]) -> Task:
    return Domain(domain).task(name, **keywords)


def complete() -> None:
    methods = {"record": record, "fail": fail, "traceparent": property(traceparent)}
    methods |= {"tracestate": property(tracestate), "__reduce__": reduce}
    methods["on_cuda_stream"] = on_cuda_stream
    for name, method in methods.items():
        setattr(Task, name, method)
