"""Starting and stopping the recording."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from . import _core, _integrations, _service

_ENGINE_VARIABLE = "KERNSPAN_ENGINE"

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class Totals:
    """What became of a session's spans: recorded = exported + folded + dropped."""

    recorded: int
    exported: int
    folded: int
    dropped: int
    complete: bool
    """False if the engine did not answer in time. The counts are then unknown."""
    dropped_by_cause: Mapping[str, int]
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


class Session:
    """A recording, which `init()` returns. It ends with the process, if not before."""

    def __init__(self, session: _core.Session, integrations: str | None) -> None:
        self._session = session
        self._totals: Totals | None = None
        # Workers that are spawned join our engine, as they would the launcher's.
        self._former_engine = os.environ.get(_ENGINE_VARIABLE)
        if address := session.address():
            os.environ[_ENGINE_VARIABLE] = address
        self._former_integrations = os.environ.get(_integrations.VARIABLE)
        if integrations is not None:
            os.environ[_integrations.VARIABLE] = integrations
        _integrations.update()

    def shutdown(self) -> Totals:
        """Stops recording, flushes the remaining spans, and returns the totals."""
        if ended := self._session.shutdown():
            (recorded, exported, folded, dropped), complete, causes, text = ended
            self._totals = Totals(
                recorded, exported, folded, dropped, complete, dict(causes), text
            )
            if self._former_engine is not None:
                os.environ[_ENGINE_VARIABLE] = self._former_engine
            elif not self._session.address():
                os.environ.pop(_ENGINE_VARIABLE, None)
            # Under the launcher, recording goes on as it was chosen.
            if not _core.is_on():
                os.environ.pop(_integrations.VARIABLE, None)
                if self._former_integrations is not None:
                    os.environ[_integrations.VARIABLE] = self._former_integrations
            _integrations.update()
        if self._totals is None:
            raise RuntimeError("another thread is shutting the session down")
        return self._totals

    def __enter__(self) -> Session:  # noqa: PYI034
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()


def init(
    *,
    output: Path | Iterable[Path] = (),
    endpoint: str | None = None,
    service_name: str | None = None,
    resource: Mapping[str, object] | None = None,
    keep: Literal["all", "slow"] | None = None,
    settings: Mapping[str, object] | None = None,
    integrations: str | None = None,
) -> Session:
    """Starts recording. Call it before the program first uses a GPU.

    Each argument overrides its environment variable. `settings` overrides any other
    variable that configures export. `keep="slow"` turns tail sampling on.
    `integrations` selects the libraries to patch, as in "asyncio,anyio", "-uvloop" or
    "none". With "all", or a name such as "vllm", servers and models get their spans as
    under the launcher. Under `kernspan run`, and in a worker of a process that has a session, it
    joins the existing session.

    Raises RuntimeError if a setting is invalid, a file cannot be written, or a session
    is running already.
    """
    if integrations is not None:
        _integrations.check(integrations)
    outputs = [output] if isinstance(output, (str, os.PathLike)) else list(output)
    attributes = dict(resource or {})
    if service_name is not None:
        attributes["service.name"] = service_name
    variables = {**(settings or {}), **({"KERNSPAN_KEEP": keep} if keep else {})}
    session = Session(
        _core.Session(outputs, endpoint, _pairs(attributes), _pairs(variables)),
        integrations,
    )
    _service.begin(attributes, variables)
    return session


def _pairs(mapping: Mapping[str, object]) -> list[tuple[str, str]]:
    return [(key, str(value)) for key, value in mapping.items()]
