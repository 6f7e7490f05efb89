"""Lets SGLang start without its compiled kernels, which PyPI has only for GPUs.

On a CPU it imports them, and then computes with PyTorch. Calling one is an error.
"""

import sys
from importlib.machinery import ModuleSpec

__path__ = []


def __getattr__(name):
    if name.startswith("__") or name == "scalar_types":
        raise AttributeError(name)

    def missing(*_, **__):
        raise NotImplementedError(f"sgl_kernel.{name}")

    return missing


class Submodules:
    def find_spec(self, name, *_):
        if name.startswith("sgl_kernel.") and "scalar_type" not in name:
            return ModuleSpec(name, self, is_package=True)
        return None

    def create_module(self, _):
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


sys.meta_path.append(Submodules())
