"""Tasks as decorators. Each wrapper is of the same kind as its function."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from ._core import Task, again, innermost, switch

Function = Callable[..., Any]


def decorate(template: Task, function: Any) -> Any:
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
    return functools.wraps(function)(wrap(template, function))


def _plain(template: Task, function: Function) -> Function:
    def traced(*args: Any, **kwargs: Any) -> Any:
        with again(template):
            return function(*args, **kwargs)

    return traced


def _coroutine(template: Task, function: Function) -> Function:
    async def traced(*args: Any, **kwargs: Any) -> Any:
        with again(template):
            return await function(*args, **kwargs)

    return traced


class _Turns:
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


def _generator(template: Task, function: Function) -> Function:
    def traced(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        turns = _Turns(again(template))
        try:
            with turns.task:
                body = function(*args, **kwargs)
                # In a list, so that this frame keeps no tensor alive while it waits.
                item = [next(body)]
                while True:
                    turns.give()
                    try:
                        sent = [(yield item.pop())]
                        resume = body.send
                    except BaseException as error:  # noqa: BLE001  It is passed on.
                        sent, resume = [error], body.throw
                    turns.take()
                    item.append(resume(sent.pop()))
        except StopIteration as stop:
            return stop.value
        finally:
            switch(turns.consumer)

    return traced


def _async_generator(template: Task, function: Function) -> Function:
    async def traced(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        turns = _Turns(again(template))
        try:
            with turns.task:
                body = function(*args, **kwargs)
                item = [await _first(body)]
                while True:
                    turns.give()
                    try:
                        sent = [(yield item.pop())]
                        resume = body.asend
                    except BaseException as error:  # noqa: BLE001  It is passed on.
                        sent, resume = [error], body.athrow
                    turns.take()
                    item.append(await resume(sent.pop()))
        except StopAsyncIteration:
            return
        finally:
            switch(turns.consumer)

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
