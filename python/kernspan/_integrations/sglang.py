"""SGLang: a span for each request, and one for each step of its scheduler.

The frontend gets the tokens of an answer that is not streamed only now and then, so the
request's span is the scheduler's. That reads new requests only between steps, so the
span is dated back to when the frontend sent the request.
"""

import sys
from contextlib import nullcontext
from time import monotonic_ns
from typing import Any

from .. import _core
from . import http
from .generation import BATCHED, Generation
from .patcher import Patcher, Wrapping
from .steps import Step, Steps

VERSIONS = {"sglang": ("1.0", "1.0")}

_PHASES = _core.own_domain("sglang::phases")
_WORK = _core.own_domain("sglang::op")
_MANAGERS = "sglang.srt.managers"
# The attribute that we put on its objects.
_OURS = "_kernspan"


def install(patcher: Patcher) -> None:
    def patch_frontend(module: Any) -> None:
        for name in ("_tokenize_one_request", "_batch_tokenize_and_process"):
            patcher.wrap_async(module.TokenizerManager, name, http.preprocess(_PHASES))
        patcher.wrap(module.APIServerReqTimeStats, "__getstate__", _send)

    def patch_chat(module: Any) -> None:
        name = "_convert_to_internal_request"
        patcher.wrap(module.OpenAIServingChat, name, http.preprocess(_PHASES))

    patcher.after_import(f"{_MANAGERS}.tokenizer_manager", patch_frontend)
    patcher.after_import("sglang.srt.entrypoints.openai.serving_chat", patch_chat)
    patcher.after_import(f"{_MANAGERS}.scheduler", _Scheduler(patcher).patch)


def _send(_: Any, /) -> Wrapping:
    """A request's times are pickled for the scheduler, which ignores any other entry."""
    state = yield None
    request = http.current.get()
    operation = "chat" if request and "/chat/" in request.path else "text_completion"
    parent = {"traceparent": _core.traceparent(), "tracestate": _core.tracestate()}
    state[_OURS] = parent if parent["traceparent"] else None, operation, monotonic_ns()


class _Scheduler:
    """A process has one."""

    def __init__(self, patcher: Patcher) -> None:
        self.patcher = patcher
        self.steps = Steps(_PHASES)
        # A generation's `state` is its output tokens so far.
        self.live: dict[str, Generation] = {}
        # None until its first request, and in a rank that only mirrors the first.
        self.scheduler: Any = None

    def patch(self, module: Any) -> None:
        for kind, name, wrapper in [
            (module.Req, "__init__", self.receive),
            (module.Scheduler, "_add_request_to_queue", self.enqueue),
            (module.Scheduler, "run_batch", self.run_batch),
            (module.Scheduler, "process_batch_result", self.process_batch_result),
            (module.RequestRetirer, "retract", self.retract),
            (module.RequestRetirer, "release", self.release),
            (module.RequestRetirer, "abandon", self.release),
            (module.RequestRetirer, "abort_retracted", self.release),
        ]:
            self.patcher.wrap(kind, name, wrapper)

    def receive(
        self, req: Any, /, *_: Any, time_stats: Any = None, **__: Any
    ) -> Wrapping:
        setattr(req, _OURS, getattr(time_stats, _OURS, None))
        yield None

    def enqueue(self, scheduler: Any, /, req: Any, *_: Any, **__: Any) -> Wrapping:
        context = sys.modules["sglang.srt.runtime_context"]
        ranks = context.get_parallel()
        if (
            req.rid in self.live
            or ranks.pp_rank
            or ranks.attn_tp_rank
            or ranks.attn_cp_rank
        ):
            return
        self.scheduler, now = scheduler, monotonic_ns()
        unknown = None, "text_completion", now
        parent, operation, sent = getattr(req, _OURS, None) or unknown
        sampling = req.sampling_params
        fields = {
            "gen_ai.response.id": req.rid,
            "gen_ai.usage.input_tokens": len(req.origin_input_ids),
            "gen_ai.request.max_tokens": sampling.max_new_tokens,
            **BATCHED,
        }
        model = context.get_serving().served_model_name
        operation = operation if scheduler.is_generation else "embeddings"
        with _core.continued(parent).current() if parent else nullcontext():
            generation = Generation(_PHASES, model, fields, operation)
        generation.state, self.live[req.rid] = 0, generation
        wait = self.steps.add(
            req.rid,
            generation.span,
            requests_running=len(scheduler.running_batch.reqs),
            requests_waiting=len(scheduler.waiting_queue),
        )
        generation.backdate(now - sent)
        _core.backdate(wait, now - sent)
        yield None

    def run_batch(self, scheduler: Any, /, batch: Any, *_: Any, **__: Any) -> Wrapping:
        if scheduler is not self.scheduler:
            return
        step, keys = Step(_PHASES), [it.rid for it in batch.reqs]
        if batch.forward_mode.is_extend():
            # It runs prefills apart, and meanwhile passes over those that decode.
            tokens = dict.fromkeys(self.steps.decoding, 0)
            tokens.update(zip(keys, batch.extend_lens, strict=True))
        else:
            tokens = dict.fromkeys(keys, 1)

        def remaining(key: str) -> int:
            req = batch.reqs[keys.index(key)]
            return int(len(req.full_untruncated_fill_ids) - req.extend_end)

        self.steps.launch(step, tokens, remaining)
        execute = _WORK.task("execute", parent=step.span)
        with _core.timed(execute, scheduler.forward_stream):
            result = yield None
        self.steps.launched_ns = monotonic_ns()
        setattr(result, _OURS, step)
        # A CPU has computed the step by now, however late its result is read.
        if scheduler.device == "cpu":
            self.steps.end(self.steps.launched_ns)

    def process_batch_result(
        self, scheduler: Any, /, batch: Any, result: Any
    ) -> Wrapping:
        """With overlap scheduling, it comes after the next step's launch."""
        if scheduler is not self.scheduler:
            return
        steps, live = self.steps, self.live
        # Under pipeline parallelism the result is the last rank's, and they come in order.
        step: Any = getattr(result, _OURS, None) or next(iter(steps.in_flight), None)
        is_open = step in steps.in_flight
        with _WORK.task("wait", parent=step.span) if is_open else nullcontext():
            yield None
        now = monotonic_ns()
        for req in batch.reqs:
            if (it := live.get(req.rid)) and (count := len(req.output_ids)) > it.state:
                it.state = count
                it.token(now)
        while step in steps.in_flight:
            steps.end(now)

    def retract(self, _: Any, /, req: Any, **__: Any) -> Wrapping:
        if req.rid in self.live:
            others = (it for it in self.scheduler.running_batch.reqs if it is not req)
            largest = max(others, key=lambda it: it.seqlen, default=None)
            self.steps.preempt(req.rid, largest and largest.rid)
            yield None

    def release(self, _: Any, /, req: Any, *__: Any, **kwargs: Any) -> Wrapping:
        """It comes before the last token is sent on, and so inside the HTTP request."""
        if generation := self.live.pop(req.rid, None):
            if len(req.output_ids) > generation.state:
                generation.token(monotonic_ns())
            reason = req.finished_reason or kwargs.get("reason")
            ending: Any = reason.to_json() if reason else {"type": "abort"}
            if (ending.get("status_code") or 0) >= 500:
                generation.fail(ending["message"])
            cached = {"gen_ai.usage.cache_read.input_tokens": req.cached_tokens}
            generation.span.record(**cached)
            self.steps.finish(req.rid)
            generation.end(len(req.output_ids_through_stop), ending["type"])
        yield None
