"""An order of events that SGLang has only on several GPUs. tests/servers has the real one."""

import sys
from types import SimpleNamespace as Bag

import pytest


class Scheduler:
    is_generation, device, forward_stream = True, "cuda", None
    running_batch, waiting_queue = Bag(reqs=[]), ()

    def _add_request_to_queue(self, req):
        pass

    def run_batch(self, batch):
        return Bag()

    def process_batch_result(self, batch, result):
        batch.reqs[0].output_ids.append(1)


class RequestRetirer:
    def release(self, req):
        pass

    retract = abandon = abort_retracted = release


class Req(Bag):
    def __init__(self):
        self.rid, self.sampling_params = "a", Bag(max_new_tokens=3)
        self.origin_input_ids = self.full_untruncated_fill_ids = [1]
        self.output_ids = self.output_ids_through_stop = []
        self.extend_end, self.cached_tokens, self.finished_reason = 1, 0, None


@pytest.fixture
def integrations(monkeypatch):
    context = Bag(
        get_parallel=lambda: Bag(pp_rank=0, attn_tp_rank=0, attn_cp_rank=0),
        get_serving=lambda: Bag(served_model_name="m"),
    )
    monkeypatch.setitem(sys.modules, "sglang.srt.runtime_context", context)
    for name in ("sglang", "sglang.srt.managers.scheduler"):
        monkeypatch.setitem(sys.modules, name, sys.modules[__name__])
    return "sglang"


def test_a_step_ends_when_the_last_rank_of_a_pipeline_sends_its_result(finish):
    scheduler, req = Scheduler(), Req()
    batch = Bag(reqs=[req], forward_mode=Bag(is_extend=lambda: False))
    scheduler._add_request_to_queue(req)
    for _ in range(3):
        scheduler.run_batch(batch)
        scheduler.process_batch_result(batch, Bag())
    RequestRetirer().release(req)
    trace = finish()
    assert [trace.path(it) for it in trace.named("wait")] == ["step/"] * 3
    assert trace["text_completion m"].fields["kernspan.longest_gap_ns"] > 0
