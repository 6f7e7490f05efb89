"""What vLLM's scheduler says of each step, written down by its worker, to check ours against."""

import json
import os

VARIABLE = "SCHEDULE_LOG"


class Logging:
    """For a worker class."""

    def execute_model(self, scheduler_output):
        tokens = scheduler_output.num_scheduled_tokens
        # The others are those of its warm-up.
        if VARIABLE in os.environ and any(
            "cmpl" in it or "embd" in it for it in tokens
        ):
            with open(os.environ[VARIABLE], "a") as log:
                print(json.dumps(tokens), file=log)
        return super().execute_model(scheduler_output)


def check(trace, log):
    """Each step has the scheduler's members and tokens. Returns the steps."""
    from support import attributes

    def members(step):
        links = [
            (trace.by_id[it["spanId"]], attributes(it)) for it in step.raw["links"]
        ]
        return sorted(
            (it.fields["gen_ai.response.id"], link["kernspan.batch.tokens"])
            for it, link in links
        )

    def without_suffix(tokens):
        # Inside, a sample of several has its index before the id, and all have more after it.
        return sorted(
            (key.split("_")[-1].rpartition("-")[0], it) for key, it in tokens.items()
        )

    steps, scheduled = (
        trace.named("step"),
        list(map(json.loads, log.read_text().splitlines())),
    )
    assert [members(it) for it in steps] == [without_suffix(it) for it in scheduled]
    sums = [
        (it.fields["kernspan.batch.members"], it.fields["kernspan.batch.tokens"])
        for it in steps
    ]
    assert sums == [(len(it), sum(it.values())) for it in scheduled]
    return steps


def __getattr__(name):
    if name != "GpuWorker":
        raise AttributeError(name)
    from vllm.v1.worker.gpu_worker import Worker

    return type(name, (Logging, Worker), {})
