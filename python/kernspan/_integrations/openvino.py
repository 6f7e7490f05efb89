"""Hands the current span to OpenVINO's threads, as the parent of an inference."""

from contextlib import contextmanager
from functools import partial
from typing import Any

from .. import _core
from .patcher import Arguments, Keywords, Patcher, Wrapping

VERSIONS = {"openvino": ("2026.0", "2026.5")}


def install(patcher: Patcher) -> None:
    def patch(module: Any) -> None:
        patcher.wrap(module.InferRequest, "infer", _infer)
        patcher.wrap(module.InferRequest, "start_async", _infer)
        queue = module.AsyncInferQueue
        enqueue = partial(_enqueue, queue.get_idle_request_id)
        patcher.replace(queue, "start_async", enqueue)

    patcher.after_import("openvino", patch)


def _infer(*_: Any, **__: Any) -> Wrapping:
    handoff = _core.handoff()
    try:
        yield None
    except BaseException:
        handoff.fail("no inference began")
        raise
    finally:
        handoff.end()


_offering = contextmanager(_infer)


def _enqueue(wait: Any, start: Any, args: Arguments, kwargs: Keywords) -> Any:
    # The call waits for this first. An offer made meanwhile could go to an earlier inference.
    # An earlier callback's error comes from here too, and OpenVINO can raise it only once.
    wait(*args[:1])
    with _offering():
        return start(*args, **kwargs or {})
