"""Slow paths of the compiled module that are simpler in Python."""

import enum
import numbers
import traceback
from typing import Any

# Longer text is cut by the probe, which keeps the start.
_MAX_TEXT_BYTES = 4096
_LOW_HALF = (1 << 64) - 1


def call(task: Any, /, *arguments: object) -> object:
    """`Task.__enter__` and `Task.__exit__`, as they are taken from the class."""
    return task(*arguments)


def _text(value: object) -> str:
    try:
        return str.__str__(str(value))
    except Exception:  # noqa: BLE001  A marker must not fail the program.
        return f"<unprintable {type(value).__name__}>"


def plain(value: Any) -> object:
    """Turns any value into an exact bool, str, float or int of 64 bits."""
    if isinstance(value, enum.Enum):
        value = value.value if isinstance(value, (str, int)) else value.name
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value) if -(1 << 63) <= int(value) < 1 << 63 else _text(value)
    return float(value) if isinstance(value, numbers.Real) else _text(value)


def describe_exception(error: BaseException) -> tuple[str, dict[str, str]]:
    """Gives a status message, and the fields of OpenTelemetry's `exception` event."""
    name, module = type(error).__qualname__, type(error).__module__
    message = _text(error)
    stack = "".join(traceback.format_exception(error)).encode(errors="replace")
    return f"{name}: {message}" if message else name, {
        "exception.type": name if module == "builtins" else f"{module}.{name}",
        "exception.message": message,
        # The end names the line that raised.
        "exception.stacktrace": stack[-_MAX_TEXT_BYTES:].decode(errors="ignore"),
    }


def ids_of(span: Any) -> tuple[int, int, int, bool, bool]:
    """Reads a Span or a SpanContext of OpenTelemetry."""
    context = span.get_span_context() if hasattr(span, "get_span_context") else span
    if not hasattr(context, "trace_flags"):
        raise TypeError(
            "a parent must be a Task, a Member, a traceparent, an OpenTelemetry span "
            f"or None, not {type(span).__name__}"
        )
    trace, is_sampled = context.trace_id, bool(context.trace_flags & 1)
    remote = bool(context.is_remote)
    return trace >> 64, trace & _LOW_HALF, context.span_id, is_sampled, remote
