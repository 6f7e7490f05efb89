"""Chooses the integrations, and installs and removes them as recording starts and stops.

An *integration* is the set of patches for one library. The context integrations, in
`_hooks.py`, only carry parents. Each module here is a *server integration*: it makes
spans, and is imported only once the program has imported its library.
"""

import _thread
import functools
import importlib
import os
import sys
from typing import NamedTuple

from .. import _core, _hooks, _imports, _patches, _service, _stalls
from .._faults import warn
from . import ranges
from .patcher import Patcher

VARIABLE = "KERNSPAN_INTEGRATIONS"
_LAUNCHER_VARIABLE = "KERNSPAN_LIBRARY"


class _Server(NamedTuple):
    waits_for: tuple[str, ...]
    # Those that come with it when it is named, and those that it makes needless.
    brings: tuple[str, ...] = ()
    replaces: tuple[str, ...] = ()


SERVERS = {
    "asgi": _Server(("django", "starlette", "uvicorn")),
    "onnxruntime": _Server(("onnxruntime",)),
    "opentelemetry-sdk": _Server(("opentelemetry.sdk.trace",)),
    "openvino": _Server(("openvino",)),
    "openvino-genai": _Server(("openvino_genai",)),
    "sglang": _Server(("sglang",), brings=("asgi",), replaces=("torch",)),
    "torch": _Server(("torch",)),
    "transformers": _Server(("transformers",), brings=("asgi",)),
    "vllm": _Server(("vllm",), brings=("asgi",), replaces=("torch",)),
    "wsgi": _Server(("django", "flask", "gunicorn", "wsgiref")),
}
NAMES = (*_hooks.INTEGRATIONS, *SERVERS)

_lock = _thread.RLock()
# The context integrations that are installed, or None while nothing is recorded.
_context: set[str] | None = None
_patchers: dict[str, Patcher] = {}
_has_ranges = False


def update() -> None:
    """Patches libraries while markers go anywhere, and else leaves them as they were."""
    global _context
    with _lock:
        is_on = _core.is_on()
        is_launched = _LAUNCHER_VARIABLE in os.environ
        is_automatic = is_launched and not (_has_ranges or _core.has_domains())
        text = os.environ.get(VARIABLE, "")
        names = _choose(_valid(text), is_automatic) if is_on else set()

        context = names - SERVERS.keys() if is_on else None
        if context != _context:
            _imports.stop_waiting()
            _patches.undo()
            _stalls.undo()
            _core.publish_always(False)
            _context = context
            if context is not None:
                _watch_forks()
                _hooks.install(context)
        elif is_on:
            _core.follow()

        if is_on and names != _choose(_valid(text), False):
            names.add(ranges.NAME)
        for name in _patchers.keys() - names:
            _patchers.pop(name).undo()
        for name in sorted(names - _hooks.INTEGRATIONS.keys() - _patchers.keys()):
            _install(name)
        if is_on:
            _service.refresh()


def check(text: str) -> None:
    known = {*NAMES, "all", "none"}
    if unknown := [it for it in _words(text) if it.removeprefix("-") not in known]:
        raise RuntimeError(
            f'"{unknown[0]}" is no integration; name any of {", ".join(NAMES)}, '
            "each with a - before it to leave it out, or all, or none"
        )


def _words(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


@functools.cache
def _valid(text: str) -> str:
    try:
        check(text)
    except RuntimeError as error:
        warn(f"{VARIABLE}: {error}; using the default")
        return ""
    return text


def _choose(text: str, is_automatic: bool) -> set[str]:
    words = _words(text)
    named = {it for it in words if not it.startswith("-")}
    if "all" in named or (is_automatic and not named):
        named = set(NAMES)
    servers = [SERVERS[it] for it in named if it in SERVERS]
    if servers or not named:
        named.update(_hooks.INTEGRATIONS, *(it.brings for it in servers))
    if not _core.wants_stalls():
        named.discard("stalls")
    return {it for it in NAMES if it in named and f"-{it}" not in words}


def _install(name: str) -> None:
    patcher = _patchers[name] = Patcher(name)
    if name == ranges.NAME:
        ranges.watch(patcher, _notice_ranges)
        return

    @functools.cache
    def load() -> None:
        for other in SERVERS[name].replaces:
            _patchers.setdefault(other, Patcher(other)).undo()
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        patcher.versions = module.VERSIONS
        module.install(patcher)

    for library in SERVERS[name].waits_for:
        patcher.after_import(library, lambda _: load())


def _notice_ranges() -> None:
    global _has_ranges
    # Their ranges are their own, and none is around a request.
    if not sys.modules.keys() & {"sglang", "vllm"}:
        _has_ranges = True
        update()


@functools.cache
def _watch_forks() -> None:
    def in_child() -> None:
        global _lock
        _lock = _thread.RLock()
        _core.rejoin()

    if sys.platform != "win32":
        os.register_at_fork(after_in_child=in_child)
