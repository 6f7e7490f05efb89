"""Unmodified programs give whole traces, and reports that claim no loss."""

import json
import re
import shlex
import time

import pytest
from conftest import HERE

FRAMEWORKS = ["python3", HERE / "frameworks.py"]
GRAPH_UNITS = ["kernels", "replays"]


def losses(rig, file="t.jsonl"):
    found = json.loads(rig.run([rig.kernspan, "report", "--json", file]).stdout)
    assert found["operations"], "no device work was recorded"
    return found["notes"] if found["incomplete"] else []


def assert_nothing_lost(done):
    ours = [line for line in done.stderr.splitlines() if line.startswith("kernspan:")]
    assert len(ours) == 2 and "exported" in ours[1], done.stderr
    assert not re.search("lost|dropped|nothing to end|never ended", ours[1]), ours[1]


def test_eager_pytorch_under_keep_slow_ends_on_time_with_no_loss(rig, report):
    command = [*rig.launcher("t.otlp", "--keep=slow"), *FRAMEWORKS, "eager", "20"]
    done = rig.run(command)
    late = time.time() - float(done.stdout)
    report(
        f"eager, --keep slow: ended {late:.1f} s later; {done.stderr.splitlines()[-1]}"
    )
    assert_nothing_lost(done)
    # The shutdown's deadline, and the time that Python takes to exit.
    assert late < 5 + 3
    assert [note for note in losses(rig, "t.otlp") if "folded" not in note] == []


def test_two_nccl_ranks_give_a_trace_for_each_step(rig, tmp_path):
    rank = shlex.join(map(str, [*FRAMEWORKS, "rank"]))
    both = f'{rank} 0 "$0" & {rank} 1 "$0" && wait $!'
    done, trace = rig.trace(["sh", "-c", both, tmp_path / "store"])
    assert_nothing_lost(done)
    assert not [s.name for s in trace.spans if "kernspan.unfinished" in s.attributes]
    steps = trace.named("step")
    assert len({step.trace_id for step in steps}) == len(steps) == 2 * 5
    for step in steps:
        assert not step.parent
        members = [span for span in trace.spans if span.trace_id == step.trace_id]
        (call,) = [span for span in members if span.name == "ncclAllReduce"]
        assert call.attributes["nvtx.payload.Message size [bytes]"] == 4096
        assert call.attributes["nvtx.payload.Reduction operation"] == "Sum"
        assert any("AllReduce" in work.name for work in trace.work_under(step))
    starts = [s for s in trace.spans if s.name.startswith("ncclCommInitRank")]
    assert sorted(span.attributes["nvtx.payload.Rank"] for span in starts) == [0, 1]
    assert losses(rig) == []


@pytest.mark.parametrize("unit", GRAPH_UNITS)
@pytest.mark.parametrize("program", ["torch_graphs", "jax_steps"])
def test_a_frameworks_graph_report_is_complete(rig, program, unit):
    done, trace = rig.trace([*FRAMEWORKS, program], f"--cuda-graphs={unit}")
    assert_nothing_lost(done)
    assert any("gpu.graph.id" in span.attributes for span in trace.spans)
    assert losses(rig) == []


@pytest.mark.parametrize("unit", GRAPH_UNITS)
def test_a_graph_report_is_complete_until_a_record_is_removed(rig, unit):
    done, trace = rig.trace([rig.workloads, "no-work"], f"--cuda-graphs={unit}")
    assert_nothing_lost(done)
    assert losses(rig) == []
    roles = {
        name: {call.attributes["gpu.call"] for call in trace.children[span.id]}
        for name in ["empty copies", "failures"]
        for span in trace.named(name)
    }
    assert roles == {"empty copies": {"other"}, "failures": {"other"}}

    for name, launches in [("copies in place", 2), ("replay", 1)]:
        gone = {work.id for work in trace.work_under(trace.named(name)[0])}
        lines = (rig.folder / "t.jsonl").read_text().splitlines()
        messages = [json.loads(line) for line in lines]
        for message in messages:
            for scope in message["resourceSpans"][0]["scopeSpans"]:
                scope["spans"] = [s for s in scope["spans"] if s["spanId"] not in gone]
        (rig.folder / "cut.jsonl").write_text("\n".join(map(json.dumps, messages)))
        expected = f"launches with no record of their device work: {launches}"
        assert losses(rig, "cut.jsonl") == [expected]
