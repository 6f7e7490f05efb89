"""Notices that the program makes NVTX or ITT ranges, which are markers of its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from .patcher import Patcher, Wrapping

NAME = "ranges"

# In each module, the owner and the name of what begins a range, or switches them on.
_BEGINNINGS = {
    "nvtx": ["annotate.__init__", "push_range", "start_range"],
    "torch.autograd.profiler": ["emit_itt.__enter__", "emit_nvtx.__enter__"],
    "torch.cuda.nvtx": ["range_push", "range_start"],
    "torch.profiler.itt": ["range_push"],
}


def watch(patcher: Patcher, notice: Callable[[], None]) -> None:
    def beginning(*_: object, **__: object) -> Wrapping:
        notice()
        yield None

    def patch(paths: list[str], module: Any) -> None:
        for path in paths:
            kind, _, name = path.rpartition(".")
            owner = getattr(module, kind, None) if kind else module
            if hasattr(owner, name):
                patcher.wrap(owner, name, beginning)

    for name, paths in _BEGINNINGS.items():
        patcher.after_import(name, partial(patch, paths))
    patcher.after_import("ittapi", lambda _: notice())
