"""Tasks that a generator has open at a `yield`.

A generator has no context of its own, and may be resumed in any. A decorated one
switches its tasks itself. For any other, we look at what its frame holds.
"""

import contextlib
import functools
import gc
import itertools
import sys
import types
from typing import Any

from ._core import Task, innermost, switch
from ._faults import raise_if_the_programs

_GENERATORS = (types.GeneratorType, types.AsyncGeneratorType)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_MANAGER = contextlib._GeneratorContextManagerBase
# `inspect` has these flags of code too, but is slow to import.
_IS_GENERATOR = 0x20 | 0x200
_EXITS = ("__exit__", "__aexit__")
# Later, a generator holds its variables itself.
_HAS_FRAME_OBJECTS = sys.version_info < (3, 11)
# These bound the time that a search takes.
_MAX_OBJECTS, _MAX_ITEMS = 64, 8


class GeneratorScope:
    """Switches between a generator's tasks and its consumer's at each `yield`."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.consumer = innermost()
        self.inner: Task | None = None

    def suspend(self) -> None:
        self.inner = switch(self.consumer)

    def resume(self) -> None:
        # While its domain is off, it has no task to go back to.
        inner = innermost() if self.inner is self.consumer else self.inner
        self.consumer = switch(inner, self.task)

    def end(self) -> None:
        switch(self.consumer)


def held_by(work: object) -> list[Task]:
    """The tasks of the generators that `work` is given to resume.

    `work` is a coroutine, a generator, or a callable with a tuple of its arguments. We
    follow only iterators from there: a server's object holds other requests' too.
    """
    # It is the program's objects that we look at, and its work must go on.
    try:
        is_coroutine = type(work) is types.CoroutineType
        queue = _leads(_referents(work) if is_coroutine else _parts(work))
        return _search(queue) if queue else []
    except Exception as error:  # noqa: BLE001
        raise_if_the_programs(error)
        return []


def _search(queue: list[Any]) -> list[Task]:
    tasks: list[Task] = []
    seen: set[int] = set()
    while queue and len(seen) < _MAX_OBJECTS:
        item = queue.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        found = _referents(item)
        if type(item) in _GENERATORS:
            if GeneratorScope in map(type, found):
                continue
            tasks += [it for it in found if type(it) is Task]
        queue += _leads(found)
    return tasks


def _parts(work: Any) -> list[Any]:
    """What a call is made of: a `partial`'s arguments, what a `lambda` names, ..."""
    found: list[Any] = []
    parts = [work]
    for part in itertools.islice(parts, _MAX_OBJECTS):
        kind = type(part)
        if kind is tuple:
            parts += part[:_MAX_ITEMS]
        elif kind is types.FunctionType:
            found += map(part.__globals__.get, part.__code__.co_names)
            found += (part.__closure__, part.__defaults__)
        elif kind is functools.partial:
            parts += (part.func, part.args, *part.keywords.values())
        else:
            found.append(part)
    return found


def _leads(items: list[Any]) -> list[Any]:
    return list(itertools.compress(items, map(_may_lead_on, map(type, items))))


@functools.lru_cache(1024)
def _may_lead_on(kind: type) -> bool:
    if kind in (*_METHODS, tuple, types.CoroutineType, types.CellType):
        return True
    is_iterator = hasattr(kind, "__next__") or hasattr(kind, "__anext__")
    return is_iterator or _MANAGER in kind.__mro__


def _referents(item: Any) -> list[Any]:
    kind = type(item)
    if kind is tuple:
        return list(item[:_MAX_ITEMS])
    found = gc.get_referents(item)
    if kind.__dictoffset__:
        found += object.__getattribute__(item, "__dict__").values()
    elif _HAS_FRAME_OBJECTS:
        found += gc.get_referents(*(it for it in found if type(it) is types.FrameType))
    return found


def is_any_running() -> bool:
    """Whether our caller runs in a generator, other than one that makes a `with`."""
    frame: Any = sys._getframe(1)
    while frame is not None:
        if _is_generator(frame) and not _is_called_by(frame, "__enter__", "__aenter__"):
            return True
        frame = frame.f_back
    return False


def is_block_ending() -> bool:
    """Whether our caller ends a `with`, through any context managers, in no generator.

    A task that is ended by hand, or by a generator, may overlap with others.
    """
    frame: Any = sys._getframe(1)
    while frame.f_code.co_name in _EXITS or _is_called_by(frame, *_EXITS):
        frame = frame.f_back
    return not _is_generator(frame) and "__exit__" not in frame.f_code.co_names


def _is_generator(frame: types.FrameType) -> bool:
    return bool(frame.f_code.co_flags & _IS_GENERATOR)


def _is_called_by(frame: types.FrameType, *names: str) -> bool:
    return frame.f_back is not None and frame.f_back.f_code.co_name in names
