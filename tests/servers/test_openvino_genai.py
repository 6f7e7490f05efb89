"""Real OpenVINO GenAI on the CPU, under nothing but `kernspan run --keep slow`."""

import os
import sys
from pathlib import Path

import pytest
import serving
from support import Trace

MODEL = Path(os.environ["KERNSPAN_COMPONENTS"]) / "servers/smollm2-openvino"
PROGRAM = """
import sys, openvino_genai as genai
model, backend = sys.argv[1:]
if backend == "batches":
    config = genai.GenerationConfig(max_new_tokens=5, ignore_eos=True)
    pipeline = genai.ContinuousBatchingPipeline(model, genai.SchedulerConfig(), "CPU")
    generate = lambda prompt: pipeline.generate([prompt], [config])[0].m_generation_ids
else:
    pipeline = genai.LLMPipeline(model, "CPU", ATTENTION_BACKEND=backend)
    generate = lambda prompt: pipeline.generate([prompt], max_new_tokens=5, ignore_eos=True).texts
    print(pipeline.generate("As a string", max_new_tokens=5, ignore_eos=True, streamer=lambda _: False))
for prompt in ("One,", "Two, and", "Three, and then"):
    print(generate(prompt))
"""


@pytest.mark.parametrize("backend", ["PA", "SDPA", "batches"])
def test_each_generate_is_a_trace_with_its_inferences_and_operators(tmp_path, backend):
    command, file = (
        [sys.executable, "-c", PROGRAM, MODEL, backend],
        tmp_path / "trace.jsonl",
    )
    assert serving.run([*serving.traced(file), *command]) == serving.run(command)
    trace = Trace(file)
    roots = trace.named(f"text_completion {MODEL.name}")
    assert len({it.trace for it in roots}) == (3 if backend == "batches" else 4)
    for root in roots:
        inside = [it for it in trace.spans if it.trace == root.trace and it is not root]
        assert not root.parent and all(
            trace.path(it).startswith(root.name) for it in inside
        )
        assert sum(it.name.startswith("SyncInferenceCPU::infer") for it in inside) >= 5
        assert sum(it.scope.startswith("ov::op") for it in inside) > 500
    for root in roots[-3:]:
        assert root.fields["gen_ai.usage.output_tokens"] == 5
        assert root.fields["gen_ai.usage.input_tokens"] > 0
        assert (
            0
            < root.fields["gen_ai.response.time_to_first_chunk"]
            < (root.end - root.start) / 1e9
        )
    traces = {it.trace for it in roots}
    assert not [
        it.name
        for it in trace.spans
        if it.start > roots[0].start and it.trace not in traces
    ]
