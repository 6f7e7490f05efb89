"""What a server integration patches through, so that its faults never reach the program."""

import inspect
import re
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any, TypeVar

from .. import _imports, _patches
from .._faults import raise_if_the_programs, warn

Arguments = tuple[Any, ...]
Keywords = dict[str, Any] | None
# A *wrapper* is a generator function that takes the arguments of the patched function,
# and yields once to have it called. It yields None, or positional arguments in place of
# all, and gets the result or the exception. If it returns first, the call goes ahead
# without it.
Wrapping = Generator[Arguments | None, Any, None]
Wrapper = Callable[..., Wrapping]

_Result = TypeVar("_Result")
# A wrapper that has returned.
_NOTHING: Wrapping = (None for _ in range(0))
_NOTHING.close()


class Patcher:
    """The patches of one integration. The first error in any switches them all off."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_on = True
        # For each library, the oldest version that is supported and the newest that ran.
        self.versions: Mapping[str, tuple[str, str]] = {}
        self._found: dict[str, str] = {}

    def after_import(self, name: str, action: Callable[[Any], None]) -> None:
        def run(module: Any) -> None:
            if self.is_on and self._is_supported(name):
                action(module)

        _imports.after_import(name, lambda it: self.attempt(run, it), self.name)

    def replace(self, owner: Any, name: str, around: _patches.Around) -> None:
        """For an `around` that guards itself."""
        if self.is_on:
            _patches.replace(owner, name, around, self.name)

    def wrap(
        self, owner: Any, name: str, wrapper: Wrapper, *, is_async: bool = False
    ) -> None:
        """With `is_async`, the wrapper gets the coroutine before that has run."""
        _check_kind(owner, name, is_async)

        # This runs several times in each batch step, so it makes no needless call.
        def around(original: Any, args: Arguments, kwargs: Keywords) -> Any:
            kwargs, wrapping = kwargs or {}, _NOTHING
            try:
                try:
                    wrapping = wrapper(*args, **kwargs)
                    if others := next(wrapping, None):
                        args, kwargs = others, {}
                except Exception as error:  # noqa: BLE001  The program comes first.
                    self.give_up(error)
                result = original(*args, **kwargs)
            except BaseException as error:
                self._throw(wrapping, error)
                raise
            try:
                wrapping.send(result)
            except StopIteration:
                pass
            except Exception as error:  # noqa: BLE001
                self.give_up(error)
            return result

        self.replace(owner, name, around)

    def wrap_async(self, owner: Any, name: str, wrapper: Wrapper) -> None:
        _check_kind(owner, name, True)

        async def around(original: Any, args: Arguments, kwargs: Keywords) -> Any:
            kwargs = kwargs or {}
            wrapping = self.attempt(partial(wrapper, *args, **kwargs)) or _NOTHING
            try:
                if others := self.attempt(next, wrapping, None):
                    args, kwargs = others, {}
                result = await original(*args, **kwargs)
            except BaseException as error:
                self._throw(wrapping, error)
                raise
            self.attempt(_send, wrapping, result)
            return result

        self.replace(owner, name, around)

    def attempt(self, work: Callable[..., _Result], *args: Any) -> _Result | None:
        try:
            return work(*args)
        except Exception as error:  # noqa: BLE001  The program comes first.
            self.give_up(error)
            return None

    def give_up(self, error: BaseException) -> None:
        raise_if_the_programs(error)
        if self.is_on:
            self.undo()
            found = (
                f"; this is {it} {version}, and kernspan supports "
                + " to ".join(dict.fromkeys(self.versions[it]))
                for it, version in self._found.items()
            )
            self._warn(f"is off after {error!r}{''.join(found)}")

    def undo(self) -> None:
        self.is_on = False
        _imports.stop_waiting(self.name)
        _patches.undo(self.name)

    def _throw(self, wrapping: Wrapping, error: BaseException) -> None:
        traceback = error.__traceback__
        try:
            wrapping.throw(error)
        except BaseException as raised:  # noqa: BLE001  The caller raises `error`.
            is_ours = error is not raised and error is not raised.__cause__
            if is_ours and not isinstance(raised, StopIteration):
                self.give_up(raised)
        error.__traceback__ = traceback

    def _is_supported(self, module: str) -> bool:
        library = next(
            (it for it in self.versions if f"{module}.".startswith(f"{it}.")), None
        )
        if library is None:
            return True
        is_new = library not in self._found
        if is_new:
            self._found[library] = _version_of(library)
        found, oldest = self._found[library], self.versions[library][0]
        is_too_old = bool(_numbers(found)) and _numbers(found) < _numbers(oldest)
        if is_new and is_too_old:
            self._warn(f"leaves {library} {found} alone: it needs {oldest} or later")
        return not is_too_old

    def _warn(self, text: str) -> None:
        warn(f"the {self.name} integration {text}")


def reusable(items: Any) -> Any:
    """To go through an iterator of the library's would leave it empty."""
    if iter(items) is items:
        raise TypeError(f"expected a collection, not a {type(items).__name__}")
    return items


def _check_kind(owner: Any, name: str, is_async: bool) -> None:
    function = getattr(owner, name)
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(f"{name} is a generator")
    if inspect.iscoroutinefunction(function) != is_async:
        raise TypeError(f"{name} is {'not ' * is_async}async")


def _send(wrapping: Wrapping, result: object) -> None:
    try:
        wrapping.send(result)
    except StopIteration:
        return


def _version_of(library: str) -> str:
    from importlib import metadata

    try:
        version = metadata.metadata(library.replace(".", "-")).json.get("version")
    except (metadata.PackageNotFoundError, OSError, ValueError):
        version = None
    return str(version or "of an unknown version")


def _numbers(version: str) -> list[int]:
    """The major and the minor, or nothing if it does not begin with a number."""
    found = re.match(r"v?([0-9]{1,9})(?:\.([0-9]{1,9}))?", version)
    return [int(it) for it in found.groups("0")] if found else []
