"""Copies the spans of OpenTelemetry's SDK, so that a file has the whole request."""

from typing import Any

from .._opentelemetry import copy, is_inside, is_open
from .patcher import Patcher, Wrapping

VERSIONS = {"opentelemetry.sdk": ("1.20", "1.46")}


def install(patcher: Patcher) -> None:
    patcher.after_import(
        "opentelemetry.sdk.trace", lambda it: patcher.wrap(it.Span, "end", _end)
    )


def _end(span: Any, /, *_: Any, **__: Any) -> Wrapping:
    # Those inside a marker are copied in any case.
    if is_open(span) and not is_inside(span):
        yield None
        copy(span, span.parent)
