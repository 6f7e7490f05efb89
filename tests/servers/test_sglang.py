"""Real SGLang on the CPU, under nothing but `kernspan run --keep slow`."""

import os
import random
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import serving
from support import Trace

SERVE = [
    *(sys.executable, "-m", "sglang.launch_server", f"--model-path={serving.MODEL}"),
    *("--served-model-name=m", "--device=cpu", "--dtype=float32"),
    *("--attention-backend=torch_native", "--chunked-prefill-size=512"),
    *("--max-total-tokens=1024", "--decode-log-interval=1"),
]
KERNELS = Path(__file__).with_name("sglang_on_cpu")


def serve(folder, launcher=()):
    return serving.Server(
        [*launcher, *SERVE],
        folder / "log",
        PYTHONPATH=f"{KERNELS}:{os.environ['PYTHONPATH']}",
        OMP_NUM_THREADS="1",
        # It then admits more than its cache can hold to the end.
        SGLANG_CLIP_MAX_NEW_TOKENS_ESTIMATION="1",
        SGLANG_HOST_IP="127.0.0.1",
        SGLANG_USE_CPU_ENGINE="1",
    )


def ask(server):
    text = "Xylophones of Zanzibar " * 10
    return [
        server.chat("Who plays the xylophone?", 8),
        server.complete(text, 6, stream=False),
        server.complete(text, 6, stream=False),
    ]


def retraction(server, chance, pool):
    """Two requests outgrow the cache. Gives the later one, and the earlier."""
    later = []

    def complete(length, tokens, **options):
        # It reserves room for an answer of an exact length, and not for this.
        endless = {"ignore_eos": False, "logit_bias": {"2": -100}}
        prompt = serving.prompt(chance, length)
        return server.complete(prompt, tokens, **endless, **options)

    def on_piece(count):
        if count == 2:
            later.append(pool.submit(complete, 480, 40))

    earlier = complete(490, 60, on_piece=on_piece)
    return later[0].result(), earlier


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("sglang"), random.Random(0)
    file = folder / "trace.jsonl"
    with serve(folder, serving.traced(file)) as server, ThreadPoolExecutor(1) as pool:
        it = SimpleNamespace(file=file, answers=ask(server))
        it.ordinary = serving.ordinary(server, chance, 24)
        it.held_up, it.long = serving.long_prefill(server, chance)
        early = pool.submit(server.complete, serving.prompt(chance, 900), 2)
        time.sleep(0.3)
        it.late, it.early = server.complete([1000] * 10, 8), early.result()
        it.retracted, it.holder = retraction(server, chance, pool)
        it.aborted = server.complete([1000] * 10, 500, on_piece=lambda n: n == 3)
        it.samples = server.complete([1000] * 5, 2, n=2)
        time.sleep(3)
    assert not server.complaints()
    it.trace, it.log = Trace(file), server.log.read_text()
    it.spans = lambda answer: [s for s in it.trace.spans if s.trace == answer.trace]
    it.generations = lambda answer: [
        s.fields for s in it.spans(answer) if "gen_ai.operation.name" in s.fields
    ]
    return it


def test_the_answers_are_those_without_us(run, tmp_path):
    with serve(tmp_path) as server:
        untraced = ask(server)
    assert [(it.status, it.text, it.usage) for it in run.answers] == [
        (200, it.text, it.usage) for it in untraced
    ]
    assert all(it.text for it in untraced)


def test_each_request_is_one_tree_with_its_counts_and_no_text(run):
    for answer in [*run.answers, *run.ordinary, run.long, run.retracted, run.samples]:
        root, *rest = spans = run.spans(answer)
        assert (root.parent, root.raw["kind"]) == (serving.CLIENT_SPAN, 2)
        assert {"preprocess", "queue", "prefill", "decode"} <= {it.name for it in rest}
        assert {it.parent for it in rest} <= {it.id for it in spans}
        assert all(root.start <= it.start for it in rest)
    for answer in run.answers:
        (fields,) = run.generations(answer)
        assert (
            fields["gen_ai.usage.input_tokens"],
            fields["gen_ai.usage.output_tokens"],
        ) == (answer.usage["prompt_tokens"], answer.usage["completion_tokens"])
        assert fields["kernspan.longest_gap_ns"] > 0
    chat, _, again = (run.generations(it)[0] for it in run.answers)
    assert (chat["gen_ai.operation.name"], chat["gen_ai.request.model"]) == (
        "chat",
        "m",
    )
    assert (
        again["gen_ai.usage.cache_read.input_tokens"]
        == again["gen_ai.usage.input_tokens"] - 1
    )
    (aborted,) = run.generations(run.aborted)
    assert aborted["gen_ai.response.finish_reasons"] == ["abort"]
    # SGLang's clean-up of the request sleeps for longer.
    root = run.spans(run.aborted)[0]
    assert (root.end - root.start) / 1e9 < run.aborted.times[-1] + 1.5
    assert not [it.name for it in run.trace.spans if "kernspan.unfinished" in it.fields]
    assert "ylophone" not in run.file.read_text()


def test_steps_have_the_members_and_tokens_that_the_scheduler_logs(run):
    pattern = r"Prefill batch, #new-seq: (\d+), #new-token: (\d+)|Decode batch, #running-req: (\d+)"
    logged = [
        (int(members or decoding), int(tokens or decoding))
        for members, tokens, decoding in re.findall(pattern, run.log)
    ]
    assert len(logged) > 100 and logged == [
        (it.fields["kernspan.batch.members"], it.fields["kernspan.batch.tokens"])
        for it in run.trace.named("step")
    ]


def test_a_long_prefill_is_named_for_a_running_request_and_for_one_that_arrives(run):
    for victim, culprit in (run.held_up, run.long), (run.late, run.early):
        first = serving.explain(run.file, victim.trace, "--json")[0]
        assert (first["kind"], first["trace_id"]) == ("batch_mate", culprit.trace)
        assert run.spans(victim)[0].fields["kernspan.kept"] == "slow"


def test_a_retraction_is_a_preemption_by_the_holder_of_the_cache(run):
    assert run.generations(run.retracted)[0]["kernspan.preemptions"] == 1
    assert "recompute" in {it.name for it in run.spans(run.retracted)}
    first = serving.explain(run.file, run.retracted.trace, "--json")[0]
    assert (first["kind"], first["trace_id"]) == ("preempted", run.holder.trace)
