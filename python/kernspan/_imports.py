"""Runs code once the program has imported a module, without importing it for it."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from ._faults import raise_if_the_programs, warn

Action = Callable[[Any], None]

# The actions that wait for each module, each with its group.
_waiting: dict[str, list[tuple[str, Action]]] = {}


def after_import(name: str, action: Action, group: str = "") -> None:
    if sys.modules.get(name) is not None:
        _run(action, sys.modules[name])
        return
    _waiting.setdefault(name, []).append((group, action))
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def stop_waiting(group: str = "") -> None:
    for name, actions in list(_waiting.items()):
        actions[:] = [it for it in actions if it[0] != group]
        if not actions:
            _waiting.pop(name, None)
    if not _waiting and _FINDER in sys.meta_path:
        # A new list, or an import on another thread could skip a finder.
        sys.meta_path = [it for it in sys.meta_path if it is not _FINDER]


def _run(action: Action, module: ModuleType) -> None:
    try:
        action(module)
    except Exception as error:  # noqa: BLE001  The program comes first.
        raise_if_the_programs(error)
        warn(f"parents are not followed through {module.__name__}: {error!r}")


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for _, action in _waiting.pop(module.__name__, ()):
            _run(action, module)


class _Finder:
    def __init__(self) -> None:
        # Other finders of this kind ask us in turn.
        self._asking: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _waiting or name in self._asking:
            return None
        self._asking.add(name)
        try:
            finders = [it for it in sys.meta_path if hasattr(it, "find_spec")]
            found = (finder.find_spec(name, path, target) for finder in finders)
            spec: Any = next(filter(None, found), None)
        finally:
            self._asking.discard(name)
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)
        return spec if isinstance(spec, ModuleSpec) else None


_FINDER = _Finder()
