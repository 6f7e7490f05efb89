"""Imports kernspan into a traced process that does not import it itself.

`kernspan.pth` calls `watch()` as Python starts, and vLLM calls `load()` as a plugin.
This module is apart from the package, so that a process that is not traced, or has
nothing to trace, never loads that.
"""

import os
import sys

# The modules that an integration waits for. A test compares them with the table.
TRIGGERS = frozenset(
    {
        *("django", "flask", "gunicorn", "starlette", "uvicorn", "wsgiref"),
        *("onnxruntime", "openvino", "openvino_genai", "torch"),
        *("sglang", "transformers", "vllm"),
        "opentelemetry.sdk.trace",
    }
)


def _is_wanted() -> bool:
    """Under the launcher, or in a worker of a program whose `init()` named some."""
    chosen = os.environ.get("KERNSPAN_INTEGRATIONS", "").strip().lower()
    is_asked = bool(chosen) or "KERNSPAN_LIBRARY" in os.environ
    return "KERNSPAN_ENGINE" in os.environ and is_asked and chosen != "none"


def load() -> None:
    if not _is_wanted():
        return
    try:
        import kernspan  # noqa: F401
    except Exception as error:  # noqa: BLE001  The program comes first.
        if sys.stderr:  # Or `print` would write to stdout.
            print(f"kernspan: the integrations are off: {error!r}", file=sys.stderr)


class _Watcher:
    def find_spec(self, name: str, *_: object) -> object:
        if name not in TRIGGERS:
            return None
        # A new list, or an import on another thread could skip a finder.
        sys.meta_path = [it for it in sys.meta_path if not isinstance(it, _Watcher)]
        load()
        # The import that is under way would not ask the package's own finder.
        from importlib.util import find_spec

        return None if name in sys.modules else find_spec(name)


def watch() -> None:
    if _is_wanted():
        sys.meta_path.insert(0, _Watcher())  # type: ignore[arg-type]
