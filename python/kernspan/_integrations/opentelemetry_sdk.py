"""Copies the spans of OpenTelemetry's SDK, so that a file has the whole request."""

from functools import partial
from typing import Any

from .._core import Span
from .._opentelemetry import HAS_FULL_COPY, copy, is_open
from .patcher import Patcher, Wrapping

VERSIONS = {"opentelemetry.sdk": ("1.20", "1.46")}


def install(patcher: Patcher) -> None:
    patcher.after_import(
        "opentelemetry.sdk.trace", lambda it: patcher.wrap(it.Span, "end", _end)
    )


def _end(span: Any, /, *_: Any, **__: Any) -> Wrapping:
    if is_open(span):
        setattr(span, HAS_FULL_COPY, True)
        yield None
        copy(span, partial(_describe, span))


def _describe(span: Any, ours: Span) -> None:
    ours.record(**span.attributes)
    for event in span.events:
        fields = {**(event.attributes or {}), "kernspan:time": event.timestamp}
        ours.event(str(event.name), **fields)
    for link in span.links:
        ours.link(link.context, **link.attributes or {})
    if not span.status.is_ok:
        ours.fail(span.status.description or "")
