"""Copies the spans of OpenTelemetry's SDK, so that a file has the whole request.

The SDK exports them itself, so the engine sends no copy to a receiver.
"""

from typing import Any

from .. import _core
from .patcher import Patcher, Wrapping

VERSIONS = {"opentelemetry.sdk": ("1.20", "1.46")}


def install(patcher: Patcher) -> None:
    patcher.after_import(
        "opentelemetry.sdk.trace", lambda it: patcher.wrap(it.Span, "end", _end)
    )


def _end(span: Any, /, *_: Any, **__: Any) -> Wrapping:
    if span.start_time is None or span.end_time is not None:
        return
    yield None
    if not span.context.trace_flags.sampled:
        return
    scope = getattr(span.instrumentation_scope, "name", None) or "opentelemetry"
    kind = span.kind.name.lower()
    copy = _core.own_domain(scope).span(str(span.name), parent=span.parent, kind=kind)
    try:
        copy.record(**span.attributes)
        for event in span.events:
            fields = {**(event.attributes or {}), "kernspan:time": event.timestamp}
            copy.event(str(event.name), **fields)
        for link in span.links:
            copy.link(link.context, **link.attributes or {})
        if not span.status.is_ok:
            copy.fail(span.status.description or "")
        times = max(int(span.start_time or 0), 0), max(int(span.end_time or 0), 0)
        _core.end_as_copy(copy, span.context, times)
    finally:
        _core.discard(copy)
