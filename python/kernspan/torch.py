"""A marker for each module of a PyTorch model."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from typing import Any

import torch

from ._core import Domain, Task

__all__ = ["Annotations", "annotate"]


class _Calls(threading.local):
    """The calls that are open, each with the exception that was being handled."""

    def __init__(self) -> None:
        self.open: dict[_Marker, tuple[Task, BaseException | None]] = {}


_calls = _Calls()


class _Marker:
    """The hooks of one module. They hold no reference to it, and can be pickled."""

    def __init__(self, domain: Domain, name: str) -> None:
        self.domain = domain
        self.name = name

    def before(self, module: Any, _arguments: object) -> None:
        # The compiler takes this for a constant, and so sees an empty hook.
        if not torch.compiler.is_compiling():
            # PyTorch calls no hook after a KeyboardInterrupt.
            if self in _calls.open:
                self.close(None)
            task = self.domain.task(self.name, module=type(module).__name__)
            _calls.open[self] = task.__enter__(), sys.exc_info()[1]

    def after(self, _module: Any, _arguments: object, _result: object) -> None:
        if not torch.compiler.is_compiling() and self in _calls.open:
            error = sys.exc_info()[1]
            self.close(None if error is _calls.open[self][1] else error)

    def close(self, error: BaseException | None) -> None:
        """Ends its call, and any that were left open inside it."""
        marker = None
        while marker is not self:
            marker, (task, _) = _calls.open.popitem()
            task.__exit__(None, error, None)


class Annotations:
    """The hooks that `annotate()` added. `remove()` or a `with` block removes them."""

    def __init__(self, handles: list[Any]) -> None:
        self._handles = handles

    def remove(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def __enter__(self) -> Annotations:  # noqa: PYI034
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def annotate(
    model: torch.nn.Module, *, domain: str = "torch::op", depth: int | None = None
) -> Annotations:
    """Adds a marker to each call of `model` and of its submodules.

    A marker is named by its module's path, as in "layers.0.attention", and the model's
    by its class. `depth` limits how many parts a path may have. Code that
    `torch.compile` has compiled has no markers inside, and they break no graph.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"annotate() takes a torch.nn.Module, not {type(model).__name__}"
        )
    markers, handles = Domain(domain), []
    for path, module in _modules(model, depth):
        marker = _Marker(markers, path or type(_source(model)).__name__)
        handles += [
            module.register_forward_pre_hook(marker.before, prepend=True),
            module.register_forward_hook(marker.after, always_call=True),
        ]
    return Annotations(handles)


def _source(module: Any) -> Any:
    """The module that `torch.compile` was given."""
    return module._modules.get("_orig_mod", module)


def _modules(model: Any, depth: int | None) -> Iterator[tuple[str, Any]]:
    closed: set[Any] = set()
    for path, module in model.named_modules():
        if module in closed:
            continue
        # A hook would take this layer off its fused kernel, and change its results.
        is_fused = (
            isinstance(module, torch.nn.TransformerEncoderLayer)
            and module.self_attn.batch_first
        )
        takes_no_hooks = is_fused or isinstance(module, torch.jit.ScriptModule)
        if takes_no_hooks or _source(module) is not module:
            closed.update(module.modules())
        hooks = module._forward_pre_hooks.values()
        is_marked = any(isinstance(getattr(it, "__self__", 0), _Marker) for it in hooks)
        is_too_deep = depth is not None and path and path.count(".") >= depth
        if not (takes_no_hooks or is_marked or is_too_deep):
            yield path, module
