"""Tasks that a generator has open at a `yield`.

A generator has no context of its own, and may be resumed in any. A decorated one
switches its tasks itself. For any other, we look at what its frame holds.
"""

import contextlib
import functools
import gc
import sys
import types
from typing import Any

from ._core import Task, innermost, switch

_GENERATORS = (types.GeneratorType, types.AsyncGeneratorType)
_METHODS = (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)
_MANAGER = contextlib._GeneratorContextManagerBase
# `inspect` has these flags of code too, but is slow to import.
_IS_GENERATOR = 0x20 | 0x200
_EXITS = ("__exit__", "__aexit__")
# These bound the time that a search takes.
_MAX_OBJECTS, _MAX_ITEMS = 64, 8


class Turns:
    """Has a generator's tasks current while it runs, and else its consumer's."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.consumer = innermost()
        self.inner: Task | None = None

    def give(self) -> None:
        self.inner = switch(self.consumer)

    def take(self) -> None:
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
    tasks: list[Task] = []
    seen: set[int] = set()
    queue = _parts(work)
    while queue and len(seen) < _MAX_OBJECTS:
        item = queue.pop()
        kind: Any = type(item)
        if not _may_lead_on(kind) or id(item) in seen:
            continue
        seen.add(id(item))
        if kind in _METHODS:
            queue.append(item.__self__)
        elif kind is tuple:
            queue += item[:_MAX_ITEMS]
        elif kind not in _GENERATORS:
            queue += _referents(item)
        elif Turns not in map(type, held := _referents(item)):
            tasks += [it for it in held if type(it) is Task]
            queue += held
    return tasks


def _parts(work: Any, depth: int = 0) -> list[Any]:
    """What a call is made of: a `partial`'s arguments, what a `lambda` names, ..."""
    kind = type(work)
    if kind is types.FunctionType:
        named = map(work.__globals__.get, work.__code__.co_names)
        cells = gc.get_referents(*work.__closure__ or ())
        return [*named, *cells, work.__defaults__]
    if kind is functools.partial:
        work = (work.func, *work.args, *work.keywords.values())
    if type(work) is tuple and depth < _MAX_ITEMS:
        return [it for item in work[:_MAX_ITEMS] for it in _parts(item, depth + 1)]
    return [work]


@functools.lru_cache(1024)
def _may_lead_on(kind: type) -> bool:
    if kind in (*_METHODS, tuple, types.CoroutineType, types.CellType):
        return True
    is_iterator = hasattr(kind, "__next__") or hasattr(kind, "__anext__")
    return is_iterator or _MANAGER in kind.__mro__


def _referents(item: object) -> list[Any]:
    found = gc.get_referents(item)
    if type(item) in (*_GENERATORS, types.CoroutineType):
        # Up to Python 3.10, the variables lie in a frame object.
        if sys.version_info < (3, 11):
            found = gc.get_referents(
                *(it for it in found if type(it) is types.FrameType)
            )
    elif type(item).__dictoffset__:
        found += object.__getattribute__(item, "__dict__").values()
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
