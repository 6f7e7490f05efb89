"""Nests the spans of OpenTelemetry's SDK inside markers, and copies them into our files.

The SDK exports them itself, so the engine sends no copy to a receiver.
"""

import contextlib
import sys
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from . import _core
from ._faults import IGNORED
from ._patches import replace
from ._support import INSIDE

Arguments = tuple[Any, ...]
Keywords = dict[str, Any] | None

# Set on a span that the server integration copies with its attributes.
HAS_FULL_COPY = "_kernspan_has_full_copy"


def patch_sdk(sdk: Any) -> None:
    replace(sdk.Tracer, "start_span", _start_span)
    replace(sdk.Span, "end", _end)


def _start_span(start: Any, args: Arguments, kwargs: Keywords) -> Any:
    nested = None
    with IGNORED:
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
    """The arguments that start the span inside a request of ours, if it belongs there."""
    trace = sys.modules["opentelemetry.trace"]
    outer = trace.get_current_span(context)
    if context is not None:
        is_inside = hasattr(outer, INSIDE)
        return ((tracer, name, context, *args), kwargs) if is_inside else None
    # These begin a request, and a server span may take the place of ours.
    kind = args[0] if args else kwargs.get("kind")
    if kind in (trace.SpanKind.SERVER, trace.SpanKind.CONSUMER) or _is_cleared():
        return None
    if (parent := _core.lend_parent()) is None:
        return None
    traceparent, tracestate = parent
    _, trace_id, span_id, flags = (int(it, 16) for it in traceparent.split("-"))
    if span_id != outer.get_span_context().span_id:
        if outer is trace.INVALID_SPAN and not _samples_as_root(tracer, trace_id, name):
            flags &= ~trace.TraceFlags.SAMPLED
        state = trace.TraceState.from_header([tracestate]) if tracestate else None
        ids = trace.SpanContext(
            trace_id, span_id, False, trace.TraceFlags(flags), state
        )
        context = trace.set_span_in_context(trace.NonRecordingSpan(ids))
    return (tracer, name, context, *args), kwargs


def _is_cleared() -> bool:
    """Whether the program has attached an empty context, which asks for a new trace."""
    runtime = sys.modules["opentelemetry.context"]._RUNTIME_CONTEXT
    variable = getattr(runtime, "_current_context", None)
    return isinstance(variable, ContextVar) and variable.get(None) == {}


def _samples_as_root(tracer: Any, trace_id: int, name: str) -> bool:
    """A parent-based sampler would else take every span that was a root before we came."""
    sampling = sys.modules["opentelemetry.sdk.trace.sampling"]
    if not isinstance(tracer.sampler, sampling.ParentBased):
        return True
    return bool(
        tracer.sampler.should_sample(None, trace_id, name).decision.is_sampled()
    )


def is_open(span: Any) -> bool:
    return span.start_time is not None and span.end_time is None


def _end(end: Any, args: Arguments, kwargs: Keywords) -> Any:
    """Without a copy, the markers inside the span would be cut off from their request."""
    needs_copy = False
    with IGNORED:
        needs_copy = bool(args) and hasattr(args[0], INSIDE) and is_open(args[0])
    result = end(*args, **kwargs or {})
    if needs_copy and not hasattr(args[0], HAS_FULL_COPY):
        with IGNORED:
            copy(args[0], lambda _: None)
    return result


def copy(span: Any, describe: Callable[[_core.Span], None]) -> None:
    """Records the name, ids and times of a span that has ended, and what `describe` adds."""
    if not span.context.trace_flags.sampled:
        return
    scope = getattr(span.instrumentation_scope, "name", None) or "opentelemetry"
    parent = _core.continued(span.parent) if hasattr(span, INSIDE) else span.parent
    kind = span.kind.name.lower()
    ours = _core.own_domain(scope).span(str(span.name), parent=parent, kind=kind)
    try:
        describe(ours)
        times = max(int(span.start_time or 0), 0), max(int(span.end_time or 0), 0)
        _core.end_as_copy(ours, span.context, times)
    finally:
        _core.discard(ours)
