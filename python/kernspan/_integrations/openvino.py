"""Hands the current span to OpenVINO's threads, as the parent of an inference."""

from typing import Any

from .. import _core
from .._faults import raise_if_the_programs
from .patcher import Patcher, Wrapping

VERSIONS = {"openvino": ("2026.0", "2026.5")}


def install(patcher: Patcher) -> None:
    def patch(module: Any) -> None:
        patcher.wrap(module.InferRequest, "infer", _infer)
        patcher.wrap(module.InferRequest, "start_async", _infer)
        patcher.wrap(module.AsyncInferQueue, "start_async", _enqueue)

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


def _enqueue(queue: Any, /, *_: Any, **__: Any) -> Wrapping:
    # The call waits for this first. An offer made meanwhile could go to an earlier inference.
    try:
        queue.get_idle_request_id()
    except Exception as error:  # noqa: BLE001  The call raises an earlier job's error again.
        raise_if_the_programs(error)
        return
    yield from _infer()
