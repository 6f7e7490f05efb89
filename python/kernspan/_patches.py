"""Replaces functions of other libraries, and puts them back."""

import inspect
from collections.abc import Callable
from typing import Any

from . import _core

Around = Callable[[Any, tuple[Any, ...], dict[str, Any] | None], object]
# The owner's id, the attribute's name, and the group.
_Key = tuple[int, str, str]


class _Hook(_core.Hook):
    """Passes for the original with `inspect`, `mock` and `pickle`."""

    def __init__(self, original: Any) -> None:
        self.__doc__ = original.__doc__
        self.__module__ = getattr(original, "__module__", "")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self.__wrapped__.__class__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __reduce__(self) -> tuple[object, ...]:
        import pkgutil

        return pkgutil.resolve_name, (f"{self.__module__}:{self.__qualname__}",)


_MethodHook = _core.method_class(_Hook(len))

# Each group's hooks, with the owner, and whether that had the original as its own
# attribute. They are used again, since `from … import` may have taken one.
_hooks: dict[_Key, tuple[Any, _Hook, bool]] = {}
# Those that have been undone, and are still in place.
_idle: set[_Key] = set()


def replace(owner: Any, name: str, around: Around, group: str = "") -> None:
    """Has `around` called in place of the attribute, with it, arguments and keywords."""
    key, present = (id(owner), name, group), getattr(owner, name)
    # A hook would be given the instance.
    declared = inspect.getattr_static(owner, name, None)
    if not callable(present) or isinstance(declared, (staticmethod, classmethod)):
        raise TypeError(f"{name} is no plain function or method")
    # pybind11's methods bind through a wrapper, which `getattr` takes off.
    if type(vars(owner).get(name)).__name__ == "instancemethod":
        present = vars(owner)[name]
    hook = _hooks[key][1] if key in _hooks else None
    if hook is None or (present is not hook and present != hook.__wrapped__):
        hook = (_MethodHook if hasattr(type(present), "__get__") else _Hook)(present)
    if present is not hook:
        _hooks[key] = owner, hook, name in vars(owner)
        setattr(owner, name, hook)
    _idle.discard(key)
    hook.set_around(around)


def undo(group: str = "") -> None:
    """A hook that somebody has patched over stays beneath theirs, and does nothing."""
    for key, (_, hook, _) in list(_hooks.items()):
        if key[2] == group:
            hook.set_around(None)
            _idle.add(key)
    # That somebody may have been another group, so one removal can uncover another hook.
    while found := next(filter(_is_on_top, list(_idle)), None):
        owner, hook, was_own = _hooks[found]
        _idle.discard(found)
        if was_own:
            setattr(owner, found[1], hook.__wrapped__)
        else:
            delattr(owner, found[1])


def _is_on_top(key: _Key) -> bool:
    owner, hook, _ = _hooks[key]
    return vars(owner).get(key[1]) is hook
