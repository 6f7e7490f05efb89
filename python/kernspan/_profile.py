"""Where the time of a block of code goes."""

from __future__ import annotations

import shutil
from typing import Any

from . import _core, _integrations

_NOTEBOOK_COLUMNS = 120


class Profile:
    """What `profile()` returns. Print it after its `with` block, or read `report`."""

    def __init__(self, external: bool | None, raw: bool) -> None:
        self._options = external, raw
        self._running: _core.Measurement | None = None
        self._report: _core.Report | None = None

    def __enter__(self) -> Profile:  # noqa: PYI034
        if self._running is not None:
            raise RuntimeError("this profile is being taken already")
        self._running, self._report = _core.Measurement(*self._options), None
        _integrations.update()
        return self

    def __exit__(self, *_: object) -> None:
        if self._running is not None:
            self._report, self._running = self._running.end(), None
            _integrations.update()

    @property
    def report(self) -> dict[str, Any]:
        """The data, as `kernspan report --json` prints it, less the slow requests."""
        import json  # It would double the time to import kernspan.

        if self._report is None:
            raise RuntimeError("a profile has its report only after its `with` block")
        report: dict[str, Any] = json.loads(self._report.json())
        return report

    def _text(self, columns: int) -> str:
        if self._report is None:
            return "<a profile that has not ended>"
        return self._report.text(min(columns, 1000))

    def __repr__(self) -> str:
        return self._text(shutil.get_terminal_size((_NOTEBOOK_COLUMNS, 0)).columns)

    def _repr_html_(self) -> str:
        import html

        # Notebooks wrap lines, which would tear the tables apart, and typeset `$…$`.
        style = "white-space: pre; overflow-x: auto; line-height: 1.35"
        text = html.escape(self._text(_NOTEBOOK_COLUMNS))
        return f'<pre class="tex2jax_ignore" style="{style}">{text}</pre>'


def profile(*, external: bool | None = None, raw: bool = False) -> Profile:
    """Records all threads during a `with` block, and waits for the devices at its end.

    It needs no session and disturbs none. With `external`, which is the default under
    VTune, unitrace and Nsight, it only limits that tool to the block. `raw` shows the
    calls that poll a device.
    """
    return Profile(external, raw)
