"""Hugging Face transformers: `generate()`, continuous batching, and `transformers serve`."""

import threading
from collections import OrderedDict, deque
from time import monotonic_ns
from typing import Any

from .. import _core, names
from . import http
from .generation import BATCHED, Generation
from .patcher import Arguments, Keywords, Patcher, Wrapper, Wrapping, reusable
from .steps import Step, Steps

VERSIONS = {"transformers": ("5.17", "5.25")}

_PHASES = _core.own_domain("transformers::phases")
_WORK = _core.own_domain("transformers::op")
_BATCHING = "transformers.generation.continuous_batching"
# The attribute that we put on its objects.
_OURS = "_kernspan"


def install(patcher: Patcher) -> None:
    batching, serving = _Batching(patcher), _Serving(patcher)
    patcher.after_import("transformers.generation.utils", _Generate(patcher).patch)
    patcher.after_import(f"{_BATCHING}.continuous_api", batching.patch)
    patcher.after_import("transformers.cli.serving.model_manager", serving.patch_client)
    patcher.after_import("transformers.cli.serving.utils", serving.patch_runners)


def _name_of(model: Any) -> str | None:
    return getattr(model, "name_or_path", None)


class _Generate(threading.local):
    """The thread's outermost `generate()`. An assistant model's is a part of that."""

    def __init__(self, patcher: Patcher) -> None:
        self.patcher = patcher
        self.model: Any = None

    def patch(self, module: Any) -> None:
        self.patcher.wrap(module.GenerationMixin, "generate", self.generate)
        self.patcher.wrap(
            module.GenerationMixin, "_has_unfinished_sequences", self.check
        )
        self.patcher.wrap(threading.Thread, "start", self.start)

    def start(self, thread: threading.Thread, /) -> Wrapping:
        """A streaming server runs `generate()` on a new thread, which has no context."""
        if request := http.current.get():
            setattr(thread, _OURS, request)
        yield None

    def begin(self, model: Any, fields: dict[str, Any]) -> Generation:
        request = getattr(threading.current_thread(), _OURS, None)
        if request and request.is_open and not _core.traceparent():
            with request.span.current():
                return Generation(_PHASES, _name_of(model), fields)
        return Generation(_PHASES, _name_of(model), fields)

    def generate(
        self, model: Any, /, inputs: Any = None, *_: Any, **kwargs: Any
    ) -> Wrapping:
        if self.model is not None:
            return
        tokens: Any = kwargs.get("input_ids") if inputs is None else inputs
        is_text = getattr(tokens, "ndim", 0) == 2 and not tokens.is_floating_point()
        fields = {
            "gen_ai.usage.input_tokens": tokens.numel() if is_text else None,
            "gen_ai.request.max_tokens": kwargs.get("max_new_tokens"),
        }
        self.generation = self.begin(model, fields)
        self.phase = _PHASES.task(
            names.PREFILL, parent=self.generation.span
        ).__enter__()
        self.model, self.checks, count = model, 0, None
        try:
            result = yield None
            sequences: Any = getattr(result, "sequences", result)
            if getattr(sequences, "ndim", 0) == 2:
                has_prompt = is_text and not model.config.is_encoder_decoder
                prompt = tokens.shape[1] if has_prompt else 0
                count = sequences.shape[0] * max(sequences.shape[1] - prompt, 0)
        except Exception as error:
            # `transformers serve` stops a generation so when its client has left.
            if type(error).__name__ != "_GenerationCancelled":
                self.generation.fail(error)
            raise
        finally:
            self.model = None
            self.phase.__exit__(None, None, None)
            self.generation.end(max(self.checks - 1, 0) if count is None else count)

    def check(self, model: Any, /, *_: Any, **__: Any) -> Wrapping:
        """Each decoding loop asks before its first token, and after each is on the host."""
        if model is self.model:
            yield None
            self.checks += 1
            if self.checks > 1:
                self.generation.token(monotonic_ns())
            if self.checks == 2:
                self.phase.__exit__(None, None, None)
                self.phase = _PHASES.task(
                    names.DECODE, parent=self.generation.span
                ).__enter__()


class _Batch:
    """The requests and the steps of one manager."""

    def __init__(self) -> None:
        self.steps = Steps(_PHASES)
        # A generation's `state` is its input tokens and its output tokens so far.
        self.live: dict[str, Generation] = {}
        self.running: set[str] = set()
        self.cancelled: deque[str] = deque()
        # The members of each launch whose update is to come, oldest first.
        self.launches: deque[list[Any]] = deque()
        self.launching: Step | None = None

    @staticmethod
    def of(router: Any) -> "_Batch":
        """A manager and its processor share their output router."""
        batch: _Batch = vars(router).get(_OURS) or vars(router).setdefault(
            _OURS, _Batch()
        )
        return batch

    def count_tokens(self) -> None:
        now = monotonic_ns()
        for state in self.launches[0] if self.launches else ():
            if generation := self.live.get(state.request_id):
                inputs, outputs = generation.state
                # A preempted request starts again with its output as a part of its input.
                made = len(state.initial_tokens) + len(state.generated_tokens) - inputs
                if made > outputs:
                    generation.state = inputs, made
                    generation.token(now)

    def end(
        self, key: str, reason: str | None, error: BaseException | str | None = None
    ) -> None:
        if generation := self.live.pop(key, None):
            if error:
                generation.fail(error)
            generation.end(generation.state[1], reason)

    def forget(self, key: str) -> None:
        self.steps.finish(key)
        self.running.discard(key)


class _Batching(threading.local):
    def __init__(self, patcher: Patcher) -> None:
        self.patcher = patcher
        # The manager that this thread adds a request to, that request's id, and the
        # batch that it prepares.
        self.manager: Any = None
        self.key: str | None = None
        self.batch: _Batch | None = None

    def patch(self, module: Any) -> None:
        patches: list[tuple[type, list[Wrapper]]] = [
            (module.ContinuousBatchingManager, [self.add_request, self.cancel_request]),
            (module.ModelRunner, [self.compute_batch]),
            (module.RequestState, [self.__post_init__]),
            (module.OutputRouter, [self.deliver, self.deliver_batch]),
            (module.ContinuousBatchingIOs, [self.prepare_batch_tensors]),
            (
                module.ContinuousBatchProcessor,
                [self.prepare_next_batch, self._generation_step, self.update_batch],
            ),
        ]
        for kind, wrappers in patches:
            for wrapper in wrappers:
                self.patcher.wrap(kind, wrapper.__name__, wrapper)

    def add_request(self, manager: Any, /, *_: Any, **__: Any) -> Wrapping:
        # The id is made inside, and the loop may take the request before this returns.
        self.manager, self.key = manager, None
        try:
            yield None
        except BaseException as error:
            if self.key is not None:
                batch = _Batch.of(manager.output_router)
                batch.end(self.key, "error", error)
                batch.cancelled.append(self.key)
            raise
        finally:
            self.manager = None

    def __post_init__(self, state: Any, /, *_: Any, **__: Any) -> Wrapping:
        if self.manager is not None:
            batch, inputs = (
                _Batch.of(self.manager.output_router),
                len(state.initial_tokens),
            )
            fields = {
                "gen_ai.usage.input_tokens": inputs,
                "gen_ai.request.max_tokens": state.max_new_tokens,
                **BATCHED,
            }
            generation = Generation(_PHASES, _name_of(self.manager.model), fields)
            generation.state, batch.live[state.request_id] = (inputs, 0), generation
            batch.steps.add(state.request_id, generation.span)
            self.key = state.request_id
        yield None

    def cancel_request(self, manager: Any, /, request_id: str) -> Wrapping:
        batch = _Batch.of(manager.output_router)
        batch.end(request_id, "abort")
        batch.cancelled.append(request_id)
        yield None

    def prepare_next_batch(self, processor: Any, /, *_: Any, **__: Any) -> Wrapping:
        batch, scheduler = _Batch.of(processor.output_router), processor.scheduler
        while batch.cancelled:
            batch.forget(batch.cancelled.popleft())
        # A step that was launched ahead is updated only after the next, whenever that is.
        while not batch.running and batch.steps.in_flight:
            batch.steps.end(monotonic_ns())
        self.batch, batch.launching = batch, None
        try:
            yield None
        finally:
            self.batch = None
        for key in batch.running.intersection(scheduler.waiting_requests):
            active = scheduler.active_requests.values()
            largest = max(active, key=lambda it: it.current_len(), default=None)
            batch.running.discard(key)
            batch.steps.preempt(key, largest and largest.request_id)

    def prepare_batch_tensors(
        self, _io: Any, /, requests_in_batch: Any, *_: Any, **__: Any
    ) -> Wrapping:
        if batch := self.batch:
            states = {
                it.state.request_id: it.state for it in reusable(requests_in_batch)
            }
            tokens = {
                key: len(state.tokens_to_process) for key, state in states.items()
            }
            step = batch.launching = Step(_PHASES)
            batch.steps.launch(
                step, tokens, lambda it: len(states[it].remaining_prefill_tokens)
            )
            batch.running.update(tokens.keys() & batch.live.keys())
            batch.launches.append(list(states.values()))
            with _WORK.task("prepare", parent=step.span):
                yield None

    def _generation_step(self, processor: Any, /, *_: Any, **__: Any) -> Wrapping:
        batch = _Batch.of(processor.output_router)
        if batch.launching:
            with _WORK.task("execute", parent=batch.launching.span):
                yield None
            batch.steps.launched_ns = monotonic_ns()

    def compute_batch(self, runner: Any, /, *_: Any, **__: Any) -> Wrapping:
        """The part of a step that only launches. Without async batching, the rest waits."""
        stream = runner.inputs_and_outputs.compute_stream
        if stream is not None and _core.times_streams():
            task = _WORK.task("compute") if _core.traceparent() else None
            with _core.timed(task, stream):
                yield None

    def update_batch(self, processor: Any, /, *_: Any, **__: Any) -> Wrapping:
        """With async batching, the update after a launch is that of the step before."""
        batch = _Batch.of(processor.output_router)
        if len(batch.launches) > len(batch.steps.in_flight):
            yield None
            batch.launches.popleft()
        elif batch.launches:
            with _WORK.task("wait", parent=batch.steps.in_flight[0].span):
                yield None
            batch.count_tokens()
            batch.launches.popleft()
            batch.steps.end(monotonic_ns())

    def deliver(self, router: Any, /, output: Any) -> Wrapping:
        return self.deliver_batch(router, [output])

    def deliver_batch(self, router: Any, /, outputs: Any) -> Wrapping:
        """A generation ends before its result is sent on, and so inside its request."""
        batch = _Batch.of(router)
        batch.count_tokens()
        for output in reusable(outputs):
            if output.error or output.is_finished():
                batch.end(
                    output.request_id, "error" if output.error else None, output.error
                )
                batch.forget(output.request_id)
        yield None


class _Serving:
    """`transformers serve` runs the model in a process of its own."""

    def __init__(self, patcher: Patcher) -> None:
        self.patcher = patcher

    def patch_client(self, module: Any) -> None:
        # Older versions have no such process.
        if hasattr(module, "EngineClient"):
            self.patcher.replace(
                module.EngineClient, "_send_request", self.send_request
            )

    def patch_runners(self, module: Any) -> None:
        if hasattr(module, "GenerateRunner"):
            self.patcher.wrap_async(
                module.BaseHandler, "run_in_thread", http.preprocess(_PHASES)
            )
            self.patcher.wrap(module.GenerateRunner, "generate", self.generate_in_turn)
            self.patcher.wrap(module.CBGenerateRunner, "generate", self.generate)

    def send_request(self, original: Any, args: Arguments, kwargs: Keywords) -> Any:
        kwargs = self.patcher.attempt(self.with_parent, args, kwargs or {}) or kwargs
        return original(*args, **kwargs or {})

    @staticmethod
    def with_parent(args: Arguments, kwargs: dict[str, Any]) -> Keywords:
        if args[1] != "generate" or not _core.traceparent():
            return None
        inputs, *rest = kwargs["args"]
        # An OrderedDict takes an attribute, which a process without us would ignore.
        inputs = OrderedDict(inputs)
        parent = {"traceparent": _core.traceparent(), "tracestate": _core.tracestate()}
        setattr(inputs, _OURS, parent)
        return kwargs | {"args": (inputs, *rest)}

    def generate(self, _runner: Any, _id: Any, inputs: Any, /, *_: Any) -> Wrapping:
        if parent := getattr(inputs, _OURS, None):
            with _core.continued(parent).current():
                yield None

    def generate_in_turn(self, runner: Any, /, *args: Any) -> Wrapping:
        self.patcher.wrap(runner.queue, "put", self.put)
        return self.generate(runner, *args)

    def put(self, job: Any, /) -> Wrapping:
        key, work, *rest = job
        if _core.traceparent():
            wait, carried = _PHASES.span(names.QUEUE), _core.carry(work, ())

            def run(*args: Any, **kwargs: Any) -> Any:
                wait.end()
                return carried(*args, **kwargs)

            yield ((key, run, *rest),)
