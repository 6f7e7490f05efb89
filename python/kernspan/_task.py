"""The methods of `Task` that need not be fast."""

from . import _core
from ._core import Task


def record(self: Task, /, **fields: object) -> None:
    """Adds fields, or replaces those of these keys."""
    _core.record(self, fields)


def fail(self: Task, error: str | BaseException, /) -> None:
    """Gives the marker an error status, from a message or an exception."""
    if not isinstance(error, (str, BaseException)):
        raise TypeError(
            f"fail() takes a str or an exception, not {type(error).__name__}"
        )
    _core.fail(self, error)


def traceparent(self: Task) -> str | None:
    """Its W3C traceparent, or None while nothing is recorded."""
    return _core.traceparent_of(self)


def tracestate(self: Task) -> str | None:
    """Its W3C tracestate, or None if it has none."""
    return _core.tracestate(self)


def complete() -> None:
    methods = {"record": record, "fail": fail, "traceparent": property(traceparent)}
    methods["tracestate"] = property(tracestate)
    for name, method in methods.items():
        setattr(Task, name, method)
