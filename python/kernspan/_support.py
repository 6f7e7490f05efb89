"""Slow paths of the compiled module that are simpler in Python."""

import array
import enum
import itertools
import numbers
import traceback
from collections import deque
from collections.abc import Mapping
from typing import Any

from . import _service
from ._faults import raise_if_the_programs

# Longer text is cut by the probe, which keeps the start.
_MAX_TEXT_BYTES = 4096
# So many are too long even at a byte each. The probe cuts the list, and counts that.
_MAX_ITEMS = _MAX_TEXT_BYTES + 1
# True on a span of OpenTelemetry's SDK that was started inside a request of ours.
INSIDE = "_kernspan_is_inside"
_LOW_HALF = (1 << 64) - 1
# Going through any other iterable might use it up, or load a data set.
_COLLECTIONS: tuple[type[Any], ...] = (
    *(list, tuple, range, deque, array.array, set, frozenset),
    *(type({}.keys()), type({}.values())),
)


def call(task: Any, /, *arguments: object) -> object:
    """`Task.__enter__` and `Task.__exit__`, as they are taken from the class."""
    return task(*arguments)


def _text(value: object) -> str:
    try:
        return str.__str__(str(value))
    except Exception as error:  # noqa: BLE001  A marker must not fail the program.
        raise_if_the_programs(error)
        return f"<unprintable {type(value).__name__}>"


def plain(value: Any) -> object:
    """Turns any value into an exact bool, str, float or int of 64 bits, or a list of
    those and None."""
    try:
        if isinstance(value, _COLLECTIONS) and not isinstance(value, enum.Enum):
            items = itertools.islice(value, _MAX_ITEMS)
        elif _dimensions(value) == 1:
            items = (value[:_MAX_ITEMS] if len(value) > _MAX_ITEMS else value).tolist()
        else:
            return _scalar(value)
        return [item if _is_plain(item) else _scalar(item) for item in items]
    except Exception as error:  # noqa: BLE001  A marker must not fail the program.
        raise_if_the_programs(error)
        return _text(value)


def _is_plain(item: Any) -> bool:
    if type(item) is int:
        return -(1 << 63) <= item < 1 << 63
    return item is None or type(item) in (float, str, bool)


def _dimensions(value: Any) -> object:
    """Of an array or a scalar of numpy, PyTorch or the like."""
    return getattr(value, "ndim", None) if hasattr(type(value), "tolist") else None


def _scalar(value: Any) -> object:
    if isinstance(value, enum.Enum):
        value = value.value if isinstance(value, (str, int)) else value.name
    if _dimensions(value) == 0:
        value = value.tolist()
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return int(value) if -(1 << 63) <= int(value) < 1 << 63 else _text(value)
    return float(value) if isinstance(value, numbers.Real) else _text(value)


def describe_exception(error: BaseException) -> tuple[str, dict[str, str]]:
    """Returns a status message, and the fields of OpenTelemetry's `exception` event."""
    name, module = type(error).__qualname__, type(error).__module__
    message = _text(error)
    stack = "".join(traceback.format_exception(error)).encode(errors="replace")
    if len(stack) > _MAX_TEXT_BYTES:
        # The end names the line that raised. What follows it here is for the probe to
        # cut off, so that the cut is counted.
        stack = stack[-_MAX_TEXT_BYTES:].decode(errors="ignore").encode()
        stack = stack.rjust(_MAX_TEXT_BYTES) + b"\n"
    return f"{name}: {message}" if message else name, {
        "exception.type": name if module == "builtins" else f"{module}.{name}",
        "exception.message": message,
        "exception.stacktrace": stack.decode(),
    }


def ids_of(span: Any) -> tuple[int, int, int, int, bool, bool, str | None]:
    """Reads a Span or a SpanContext of OpenTelemetry."""
    context = span.get_span_context() if hasattr(span, "get_span_context") else span
    if not hasattr(context, "trace_flags"):
        raise TypeError(
            "a parent must be a Task, a Span, a Member, a traceparent, headers, an "
            f"OpenTelemetry span or None, not {type(span).__name__}"
        )
    _service.notice(span)
    trace, flags = context.trace_id, context.trace_flags & 0xFF
    state = getattr(context, "trace_state", None)
    header = state.to_header() if state and hasattr(state, "to_header") else None
    place = bool(context.is_remote), getattr(span, INSIDE, False) is True
    return trace >> 64, trace & _LOW_HALF, context.span_id, flags, *place, header


def headers_of(headers: object) -> tuple[str | None, str] | None:
    """Finds the traceparent and the tracestate, which may come in several lines."""
    # OpenTelemetry's `Context` is a dict too, and must not pass for empty headers.
    is_theirs = type(headers).__module__.startswith("opentelemetry.")
    if is_theirs or not isinstance(headers, Mapping):
        return None
    found: dict[str, list[str]] = {"traceparent": [], "tracestate": []}
    for name, value in headers.items():
        if (values := found.get(_header_text(name).lower())) is not None:
            lines = value if isinstance(value, (list, tuple)) else [value]
            values.extend(_header_text(line) for line in lines if line is not None)
    return next(iter(found["traceparent"]), None), ",".join(found["tracestate"])


def _header_text(text: object) -> str:
    return text.decode("latin-1") if isinstance(text, bytes) else _text(text)
