"""Programs with no markers: inferred steps, and the integration with transformers."""

import json
import subprocess
import sys

import pytest
from conftest import HERE, Trace

KERNSPAN = [sys.executable, "-m", "kernspan"]


def run(*command):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=200, check=False
    )
    assert done.returncode == 0 and "integration" not in done.stderr, done.stderr[
        -3000:
    ]
    return done.stdout


def traced(file, program, *flags):
    return run(
        *KERNSPAN,
        "run",
        *flags,
        "-o",
        file,
        "--",
        sys.executable,
        HERE / "unchanged.py",
        program,
    )


@pytest.mark.parametrize(
    ("program", "root"),
    [("torch_loop", "unmarked device work"), ("jax_loop", "XlaModule")],
)
def test_each_round_is_a_request_and_the_long_one_is_kept_and_explained(
    tmp_path, program, root
):
    file = tmp_path / f"{program}.jsonl"
    traced(file, program, "--keep", "slow")
    rounds = [
        it for it in Trace(file).spans if it.name.startswith(root) and not it.parent
    ]
    rounds = [it for it in rounds if "kernspan.structure" in it.attributes][-200:]
    kind = rounds[-1].attributes["kernspan.structure"]
    assert sum(it.attributes["kernspan.structure"] == kind for it in rounds) >= 195
    long = rounds[150]
    print(run(*KERNSPAN, "explain", file, long.trace_id))
    assert long.attributes["kernspan.kept"] == "slow"
    causes = json.loads(run(*KERNSPAN, "explain", file, long.trace_id, "--json"))[
        "causes"
    ]
    assert causes[0]["kind"] in ("kernel", "more_kernels")


def test_transformers_generates_alone_and_in_batches(tmp_path):
    file = tmp_path / "transformers.jsonl"
    program = "transformers_batches"
    assert traced(file, program) == run(sys.executable, HERE / "unchanged.py", program)
    trace = Trace(file)
    alone, *batched = trace.named("text_completion")
    phases = trace.children[alone.id]
    assert [it.name for it in phases] == ["prefill", "decode"]
    assert all(list(trace.work_under(it)) for it in phases)
    assert len(batched) == 16
    for it in batched:
        tokens = {"prefill": 0, "decode": 0}
        for step in trace.children[it.id]:
            if step.scope == "kernspan.batch":
                tokens[step.name] += step.attributes["kernspan.batch.tokens"]
        assert tokens == {
            "prefill": it.attributes["gen_ai.usage.input_tokens"],
            "decode": 11,
        }
        assert it.attributes["gen_ai.usage.output_tokens"] == 12
        assert it.attributes["kernspan.gpu_share_ns"] > 0
    assert all(list(trace.work_under(it)) for it in trace.named("step"))


def test_transformers_steps_are_timed_also_where_it_captures_graphs(tmp_path):
    file = tmp_path / "transformers.jsonl"
    lengths = traced(file, "transformers_graphs", "--gpu=steps").splitlines()[1:]
    assert lengths == [str([12] * 8)] * 2
    trace = Trace(file)

    def work_under(span):
        return [it.name for it in trace.work_under(span)]

    alone = trace.named("text_completion")[0]
    assert work_under(alone) == ["LlamaForCausalLM on GPU"] * 12
    steps = [work_under(it) for it in trace.named("step")]
    assert len(steps) > 24 and all(it == ["compute on GPU"] for it in steps)
