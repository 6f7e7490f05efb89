"""A span for each outermost call of a PyTorch module, named after the module's class."""

from functools import partial

from .. import _core
from .patcher import Patcher

VERSIONS = {"torch": ("2.0", "2.16")}

_MODULES = _core.own_domain("torch::modules")


def install(patcher: Patcher) -> None:
    # Not `_call_impl` or a global hook, both of which `torch.compile` traces.
    around = partial(_core.call_module, _MODULES)
    patcher.after_import(
        "torch.nn.modules.module",
        lambda it: patcher.replace(it.Module, "__call__", around),
    )
