"""A span for each run of an ONNX Runtime session."""

import os
from typing import Any

from .. import _core, names
from .patcher import Patcher, Wrapping

VERSIONS = {"onnxruntime": ("1.14", "1.32")}

_SESSIONS = _core.own_domain("onnxruntime::sessions")


def install(patcher: Patcher) -> None:
    def patch(module: Any) -> None:
        for name in ("run", "run_with_iobinding", "run_with_ort_values"):
            patcher.wrap(module.InferenceSession, name, _run)

    patcher.after_import("onnxruntime", patch)


def _run(session: Any, /, *_: Any, **__: Any) -> Wrapping:
    path = getattr(session, "_model_path", None)
    with _SESSIONS.task(
        names.INFERENCE, model=os.path.basename(path) if path else None
    ):
        yield None
