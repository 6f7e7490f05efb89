"""Nests the spans of OpenTelemetry's SDK inside markers, and copies them into our files.

The SDK exports them itself, so the engine sends no copy to a receiver.
"""

import contextlib
import sys
from typing import Any

from . import _core
from ._patches import replace
from ._support import INSIDE

Arguments = tuple[Any, ...]
Keywords = dict[str, Any] | None


def patch_sdk(sdk: Any) -> None:
    replace(sdk.Tracer, "start_span", _start_span)
    replace(sdk.Span, "end", _end)


def _start_span(start: Any, args: Arguments, kwargs: Keywords) -> Any:
    nested = None
    with contextlib.suppress(Exception):  # The program comes first.
        nested = _nest(*args, **kwargs or {})
    if nested is None:
        return start(*args, **kwargs or {})
    span = start(*nested[0], **nested[1])
    with contextlib.suppress(AttributeError):
        setattr(span, INSIDE, True)
    return span


def _nest(
    tracer: Any, /, name: str, context: Any = None, *args: Any, **kwargs: Any
) -> tuple[Arguments, dict[str, Any]] | None:
    """The arguments that start the span inside the current request of ours, if it belongs there."""
    trace = sys.modules["opentelemetry.trace"]
    current = sys.modules["opentelemetry.context"].get_current()
    # A server span begins a request, and may take the place of ours.
    kind = args[0] if args else kwargs.get("kind")
    if kind is trace.SpanKind.SERVER or (
        context is not None and context is not current
    ):
        return None
    if (parent := _core.lend_parent()) is None:
        return None
    traceparent, tracestate = parent
    _, trace_id, span_id, flags = (int(it, 16) for it in traceparent.split("-"))
    if span_id != trace.get_current_span(current).get_span_context().span_id:
        state = trace.TraceState.from_header([tracestate]) if tracestate else None
        ids = trace.SpanContext(
            trace_id, span_id, False, trace.TraceFlags(flags), state
        )
        context = trace.set_span_in_context(trace.NonRecordingSpan(ids), current)
    return (tracer, name, context, *args), kwargs


def is_inside(span: Any) -> bool:
    return getattr(span, INSIDE, False) is True


def is_open(span: Any) -> bool:
    return span.start_time is not None and span.end_time is None


def _end(end: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Without the copy, the markers inside the span would be cut off from their request."""
    needs_copy = args and is_inside(args[0]) and is_open(args[0])
    result = end(*args, **kwargs or {})
    if needs_copy:
        with contextlib.suppress(Exception):  # The program comes first.
            copy(args[0], _core.continued(args[0].parent))
    return result


def copy(span: Any, parent: Any) -> None:
    """Records a span that has ended, with its own ids and times."""
    if not span.context.trace_flags.sampled:
        return
    scope = getattr(span.instrumentation_scope, "name", None) or "opentelemetry"
    kind = span.kind.name.lower()
    ours = _core.own_domain(scope).span(str(span.name), parent=parent, kind=kind)
    try:
        ours.record(**span.attributes)
        for event in span.events:
            fields = {**(event.attributes or {}), "kernspan:time": event.timestamp}
            ours.event(str(event.name), **fields)
        for link in span.links:
            ours.link(link.context, **link.attributes or {})
        if not span.status.is_ok:
            ours.fail(span.status.description or "")
        times = max(int(span.start_time or 0), 0), max(int(span.end_time or 0), 0)
        _core.end_as_copy(ours, span.context, times)
    finally:
        _core.discard(ours)
