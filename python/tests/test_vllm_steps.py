"""Steps that overlap, as they do under async scheduling on a GPU."""

import sys
import time
from functools import partial

import idle_vllm
import pytest
from support import attributes, launch


@pytest.fixture
def integrations(monkeypatch):
    for name, module in idle_vllm.modules().items():
        monkeypatch.setitem(sys.modules, name, module)
    return "vllm"


def stand_ins(trace, key):
    (request,) = [
        it for it in trace.spans if it.fields.get("gen_ai.response.id") == key
    ]
    return [
        it
        for it in trace.spans
        if it.trace == request.trace and it.scope == "kernspan.batch"
    ]


def test_launches_and_waits_go_to_their_own_steps(finish):
    engine = idle_vllm.Engine()
    request = engine.add("a", 7)
    request.num_computed_tokens = 4
    first = engine.launch({"a": 4}, partial(launch, 1))
    request.num_computed_tokens = 7
    second = engine.launch({"a": 3}, partial(launch, 2))
    engine.finish(first, partial(launch, 11))
    # It is launched before it is known that the request ends in the second.
    third = engine.launch({"a": 1}, partial(launch, 3))
    engine.finish(second, partial(launch, 12), finished=["a"])
    engine.finish(third, partial(launch, 13))
    assert request.trace_headers is None

    trace = finish()
    steps = trace.named("step")
    for kernel in trace.named("tag"):
        number = kernel.fields["gpu.grid"][0]
        assert kernel.trace == steps[number % 10 - 1].trace
        assert trace.path(kernel) == ("step/wait/" if number > 10 else "step/execute/")
    links = [attributes(link) for it in steps for link in it.raw["links"]]
    assert [
        (it["kernspan.batch.phase"], it["kernspan.batch.tokens"]) for it in links
    ] == [("prefill", 4), ("prefill", 3), ("finished", 1)]
    earlier, later = stand_ins(trace, "a")
    assert steps[1].start < steps[0].end and abs(later.start - earlier.end) < 20e6
    assert later.start > steps[1].start


@pytest.mark.parametrize("where", ["device", "host"])
def test_a_prefill_answers_for_its_own_time_and_not_its_neighbours(finish, where):
    engine, long = idle_vllm.Engine(), partial(time.sleep, 0.5)
    engine.add("victim", 1)
    previous = engine.launch({"victim": 1}, partial(time.sleep, 0.005))
    for _ in range(5):
        following = engine.launch({"victim": 1})
        engine.finish(previous, partial(time.sleep, 0.005))
        previous = following
    engine.add("culprit", 900)
    prefill = engine.launch(
        {"victim": 1, "culprit": 900}, long if where == "host" else None
    )
    engine.finish(previous)
    last = engine.launch({"victim": 1, "culprit": 1})
    engine.add("late", 1)
    engine.finish(prefill, long if where == "device" else None)
    late = engine.launch({"late": 1})
    engine.finish(last, finished=["victim", "culprit"])
    engine.finish(late, finished=["late"])

    trace = finish()
    (culprit, _) = stand_ins(trace, "culprit")
    (held_up,) = [it for it in stand_ins(trace, "victim") if it.end - it.start > 0.25e9]
    assert held_up.raw["links"][1]["traceId"] == culprit.trace
    assert (
        held_up.fields["kernspan.batch.mate_ns"] > 0.4e9 < culprit.end - culprit.start
    )
    assert held_up.fields["kernspan.batch.mate_tokens"] == 900
    behind = [
        it
        for it in stand_ins(trace, "late")
        if it.fields.get("kernspan.batch.mate_ns", 0) > 0.4e9
    ]
    assert [trace.path(it) + it.name for it in behind] == [
        "text_completion/queue/behind a step"
    ] * (where == "device")


def test_a_stall_in_a_step_with_a_short_prefill_is_not_that_requests_fault(finish):
    engine = idle_vllm.Engine()
    engine.add("victim", 20)
    for key, seconds in [*((str(it), 0.005) for it in range(5)), ("bystander", 1)]:
        engine.add(key, 20)
        engine.finish(
            engine.launch({"victim": 1, key: 20}), partial(time.sleep, seconds), [key]
        )
    engine.scheduler.update_from_output(None, ["victim"])
    engine.frontend.abort_requests(["victim"])
    stalled = stand_ins(finish(), "victim")[-1]
    assert stalled.fields["kernspan.batch.mate_ns"] < (stalled.end - stalled.start) / 2


def test_a_surprise_switches_the_integration_off_with_one_line(finish, capfd):
    engine = idle_vllm.Engine()
    engine.add("a", 1)
    del engine.scheduler.requests["a"].num_tokens
    for _ in range(3):
        launched = engine.launch({"a": 1})
        assert launched[1].get_output(lambda: "its result") == "its result"
    assert type(vars(idle_vllm.Scheduler)["schedule"]).__name__ == "function"
    (line,) = [it for it in capfd.readouterr().err.splitlines() if "integration" in it]
    assert (
        "the vllm integration is off after AttributeError" in line
        and "num_tokens" in line
    )
    assert "kernspan supports 0.25 to" in line


def test_the_programs_own_exception_passes_unchanged(finish, capfd):
    engine = idle_vllm.Engine()
    engine.add("a", 1)
    for error in (MemoryError("out of memory"), StopIteration(), KeyboardInterrupt()):

        def fail(error=error):
            raise error

        with pytest.raises(type(error)) as caught:
            engine.launch({"a": 1}, fail)
        assert caught.value is error and caught.traceback[-1].name == "fail"
    assert "integration" not in capfd.readouterr().err


def generations(trace):
    return [it.fields for it in trace.spans if "gen_ai.operation.name" in it.fields]


def test_each_sample_of_a_chat_is_a_chat_with_the_reason_that_the_client_gets(finish):
    engine = idle_vllm.Engine()
    for key in ("0_chatcmpl-a", "resp_b", "cmpl-c"):
        engine.add(key, 1)
        state = engine.frontend.request_states.pop(key)
        engine.frontend._update_stats_from_finished(state, "stop", None)
        engine.finish(engine.launch({key: 1}))
    assert [
        (it["gen_ai.operation.name"], *it["gen_ai.response.finish_reasons"])
        for it in generations(finish())
    ] == [("chat", "stop"), ("chat", "stop"), ("text_completion", "stop")]


def test_a_prompt_that_is_streamed_is_one_generation(finish):
    engine = idle_vllm.Engine()
    for tokens in (3, 4):
        engine.add("a", tokens)
        engine.scheduler.requests.clear()  # The scheduler has yet to take it in.
    engine.scheduler.requests["a"] = engine.add("a", 0)
    engine.finish(engine.launch({"a": 7}))
    trace = finish()
    (generation,) = generations(trace)
    assert generation["gen_ai.usage.input_tokens"] == 7 and not trace.named("request")


def test_a_step_that_vllm_drops_does_not_shift_the_later_ones(finish):
    engine = idle_vllm.Engine()
    engine.add("a", 1)
    engine.launch({"a": 1})
    engine.finish(engine.launch({"a": 1}), finished=["a"])
    assert len(finish().named("step")) == 2
