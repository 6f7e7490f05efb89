"""Real `transformers serve` on the CPU, under nothing but `kernspan run --keep slow`."""

import sys
import time
from pathlib import Path

import pytest
import serving
from support import Trace

SERVE = [
    str(Path(sys.executable).with_name("transformers")),
    "serve",
    serving.MODEL,
    "--device=cpu",
    "--dtype=float32",
]
MODES = {
    "one at a time": [],
    "continuous batching": [
        "--continuous-batching",
        "--cb-num-blocks=64",
        "--cb-max-batch-tokens=32",
    ],
}
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}
QUESTIONS = [f"Count from {number} to 100 in words." for number in range(4)]


def ask(server):
    def chat(number):
        return server.chat(
            QUESTIONS[number],
            6 + number,
            model=serving.MODEL,
            **(STREAMED if number % 2 == 0 else {}),
        )

    return serving.together(chat, range(len(QUESTIONS)))


@pytest.mark.parametrize("mode", MODES)
def test_each_request_has_its_own_trace_and_the_same_answer(tmp_path, mode):
    command, file = SERVE + MODES[mode], tmp_path / "trace.jsonl"
    with serving.Server([*serving.traced(file), *command], tmp_path / "log") as server:
        answers = ask(server)
        leaves = {
            "model": serving.MODEL,
            "stream": True,
            "on_piece": lambda count: count == 3,
        }
        aborted = server.chat(QUESTIONS[0], 400, **leaves)
        time.sleep(2)
    assert not server.complaints()
    with serving.Server(command, tmp_path / "untraced") as server:
        assert [(it.status, it.text) for it in answers] == [
            (200, it.text) for it in ask(server)
        ]

    trace = Trace(file)
    assert not [it.name for it in trace.spans if "kernspan.unfinished" in it.fields]
    for answer in [*answers, aborted]:
        root, *rest = spans = [it for it in trace.spans if it.trace == answer.trace]
        assert (root.name, root.parent) == (
            "POST /v1/chat/completions",
            serving.CLIENT_SPAN,
        )
        assert {"preprocess", "queue", "prefill", "decode"} <= {it.name for it in rest}
        assert {it.parent for it in rest} <= {it.id for it in spans}
        (fields,) = [it.fields for it in rest if "gen_ai.operation.name" in it.fields]
        assert fields["gen_ai.response.time_to_first_chunk"] > 0
        assert not [it.error for it in spans if it.error]
        if answer is aborted:
            assert 0 < fields["gen_ai.usage.output_tokens"] < 100
            continue
        assert (
            answer.text
            and fields["gen_ai.usage.input_tokens"] == answer.usage["prompt_tokens"]
        )
        assert fields["gen_ai.usage.output_tokens"] == answer.usage["completion_tokens"]
        if mode == "continuous batching":
            for name, count in (
                ("prefill", answer.usage["prompt_tokens"]),
                ("decode", answer.usage["completion_tokens"] - 1),
            ):
                assert (
                    sum(
                        it.fields["kernspan.batch.tokens"]
                        for it in rest
                        if it.name == name
                    )
                    == count
                )
    members = [it.fields["kernspan.batch.members"] for it in trace.named("step")]
    assert (max(members, default=0) > 1) == (mode == "continuous batching")


def test_a_request_that_loses_its_place_in_a_batch_is_preempted(tmp_path):
    program = f"""
import transformers as t
model = t.AutoModelForCausalLM.from_pretrained({serving.MODEL!r}, dtype="float32")
options = t.GenerationConfig(max_new_tokens=40, do_sample=False, eos_token_id=-1, pad_token_id=0)
batching = t.ContinuousBatchingConfig(num_blocks=6, block_size=32, max_batch_tokens=128)
prompts = [list(range(100 * n, 100 * n + 28)) for n in range(1, 5)]
results = model.generate_batch(prompts, options, continuous_batching_config=batching)
print([len(it.generated_tokens) for it in results.values()])
try:
    model.init_continuous_batching(options, batching).add_request([1], eos_token_id=0.5)
except TypeError:
    pass
"""
    assert (
        serving.run(
            [*serving.traced(tmp_path / "t.jsonl"), sys.executable, "-c", program]
        )
        == "[40, 40, 40, 40]\n"
    )
    trace = Trace(tmp_path / "t.jsonl")
    *generations, refused = (
        it.fields for it in trace.named(f"text_completion {serving.MODEL}")
    )
    assert refused["error.type"] == "TypeError"
    assert [it["gen_ai.usage.output_tokens"] for it in generations] == [40] * 4
    assert (
        sum(it["kernspan.preemptions"] for it in generations)
        == len(trace.named("preempted"))
        > 0
    )
    assert trace.named("recompute")


def test_generate_on_a_thread_of_its_own_stays_in_the_request(tmp_path):
    program = f"""
import threading, flask, transformers as t
model = t.AutoModelForCausalLM.from_pretrained({serving.MODEL!r}, dtype="float32")
tokenizer, app = t.AutoTokenizer.from_pretrained({serving.MODEL!r}), flask.Flask("app")

@app.get("/stream")
def stream():
    streamer, inputs = t.TextIteratorStreamer(tokenizer), tokenizer("Count: 1, 2,", return_tensors="pt")
    threading.Thread(target=lambda: model.generate(**inputs, streamer=streamer, max_new_tokens=4)).start()
    return streamer

print(app.test_client().get("/stream").text)
"""
    file = tmp_path / "t.jsonl"
    assert "3" in serving.run([*serving.traced(file), sys.executable, "-c", program])
    trace = Trace(file)
    (root,) = trace.named("GET /stream")
    (generation,) = trace.named(f"text_completion {serving.MODEL}")
    assert generation.parent == root.id
