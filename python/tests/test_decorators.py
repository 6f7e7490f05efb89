"""Tasks as decorators of each kind of function."""

import asyncio
import gc
import inspect
import weakref

import pytest
from support import OPS, PHASES, launch


@OPS.task("plain", n=3)
def plain(number: int, *, offset: int = 0) -> int:
    """Its own words."""
    launch(number)
    return number + offset


@OPS.task("tokens")
def tokens(first):
    with OPS.task("step"):
        launch(first)
        sent = yield "a"
        launch(first + 1)
    try:
        yield sent
    except KeyError:
        launch(first + 2)
        yield "caught"
    finally:
        launch(first + 3)
    return "result"


@OPS.task("stream")
async def stream(first):
    try:
        for number in range(first, first + 3):
            await asyncio.sleep(0)
            launch(number)
            assert (yield number) in (None, "sent")
    finally:
        await asyncio.sleep(0)
        launch(first + 3)


def test_a_function_that_was_decorated_before_init(finish):
    assert (plain(1), plain(2, offset=5)) == (1, 7)
    trace = finish()
    assert trace.kernels() == {1: "plain", 2: "plain"}
    assert [span.fields["n"] for span in trace.named("plain")] == [3, 3]


def test_a_wrapper_passes_for_its_function():
    assert (plain.__name__, plain.__doc__) == ("plain", "Its own words.")
    assert str(inspect.signature(plain)) == "(number: int, *, offset: int = 0) -> int"
    assert inspect.isgeneratorfunction(tokens) and inspect.isasyncgenfunction(stream)
    assert inspect.iscoroutinefunction(OPS.task("sleep")(asyncio.sleep))


def test_methods_of_each_kind_and_recursion(finish):
    class Model:
        @OPS.task("method")
        def method(self, depth):
            return self.method(depth - 1) if depth else self.shared()

        @OPS.task("class")
        @classmethod
        def shared(cls):
            return cls.static()

        @OPS.task("static")
        @staticmethod
        def static():
            return 5

    assert Model().method(1) == 5
    assert finish().paths()[-1] == "method/method/class/static"


def test_a_generator_is_current_only_while_it_runs(finish):
    with PHASES.task("request"):
        generator = tokens(10)
        assert next(generator) == "a"
        launch(1)
        with OPS.task("consumer"):
            assert generator.send("sent") == "sent"
            launch(2)
            assert generator.throw(KeyError()) == "caught"
            with pytest.raises(StopIteration, match="result"):
                next(generator)
            launch(3)
        launch(4)
    trace = finish()
    assert trace.kernels() == {
        **dict.fromkeys([1, 4], "request"),
        **dict.fromkeys([2, 3], "request/consumer"),
        **dict.fromkeys([10, 11], "request/tokens/step"),
        **dict.fromkeys([12, 13], "request/tokens"),
    }
    assert trace["tokens"].error is None
    assert "kernspan.async" not in trace["request"].fields | trace["consumer"].fields


def test_a_generator_that_is_dropped_or_fails(finish):
    dropped, failing = tokens(10), tokens(20)
    for generator in (dropped, failing, dropped, failing):
        next(generator)
    with PHASES.task("other request"):
        del dropped
        with pytest.raises(ValueError):
            failing.throw(ValueError("bad"))
        launch(1)
    trace = finish()
    assert [trace.kernels()[n] for n in (1, 13, 23)] == [
        "other request",
        *["tokens"] * 2,
    ]
    assert [span.error for span in trace.named("tokens")] == [None, "ValueError: bad"]


def test_a_generator_keeps_no_item_alive():
    class Tensor:
        pass

    @OPS.task("tensors")
    def tensors():
        yield Tensor()

    generator = tensors()
    reference = weakref.ref(next(generator))
    assert reference() is None


def test_async_generators_that_interleave(finish, run_async):
    @PHASES.task("request")
    async def request(first):
        async for number in stream(first):
            launch(100 + number)
            await asyncio.sleep(0)

    async def main():
        await asyncio.gather(request(10), request(20))

    run_async(main())
    trace = finish()
    for number, path in trace.kernels().items():
        assert path == ("request" if number > 100 else "request/stream")
    traces = [
        {s.trace for s in trace.named("tag") if s.fields["gpu.grid"][0] // 10 % 10 == n}
        for n in (1, 2)
    ]
    assert len(trace.kernels()) == 14
    assert traces == [{span.trace} for span in trace.named("request")]


def test_async_generators_that_are_left_unfinished(finish, run_async, caplog):
    kept = []

    async def main():
        closed, dropped = stream(10), stream(20)
        kept.append(stream(30))
        for generator in (closed, dropped, *kept):
            await anext(generator)
            await generator.asend("sent")
        await closed.aclose()
        del dropped
        gc.collect()
        for _ in range(10):
            await asyncio.sleep(0)

    run_async(main())
    kernels = finish().kernels()
    assert [kernels[number] for number in (13, 23, 33)] == ["stream"] * 3
    assert not caplog.records
