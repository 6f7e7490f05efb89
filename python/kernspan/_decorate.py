"""Tasks as decorators. Each wrapper is of the same kind as its function."""

import contextlib
import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from . import _dynamo
from ._core import Task, Template
from ._generators import GeneratorScope

Function = Callable[..., Any]


def decorate(template: Template, function: Any) -> Any:
    if isinstance(function, (staticmethod, classmethod)):
        return type(function)(decorate(template, function.__func__))
    if inspect.isclass(function) or not callable(function):
        raise TypeError(f"a task decorates a function, not {function!r}")
    if inspect.isasyncgenfunction(function):
        wrap = _async_generator
    elif inspect.isgeneratorfunction(function):
        wrap = _generator
    elif inspect.iscoroutinefunction(function):
        wrap = _coroutine
    else:
        wrap = _plain
    traced: Any = functools.wraps(function)(wrap(template, function))
    if not inspect.isfunction(function):
        _lend_methods(function, traced)
        # A bound method shows the attributes of its function, and lets none be set.
        with contextlib.suppress(AttributeError, TypeError):
            _rename_beneath(function)
    _dynamo.run_eagerly(traced.__code__)
    return traced


def _lend_methods(function: object, traced: Function) -> None:
    """`wraps` leaves out those of the object's class, such as `cache_clear`."""
    kind = type(function)
    for name in dir(kind):
        if not name.startswith("_") and callable(getattr(kind, name, None)):
            with contextlib.suppress(AttributeError):
                setattr(traced, name, getattr(function, name))


def _rename_beneath(function: Any) -> None:
    """A wrapper such as `lru_cache`'s is pickled by a name that is about to be ours."""
    if name := getattr(function, "__dict__", {}).get("__qualname__"):
        found = sys.modules.get(function.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is not function:
            function.__qualname__ = f"{name}.__wrapped__"


def _plain(template: Template, function: Function) -> Function:
    def traced(*args: Any, **kwargs: Any) -> Any:
        with template.task():
            return function(*args, **kwargs)

    return traced


def _coroutine(template: Template, function: Function) -> Function:
    async def traced(*args: Any, **kwargs: Any) -> Any:
        with template.task():
            return await function(*args, **kwargs)

    return traced


def _generator(template: Template, function: Function) -> Function:
    def traced(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if not isinstance(task := template.task(), Task):  # It is being compiled.
            return (yield from function(*args, **kwargs))
        scope = GeneratorScope(task)
        try:
            with scope.task:
                body = function(*args, **kwargs)
                # In a list, so that this frame keeps no tensor alive while it waits.
                item = [next(body)]
                while True:
                    scope.suspend()
                    try:
                        sent = [(yield item.pop())]
                        resume = body.send
                    except BaseException as error:  # noqa: BLE001  It is passed on.
                        sent, resume = [error], body.throw
                    scope.resume()
                    item.append(resume(sent.pop()))
        except StopIteration as stop:
            return stop.value
        finally:
            scope.end()

    return traced


def _async_generator(template: Template, function: Function) -> Function:
    async def traced(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        scope = GeneratorScope(template.task())
        try:
            with scope.task:
                body = function(*args, **kwargs)
                item = [await _first(body)]
                while True:
                    scope.suspend()
                    try:
                        sent = [(yield item.pop())]
                        resume = body.asend
                    except BaseException as error:  # noqa: BLE001  It is passed on.
                        sent, resume = [error], body.athrow
                    scope.resume()
                    item.append(await resume(sent.pop()))
        except StopAsyncIteration:
            return
        finally:
            scope.end()

    return traced


def _first(body: AsyncGenerator[Any, Any]) -> Any:
    """Hides the generator from the event loop, which would else close it and its
    wrapper at the same time."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return body.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
