"""Copies the service's identity from the program's OpenTelemetry SDK to our spans.

The identity is the `service.*` and `deployment.*` resource attributes of the global
provider. If there is none, it is that of the first provider whose span we see.
"""

import os
import sys
from collections.abc import Mapping
from urllib.parse import unquote

from . import _core
from ._faults import IGNORED

_PREFIXES = ("service.", "deployment.")
_LANGUAGE = "telemetry.sdk.language"
_MAX_SEEN = 64

_has_identity = False
_watches_forks = False
# Resources that were looked at, by id. Holding them keeps their ids from being reused.
_seen: dict[int, object] = {}
# What the engine has been told.
_reported: dict[str, str] = {}


def begin(resource: Mapping[str, object], settings: Mapping[str, object]) -> None:
    """Takes the arguments of `init()`, which win over any SDK's, also in workers."""
    global _has_identity, _reported
    entries = str(settings.get("OTEL_RESOURCE_ATTRIBUTES", "")).split(",")
    pairs = (entry.split("=", 1) for entry in entries if "=" in entry)
    given = {unquote(key.strip()): unquote(value.strip()) for key, value in pairs}
    if name := str(settings.get("OTEL_SERVICE_NAME", "")).strip():
        given["service.name"] = name
    given.update((key, str(value)) for key, value in resource.items())
    # Only identity is at stake, and the session has the rest already.
    identity = [it for it in given.items() if it[0].startswith(_PREFIXES)]
    _core.set_resource(identity, from_sdk=False)
    _has_identity, _reported = False, {}
    _seen.clear()
    refresh()


def refresh() -> None:
    """Takes the identity of the global provider, if there is one by now."""
    # `get_tracer_provider()` could load one, and that is for the program to do.
    provider = getattr(sys.modules.get("opentelemetry.trace"), "_TRACER_PROVIDER", None)
    resource = getattr(provider, "resource", None)
    if resource is not None or not _reported:
        _take(resource)


def notice(span: object) -> None:
    """Takes the identity of a span's provider, unless there is one already."""
    if not _has_identity:
        resource = getattr(span, "resource", None)
        if resource is not None and id(resource) not in _seen and _core.is_on():
            _take(resource)


def _take(resource: object) -> None:
    global _has_identity, _reported, _watches_forks
    if len(_seen) >= _MAX_SEEN:
        _seen.clear()
    _seen[id(resource)] = resource
    identity = {_LANGUAGE: "python"}
    with IGNORED:
        for key, value in getattr(resource, "attributes", {}).items():
            text = str(value).encode(errors="replace").decode()
            if key.startswith(_PREFIXES) and not text.startswith("unknown_service"):
                identity[key] = text
    # The SDK makes an instance id up, so that alone says nothing of the service.
    _has_identity = bool(identity.keys() - {_LANGUAGE, "service.instance.id"})
    if identity != _reported:
        _reported = identity
        _core.set_resource(list(identity.items()), from_sdk=True)
    if resource is not None and not _watches_forks and sys.platform != "win32":
        _watches_forks = True
        # This runs after the provider's own handler, which was registered before.
        os.register_at_fork(after_in_child=_after_fork)


def _after_fork() -> None:
    """The SDK gives a forked process a `service.instance.id` of its own."""
    global _has_identity
    _has_identity = False
    _seen.clear()
    refresh()
