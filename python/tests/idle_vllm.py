"""The methods of vLLM that the integration patches, with no work in them.

It shows what the integration alone costs, and plays orders of events that need a GPU.
tests/servers has the real one.
"""

import sys
from types import ModuleType, SimpleNamespace


class OutputProcessor:
    tracing_enabled = False

    def __init__(self):
        self.request_states = {}

    def add_request(self, request):
        if state := self.request_states.get(request.request_id):
            state.prompt_len += request.num_tokens
            if not request.num_tokens:  # The end of a prompt that is streamed.
                del self.request_states[request.request_id]
            return
        self.request_states[request.request_id] = SimpleNamespace(
            request_id=request.request_id,
            # One of several samples has its index before the id.
            external_req_id=request.request_id.removeprefix("0_"),
            prompt_len=request.num_tokens,
            lora_name=None,
            num_cached_tokens=0,
            detokenizer=None,
        )

    def process_outputs(self, outputs):
        pass

    def _update_stats_from_finished(self, state, reason, stats):
        pass

    def abort_requests(self, ids):
        return [it for it in ids if self.request_states.pop(it)]

    def propagate_error(self, error):
        pass


class Scheduler:
    def __init__(self):
        self.requests, self.running = {}, []

    def get_request_counts(self):
        return 0, 0

    def schedule(self, tokens):
        return SimpleNamespace(num_scheduled_tokens=tokens)

    def update_from_output(self, output, finished=()):
        for key in finished:
            self._free_request(self.requests.pop(key))

    def _preempt_request(self, request):
        pass

    def _free_request(self, request):
        pass


class EngineCore:
    def __init__(self):
        self.scheduler = Scheduler()

    def preprocess_add_request(self, request):
        pass


class AsyncOutput:
    def get_output(self, work=None):
        return work and work()


class Worker:
    def sample_tokens(self):
        return AsyncOutput()


class WorkerWrapperBase:
    worker = Worker()

    def execute_model(self, scheduler_output, work=None):
        return work and work()


def modules():
    """What to put in `sys.modules`."""
    found = {"vllm": ModuleType("vllm")}
    for name in "engine.output_processor", "engine.core", "worker.worker_base":
        found[f"vllm.v1.{name}"] = sys.modules[__name__]
    return found


class Engine:
    def __init__(self):
        self.frontend, self.core, self.worker = (
            OutputProcessor(),
            EngineCore(),
            WorkerWrapperBase(),
        )
        self.scheduler = self.core.scheduler

    def add(self, key, tokens):
        """Its prefill will be one chunk, unless the caller changes `num_computed_tokens`."""
        request = SimpleNamespace(
            request_id=key,
            num_tokens=tokens,
            num_computed_tokens=tokens,
            sampling_params=object(),
            trace_headers=None,
        )
        self.frontend.add_request(request)
        self.core.preprocess_add_request(request)
        self.scheduler.requests[key] = request
        return request

    def launch(self, tokens, work=None):
        scheduled = self.scheduler.schedule(tokens)
        self.worker.execute_model(scheduled, work)
        return scheduled, self.worker.worker.sample_tokens()

    def finish(self, launched, work=None, finished=()):
        scheduled, output = launched
        output.get_output(work)
        self.scheduler.update_from_output(scheduled, finished)
        if finished:
            self.frontend.abort_requests(finished)
