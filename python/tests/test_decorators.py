"""Tasks as decorators of each kind of function."""

import asyncio
import copy
import functools
import gc
import inspect
import pickle
import weakref

import cloudpickle
import kernspan
import pytest
from support import HEADER, OPS, PHASES, Trace, as_program, launch, run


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


def test_a_cached_function_keeps_its_methods(finish):
    class Model:
        @OPS.task("method")
        @functools.lru_cache(maxsize=2)  # noqa: B019
        def square(self, number):
            return number * number

    model = Model()
    assert [model.square(3), model.square(3)] == [9, 9]
    assert model.square.cache_info()[:2] == (1, 1)
    Model.square.cache_clear()
    assert model.square.cache_info().currsize == 0
    assert model.square.cache_parameters()["maxsize"] == 2
    assert finish().paths() == ["method"] * 2


def test_a_cached_method_is_decorated_once_it_is_bound(finish):
    class Model:
        @functools.lru_cache(maxsize=2)  # noqa: B019
        def square(self, number):
            return number * number

    square = OPS.task("bound")(Model().square)
    assert (square(3), finish().paths()) == (9, ["bound"])


def test_a_pickled_task_keeps_its_parents_tracestate(finish):
    task = OPS.task("op", parent={"traceparent": HEADER, "tracestate": "acme=1"})
    with pickle.loads(pickle.dumps(task)):
        pass
    assert finish()["op"].raw["traceState"] == "acme=1"


def test_other_callables_keep_their_methods():
    class Tokenizer:
        def __call__(self, text):
            return text.split()

        def size(self):
            return 7

    tokenizer = OPS.task("op")(Tokenizer())
    assert (tokenizer("a b"), tokenizer.size()) == (["a", "b"], 7)
    dispatch = OPS.task("op")(functools.singledispatch(lambda _: "any"))
    dispatch.register(int, lambda _: "int")
    assert (dispatch(1), dispatch("")) == ("int", "any")


@pytest.mark.parametrize("module", [pickle, cloudpickle])
def test_an_importable_function_is_pickled_by_its_name(module):
    for function in (plain, tokens, stream):
        assert (
            module.loads(module.dumps(function)) is copy.deepcopy(function) is function
        )


def test_each_kind_of_function_is_pickled_by_value(finish):
    class Model:
        @OPS.task("call", i=1, f=0.5, s="é", b=True)
        def __call__(self):
            with PHASES.task("inner"):
                return 1

        @OPS.task("coroutine", shape=(2, 3), parent=HEADER)
        async def coroutine(self):
            return [it async for it in self.stream()]

        @OPS.task("stream")
        async def stream(self):
            for it in self.generator():
                yield it

        @OPS.task("generator", parent=None)
        @staticmethod
        def generator():
            yield 2

    model = copy.deepcopy(cloudpickle.loads(cloudpickle.dumps(Model())))
    assert (model(), asyncio.run(model.coroutine())) == (1, [2])
    trace = finish()
    remote = "00f067aa0ba902b7/coroutine"
    assert trace.paths() == [
        remote,
        f"{remote}/stream",
        "call",
        "call/inner",
        "generator",
    ]
    assert [trace["call"].fields[key] for key in "ifsb"] == [1, 0.5, "é", True]
    assert (trace["coroutine"].fields["shape"], trace["call"].scope) == (
        [2, 3],
        OPS.name,
    )


def test_a_task_is_pickled_only_until_it_is_entered(finish):
    with pickle.loads(pickle.dumps(OPS.task("op"), 0)) as task:
        with pytest.raises(TypeError, match="has been entered; pass a traceparent"):
            pickle.dumps(task)
        with pytest.raises(TypeError, match="of a batch"):
            pickle.dumps(OPS.batch("step", [task]))
    assert finish().paths() == ["op"]


def test_functions_of_a_script_run_in_joblibs_workers(tmp_path):
    def program():
        import functools

        import cloudpickle
        from joblib import Parallel, delayed

        @OPS.task("work")
        def work(number):
            with PHASES.task("inner"):
                return number + 1

        @OPS.task("cached")
        @functools.cache
        def cached():
            return 5

        with kernspan.init(output="t.jsonl"):
            assert Parallel(2)(delayed(work)(n) for n in range(3)) == [1, 2, 3]
            assert cloudpickle.loads(cloudpickle.dumps(cached))() == 5

    run(as_program(program, tmp_path), tmp_path)
    paths = Trace(tmp_path / "t.jsonl").paths()
    assert paths == ["cached", *["work"] * 3, *["work/inner"] * 3]
