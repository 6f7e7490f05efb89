"""A span for each outermost call of a PyTorch module, named after the module's class."""

from functools import partial
from typing import Any

from .. import _core
from .patcher import Patcher

VERSIONS = {"torch": ("2.0", "2.16")}

_MODULES = _core.own_domain("torch::modules")


def install(patcher: Patcher) -> None:
    # Not `_call_impl` or a global hook, both of which `torch.compile` traces.
    def patch(module: Any) -> None:
        patcher.replace(module.Module, "__call__", partial(_core.call_module, _MODULES))
        vars(module.Module)["__call__"].bypass_when_nested()

    patcher.after_import("torch.nn.modules.module", patch)
