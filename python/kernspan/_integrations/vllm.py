"""vLLM: a span for each request, and one for each engine step.

vLLM has three kinds of process, which may also be one. The frontend has the request's
span. The engine core has the scheduler, and so the steps. Workers launch the kernels.
A span goes from each to the next as a traceparent, inside what vLLM sends anyway.
"""

from time import monotonic_ns
from typing import Any

from .. import _core
from .._core import Span
from . import http
from .generation import BATCHED, Generation
from .patcher import Patcher, Wrapping, reusable
from .steps import Step, Steps

VERSIONS = {"vllm": ("0.25", "0.32")}

_PHASES = _core.own_domain("vllm::phases")
_WORK = _core.own_domain("vllm::op")
# Among a request's trace headers, and an attribute of the scheduler's and workers' output.
_PARENT, _STATE, _STEP = "kernspan-parent", "kernspan-state", "_kernspan_step"


def install(patcher: Patcher) -> None:
    frontend, core = Frontend(patcher), Core(patcher)
    patcher.after_import("vllm.renderers.base", frontend.patch_renderer)
    patcher.after_import("vllm.v1.engine.input_processor", frontend.patch_inputs)
    patcher.after_import("vllm.v1.engine.output_processor", frontend.patch_outputs)
    patcher.after_import("vllm.v1.engine.core", core.patch)
    patcher.after_import("vllm.v1.worker.worker_base", Worker(patcher, core).patch)


class Frontend:
    def __init__(self, patcher: Patcher) -> None:
        self.patcher = patcher
        self.model: str | None = None
        self.live: dict[str, Generation] = {}

    def patch_renderer(self, module: Any) -> None:
        for name in ("render_chat", "render_cmpl"):
            self.patcher.wrap(module.BaseRenderer, name, http.preprocess(_PHASES))
            self.patcher.wrap_async(
                module.BaseRenderer, f"{name}_async", http.preprocess(_PHASES)
            )

    def patch_inputs(self, module: Any) -> None:
        self.patcher.wrap(module.InputProcessor, "process_inputs", self.process_inputs)

    def patch_outputs(self, module: Any) -> None:
        for it in (
            self.add_request,
            self.process_outputs,
            self._update_stats_from_finished,
            self.abort_requests,
            self.propagate_error,
        ):
            self.patcher.wrap(module.OutputProcessor, it.__name__, it)

    def process_inputs(self, processor: Any, /, *_: Any, **__: Any) -> Wrapping:
        self.model = processor.model_config.served_model_name
        yield None

    def add_request(
        self, processor: Any, /, request: Any, *_: Any, **__: Any
    ) -> Wrapping:
        """The last stop of a request before it is sent to the engine core."""
        key = request.request_id
        yield None
        if key in self.live:
            # It streams its prompt, and the last piece may find all answered.
            if key not in processor.request_states:
                self.end(key, "stop")
            return
        state, sampling = processor.request_states[key], request.sampling_params
        fields = {
            "gen_ai.response.id": state.external_req_id,
            "gen_ai.usage.input_tokens": state.prompt_len,
            **BATCHED,
        }
        for name in ("max_tokens", "temperature", "top_p"):
            fields[f"gen_ai.request.{name}"] = getattr(sampling, name, None)
        is_chat = state.external_req_id.startswith(("chatcmpl", "resp_"))
        operation = "chat" if is_chat else "text_completion"
        operation = operation if sampling else "embeddings"
        model = state.lora_name or self.model
        generation = self.live[key] = Generation(_PHASES, model, fields, operation)
        generation.state, span = state, generation.span
        if parent := span.traceparent:
            # vLLM's own span would otherwise begin a second trace.
            headers = {"traceparent": parent} if processor.tracing_enabled else {}
            headers |= request.trace_headers or {}
            headers[_PARENT] = parent
            if trace_state := span.tracestate:
                headers[_STATE] = trace_state
            request.trace_headers = headers

    def process_outputs(
        self, processor: Any, outputs: Any, /, *_: Any, **__: Any
    ) -> Wrapping:
        now, live = monotonic_ns(), self.live
        for output in _core.note_usual_tokens(reusable(outputs), live, now):
            if output.new_token_ids or output.pooling_output is not None:
                live[output.request_id].token(now)
        yield None

    def _update_stats_from_finished(
        self, _processor: Any, state: Any, reason: Any, /, *_: Any, **__: Any
    ) -> Wrapping:
        """It has the reason that the client gets. A stop string overrides the core's."""
        self.end(state.request_id, str(reason))
        yield None

    def abort_requests(self, /, *_: Any, **__: Any) -> Wrapping:
        for key in reusable((yield None)):
            self.end(key, "abort")

    def propagate_error(
        self, processor: Any, error: Any, /, *_: Any, **__: Any
    ) -> Wrapping:
        for key in processor.request_states:
            self.end(key, "error", error)
        yield None

    def end(self, key: str, reason: str, error: BaseException | None = None) -> None:
        if generation := self.live.pop(key, None):
            state = generation.state
            counts = {
                # A prompt that is streamed has grown.
                "gen_ai.usage.input_tokens": state.prompt_len,
                "gen_ai.usage.cache_read.input_tokens": state.num_cached_tokens,
            }
            generation.span.record(**counts)
            if reason == "error":
                generation.fail(error or "the engine could not serve the request")
            tokens = state.detokenizer and state.detokenizer.num_output_tokens()
            generation.end(tokens, reason)


class Core:
    def __init__(self, patcher: Patcher) -> None:
        self.patcher = patcher
        # By the scheduler's id, and those of the scheduler that ran last.
        self.steps: dict[int, Steps] = {}
        self.latest: Steps | None = None

    def patch(self, module: Any) -> None:
        self.patcher.wrap(module.EngineCore, "preprocess_add_request", self.receive)

    def receive(self, core: Any, request: Any, /, *_: Any, **__: Any) -> Wrapping:
        """It runs as a request arrives, and the scheduler's `add_request` only between steps."""
        scheduler, headers = core.scheduler, dict(request.trace_headers or {})
        if id(scheduler) not in self.steps:
            self.patch_scheduler(scheduler)
        steps, span = self.steps[id(scheduler)], None
        if _PARENT in headers:
            parent = headers.pop(_PARENT)
            if _STATE in headers:
                parent = {"traceparent": parent, "tracestate": headers.pop(_STATE)}
            span = _core.continued(parent)
            # vLLM sends them back with each token.
            request.trace_headers = headers or None
        if steps.request(request.request_id):
            return  # It is more input for a request that streams its prompt.
        span = span or _PHASES.span("request", parent=headers)
        running, waiting = scheduler.get_request_counts()
        steps.add(
            request.request_id, span, requests_running=running, requests_waiting=waiting
        )
        try:
            yield None
        except BaseException:
            steps.finish(request.request_id)
            raise

    def patch_scheduler(self, scheduler: Any) -> None:
        """Its class is the user's choice."""
        self.steps[id(scheduler)] = Steps(_PHASES)
        for it in (
            self.schedule,
            self.update_from_output,
            self._preempt_request,
            self._free_request,
        ):
            self.patcher.wrap(type(scheduler), it.__name__, it)

    def schedule(self, scheduler: Any, /, *_: Any, **__: Any) -> Wrapping:
        if steps := self.steps.get(id(scheduler)):
            step, self.latest = Step(_PHASES), steps
            output = yield None

            def remaining(key: str) -> int:
                request = scheduler.requests[key]
                return int(request.num_tokens - request.num_computed_tokens)

            steps.launch(step, output.num_scheduled_tokens, remaining)
            setattr(output, _STEP, step.span.traceparent)

    def update_from_output(
        self, scheduler: Any, output: Any, /, *_: Any, **__: Any
    ) -> Wrapping:
        steps, result_ns = self.steps.get(id(scheduler)), monotonic_ns()
        if steps and steps.in_flight and hasattr(output, _STEP):
            yield None
            # vLLM drops the steps in flight at a fault, or at a `KeyboardInterrupt`.
            header, in_flight = getattr(output, _STEP), steps.in_flight
            while len(in_flight) > 1 and in_flight[0].span.traceparent != header:
                steps.end(result_ns)
            steps.end(result_ns)

    def _preempt_request(
        self, scheduler: Any, request: Any, /, *_: Any, **__: Any
    ) -> Wrapping:
        if steps := self.steps.get(id(scheduler)):
            others = (it for it in scheduler.running if it is not request)
            largest = max(others, key=lambda it: it.num_computed_tokens, default=None)
            steps.preempt(request.request_id, largest and largest.request_id)
            yield None

    def _free_request(
        self, scheduler: Any, request: Any, /, *_: Any, **__: Any
    ) -> Wrapping:
        if steps := self.steps.get(id(scheduler)):
            steps.finish(request.request_id)
            yield None


class Worker:
    def __init__(self, patcher: Patcher, core: Core) -> None:
        self.patcher, self.core = patcher, core
        # That of the last `execute_model`. Its sampling always comes before the next.
        self.step: Span | None = None
        self.patched: set[type] = set()

    def patch(self, module: Any) -> None:
        self.patcher.wrap(module.WorkerWrapperBase, "execute_model", self.execute_model)

    def execute_model(
        self, wrapper: Any, /, scheduler_output: Any, *_: Any, **__: Any
    ) -> Wrapping:
        header = getattr(scheduler_output, _STEP, None)
        self.step = step = _core.continued(header) if header else None
        if step and (kind := type(wrapper.worker)) not in self.patched:
            self.patched.add(kind)
            self.patcher.wrap(kind, "sample_tokens", self.sample_tokens)
            if hasattr(kind, "take_draft_token_ids"):
                self.patcher.wrap(kind, "take_draft_token_ids", self.sample_tokens)
        with _core.timed(_WORK.task("execute", parent=step) if step else None):
            output = yield None
        if step:
            self.launched(output)

    def sample_tokens(self, /, *_: Any, **__: Any) -> Wrapping:
        step = self.step
        with _core.timed(_WORK.task("sample", parent=step) if step else None):
            output = yield None
        if step:
            self.launched(output)

    def launched(self, output: Any) -> None:
        if steps := self.core.latest:
            steps.launched_ns = monotonic_ns()
        # It is waited for later, after the next step's launch or on another thread.
        if hasattr(output, "get_output"):
            setattr(output, _STEP, self.step)
            if (kind := type(output)) not in self.patched:
                self.patched.add(kind)
                self.patcher.wrap(kind, "get_output", self.get_output)

    def get_output(self, output: Any, /, *_: Any, **__: Any) -> Wrapping:
        if step := getattr(output, _STEP, None):
            with _WORK.task("wait", parent=step):
                yield None
