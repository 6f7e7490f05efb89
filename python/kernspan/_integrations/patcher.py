"""What a server integration patches through, so that its faults never reach the program."""

import re
import sys
from collections.abc import Callable, Generator, Mapping
from functools import partial
from typing import Any, TypeVar

from .. import _imports, _patches

Arguments = tuple[Any, ...]
Keywords = dict[str, Any] | None
# A *wrapper* is a generator function that takes the arguments of the patched function,
# and yields once to have it called. It yields None, or positional arguments in place of
# all, and gets the result or the exception. If it returns first, the call goes ahead
# without it.
Wrapping = Generator[Arguments | None, Any, None]
Wrapper = Callable[..., Wrapping]

_Result = TypeVar("_Result")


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

    def wrap(self, owner: Any, name: str, wrapper: Wrapper) -> None:
        # This runs several times in each batch step, so it makes no needless call.
        def around(original: Any, args: Arguments, kwargs: Keywords) -> Any:
            kwargs = kwargs or {}
            try:
                wrapping = wrapper(*args, **kwargs)
                if others := next(wrapping, None):
                    args, kwargs = others, {}
            except Exception as error:  # noqa: BLE001  The program comes first.
                self.give_up(error)
                wrapping = _nothing()
            try:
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
        async def around(original: Any, args: Arguments, kwargs: Keywords) -> Any:
            kwargs = kwargs or {}
            wrapping = self.attempt(partial(wrapper, *args, **kwargs)) or _nothing()
            if others := self.attempt(next, wrapping, None):
                args, kwargs = others, {}
            try:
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
            is_ours = error not in (raised, raised.__cause__)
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
        # The program may have closed it, or put anything in its place.
        try:
            print(f"kernspan: the {self.name} integration {text}", file=sys.stderr)
        except (OSError, ValueError):
            return


def _nothing() -> Wrapping:
    """A wrapper that has returned."""
    wrapping: Wrapping = (None for _ in range(0))
    wrapping.close()
    return wrapping


def _send(wrapping: Wrapping, result: object) -> None:
    try:
        wrapping.send(result)
    except StopIteration:
        return


def _version_of(library: str) -> str:
    from importlib import metadata

    try:
        return metadata.version(library.replace(".", "-"))
    except metadata.PackageNotFoundError:
        return "of an unknown version"


def _numbers(version: str) -> list[int]:
    return [int(it) for it in re.findall(r"\d+", version)[:2]]
