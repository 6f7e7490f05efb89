"""Tasks on one thread: names, fields, errors and parents."""

import contextlib
import enum
import gc
import pickle
import re
import sys
import weakref
from pathlib import Path

import kernspan
import numpy as np
import pytest
from support import HEADER, OPS, PHASES, launch


def test_tasks_nest_and_own_their_kernels(finish):
    with PHASES.task("request"):
        with OPS.task("matmul", n=3):
            launch(1)
        launch(2)
    launch(3)
    trace = finish()
    assert trace.paths() == ["request", "request/matmul"]
    assert trace.kernels() == {1: "request/matmul", 2: "request", 3: ""}
    matmul = trace["matmul"]
    assert (matmul.scope, matmul.fields["n"]) == ("llm::op::gpu", 3)
    assert "kernspan.async" not in matmul.fields


def test_any_value_is_a_field(finish):
    class Broken:
        def __str__(self):
            raise ValueError

    class Shouting(str):
        pass

    cases = {
        "flag": (True, True),
        "negative": (-7, -7),
        "huge": (1 << 70, str(1 << 70)),
        "ratio": (0.5, 0.5),
        "text": ('é"\n\x1b', 'é"\n\x1b'),
        "subclass": (Shouting("a"), "a"),
        "shape": ((2, 3), [2, 3]),
        "mixed": ([1, 0.5], [1.0, 0.5]),
        "words": (["a"], ["a"]),
        "numpy int": (np.int32(4), 4),
        "numpy float": (np.float32(0.25), 0.25),
        "numpy bool": (np.True_, True),
        "path": (Path("/a"), "/a"),
        "member": (enum.Enum("Kind", "PREFILL").PREFILL, "PREFILL"),
        "broken": (Broken(), "<unprintable Broken>"),
        "name": ("is no clash", "is no clash"),
    }
    given = {key: value for key, (value, _) in cases.items()}
    with OPS.task("op", **given, nothing=None, late=1) as task:
        task.record(late=2, **{"gen_ai.request.model": "minilm"})
    fields = finish()["op"].fields
    for key, (_, expected) in cases.items():
        assert (fields[key], type(fields[key])) == (expected, type(expected)), key
    assert (fields["late"], fields["gen_ai.request.model"]) == (2, "minilm")
    assert "nothing" not in fields


def test_text_that_is_not_unicode_is_kept_readable(finish):
    with OPS.task("file \udcff", path="a\udcffb"):
        pass
    (span,) = finish().markers
    assert re.fullmatch("file \ufffd+", span.name)
    assert re.fullmatch("a\ufffd+b", span.fields["path"])


def test_more_names_than_are_interned_all_arrive(finish):
    names = [f"request {number}" for number in range(9000)] + ["long" * 100]
    for name in names:
        with OPS.task(name):
            pass
    assert finish().paths() == sorted(names)


def test_an_exception_is_recorded_and_passes_unchanged(finish):
    error = KeyError("weights")
    with pytest.raises(KeyError) as caught, PHASES.task("request"), OPS.task("op"):
        raise error
    assert caught.value is error
    trace = finish()
    assert trace["request"].error == trace["op"].error == "KeyError: 'weights'"
    event = trace["op"].events["exception"]
    assert (event["exception.type"], event["exception.message"]) == (
        "KeyError",
        "'weights'",
    )
    assert "raise error" in event["exception.stacktrace"]


def test_a_long_stack_trace_keeps_its_end(finish):
    with pytest.raises(ValueError), OPS.task("op"):
        raise ValueError("x" * 10_000 + " the end")
    stack = finish()["op"].events["exception"]["exception.stacktrace"]
    assert stack.endswith("the end\n")


@pytest.mark.parametrize("kind", [KeyboardInterrupt, GeneratorExit, StopIteration])
def test_an_interruption_is_no_failure(finish, kind):
    with pytest.raises(kind), OPS.task("op"):
        raise kind
    assert finish()["op"].error is None


def test_fail_takes_a_message_or_an_exception(finish):
    with OPS.task("a") as task:
        task.fail("out of memory")
    with OPS.task("b") as task:
        task.fail(TimeoutError())
        with pytest.raises(TypeError, match="not int"):
            task.fail(3)
    trace = finish()
    assert (trace["a"].error, trace["b"].error) == ("out of memory", "TimeoutError")


def test_a_named_parent_replaces_the_current_one(finish):
    with PHASES.task("first") as first:
        assert kernspan.traceparent() == first.traceparent
    with PHASES.task("second"):
        for name, parent in [("a", first), ("b", first.traceparent), ("root", None)]:
            with OPS.task(name, parent=parent):
                pass
        with OPS.task("remote", parent=HEADER), OPS.task("inner"):
            launch(1)
        with OPS.task("bad header", parent="00-junk"):
            pass
        launch(2)
    trace = finish()
    assert trace.paths() == [
        "00f067aa0ba902b7/remote",
        "00f067aa0ba902b7/remote/inner",
        "bad header",
        "first",
        "first/a",
        "first/b",
        "root",
        "second",
    ]
    assert trace["inner"].trace == HEADER.split("-")[1]
    assert "parent" not in trace["a"].fields
    assert trace.kernels() == {1: "00f067aa0ba902b7/remote/inner", 2: "second"}


def test_tasks_may_end_in_any_order(finish):
    with PHASES.task("request"):
        first, second = OPS.task("first").__enter__(), OPS.task("second").__enter__()
        first.__exit__(None, None, None)
        launch(1)
        second.__exit__(None, None, None)
        second.__exit__(None, None, None)
        launch(2)
    assert finish().kernels() == {1: "request/first/second", 2: "request"}


def test_a_task_works_through_its_class(finish):
    with pytest.raises(ValueError), contextlib.ExitStack() as stack:
        stack.enter_context(OPS.task("op", a=1, b="two", c=0.5, d=True)).record(self=5)
        raise ValueError
    span = finish()["op"]
    assert [span.fields[key] for key in (*"abcd", "self")] == [1, "two", 0.5, True, 5]
    assert span.error == "ValueError"
    with pytest.raises(TypeError):
        kernspan.Task()


def test_events_counters_and_thread_names(finish):
    kernspan.name_thread("decoder")
    with PHASES.task("decode"):
        PHASES.event("first token", id=17)
    kernspan.name_thread("")
    for value in (3, 0.5, np.int64(4)):
        PHASES.counter("queue length", value)
    trace = finish()
    assert trace["decode"].events == {"first token": {"id": 17}}
    assert trace["decode"].fields["thread.name"] == "decoder"
    samples = [it for span in trace.named("queue length") for it in span.raw["events"]]
    values = [float(*it["attributes"][0]["value"].values()) for it in samples]
    assert values == [3, 0.5, 4]


def test_nothing_begins_in_a_pause(finish):
    with PHASES.task("request"):
        kernspan.pause()
        with OPS.task("unseen") as unseen:
            kernspan.resume()
            with OPS.task("seen"), OPS.task("named", parent=unseen):
                pass
    assert finish().paths() == ["request", "request/named", "request/seen"]


def test_tasks_too_deep_are_counted_and_the_rest_survive(tmp_path):
    def descend(depth):
        with OPS.task("level"):
            return depth and descend(depth - 1)

    with kernspan.init(output=tmp_path / "t.jsonl") as session:
        descend(299)
        descend(0)
    totals = session.shutdown()
    assert (totals.exported, totals.dropped_by_cause) == (201, {"too_deep": 100})


@pytest.mark.parametrize("is_on", [False, True])
def test_misuse_is_the_same_error_on_and_off(request, is_on):
    if is_on:
        request.getfixturevalue("finish")
    for misuse, message in [
        (lambda: OPS.task(), "takes a name"),
        (lambda: OPS.task("a", 3), "by keyword"),
        (lambda: OPS.task(len), "must be a str"),
        (lambda: OPS.task("a", parent=3), "not int"),
        (lambda: OPS.task("a")(int), "decorates a function"),
        (lambda: OPS.counter("a", "3"), "not str"),
        (lambda: OPS.queued(request=None), "no argument 'request'"),
        (lambda: OPS.batch("a", [3]), "not int"),
    ]:
        with pytest.raises(TypeError, match=message):
            misuse()
    with pytest.raises(ValueError, match="needs a name"):
        kernspan.Domain("")
    with OPS.task("once") as task:
        assert (task.traceparent is not None) == is_on
    with pytest.raises(RuntimeError, match="entered once"), task:
        pass


def test_a_task_keeps_nothing_alive(finish):
    class Tensor:
        pass

    def use():
        for number in range(1000):
            with (
                PHASES.task("a", parent=None),
                OPS.task("b", n=1000 + number, s=f"{number}"),
            ):
                pass

    value = Tensor()
    reference = weakref.ref(value)
    with OPS.task("op", value=value):
        del value
        assert reference() is None
    use()
    gc.collect()
    before = sys.getallocatedblocks()
    use()
    assert sys.getallocatedblocks() - before < 50


def test_a_field_may_itself_use_markers(finish):
    class Busy:
        def __str__(self):
            with OPS.task("inside str"):
                return "text"

    with PHASES.task("request"), OPS.task("op", value=Busy()):
        pass
    assert finish().paths() == ["request", "request/inside str", "request/op"]


def test_a_domain_can_be_pickled():
    assert repr(pickle.loads(pickle.dumps(OPS))) == "Domain('llm::op::gpu')"


def test_the_standard_names_are_those_of_the_rust_sdk():
    source = (Path(__file__).parents[2] / "sdk/src/names.rs").read_text()
    expected = dict(re.findall(r'pub const (\w+): &str = "(.*)";', source))
    assert {k: v for k, v in vars(kernspan.names).items() if k.isupper()} == expected
