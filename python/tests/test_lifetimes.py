"""The current task follows the task's life, through whichever contexts and threads."""

import asyncio
import contextlib
import contextvars
import functools
import itertools
import os
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio.to_thread
import kernspan
import pytest
import uvicorn
from fastapi import BackgroundTasks, Depends, FastAPI
from fastapi.responses import StreamingResponse
from support import OPS, PHASES, Trace, launch


def mark(name):
    with OPS.task(name):
        pass


def tokens(name="stream", first=0):
    with PHASES.task(name):
        for number in range(1, 4):
            mark(f"{name} token")
            if first:
                launch(first + number)
            yield "x"


async def async_tokens(name="stream"):
    with PHASES.task(name):
        try:
            for _ in range(3):
                await asyncio.sleep(0)
                mark(f"{name} token")
                yield "x"
        finally:
            mark("cleanup")


def whole(parent, name="stream"):
    return [f"{parent}{name}", *[f"{parent}{name}/{name} token"] * 3]


@pytest.mark.parametrize("pause", [0, 0.01])
def test_a_generator_that_the_loop_closes(finish, run_async, pause):
    async def main():
        with PHASES.task("request"):
            async for _ in async_tokens():
                break
            if pause:
                await asyncio.sleep(pause)
            launch(1)
            mark("after")
        mark("next")
        await asyncio.sleep(0.01)

    run_async(main())
    trace = finish()
    inside = ["", "/after", "/stream", "/stream/cleanup", "/stream/stream token"]
    assert trace.paths() == ["next", *[f"request{it}" for it in inside]]
    assert trace.kernels() == {1: "request"}


@pytest.mark.parametrize("way", ["plain", "eager", "init in the loop", "no patches"])
def test_a_generator_that_another_task_finishes(tmp_path, way):
    if way == "eager" and sys.version_info < (3, 12):
        pytest.skip("eager tasks are newer")
    options = {"integrations": "none"} if way == "no patches" else {}
    start = functools.partial(kernspan.init, output=tmp_path / "t.jsonl", **options)

    def prime():
        generator = tokens()
        next(generator)
        return generator

    async def finish_off(generator):
        generator.close() if way == "no patches" else list(generator)

    async def request():
        with PHASES.task("request"):
            await asyncio.create_task(finish_off(prime()))
            await asyncio.create_task(asyncio.to_thread(mark, "after"))

    async def main():
        if way == "eager":
            asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
            await asyncio.create_task(request())
        with start() if way == "init in the loop" else contextlib.nullcontext():
            await request()

    with contextlib.nullcontext() if way == "init in the loop" else start():
        asyncio.run(main())
    trace = Trace(tmp_path / "t.jsonl")
    assert {trace.path(span) for span in trace.named("after")} == {"request/"}


def test_a_generator_that_is_finished_in_a_copy_run_by_hand(finish):
    generator = tokens()
    next(generator)
    contextvars.copy_context().run(list, generator)
    mark("next")
    assert finish().paths() == ["next", *whole("")]


@contextlib.contextmanager
def helper(name):
    with PHASES.task(name):
        yield


@pytest.mark.parametrize("task", [PHASES.task, helper], ids=["with", "helper"])
def test_a_generator_that_outlives_its_request(finish, task):
    generator = tokens()
    with task("request"):
        next(generator)
    assert kernspan.traceparent() is None
    launch(1)
    next(generator)
    with task("next"):
        launch(2)
    generator.close()
    trace = finish()
    assert trace.paths() == ["next", "request", *whole("request/")[:3]]
    assert trace.kernels() == {1: "", 2: "next"}


def test_a_generator_that_ends_inside_its_consumers_task(finish):
    generator = tokens()
    next(generator)
    with OPS.task("consumer"):
        generator.close()
        launch(1)
    launch(2)
    assert finish().kernels() == {1: "stream/consumer", 2: ""}


class Iterator:
    def __init__(self, inner):
        self.inner = inner

    def __next__(self):
        return next(self.inner)


def relay(inner):
    yield from inner


@pytest.mark.parametrize(
    "job",
    [
        lambda it: (next, it),
        lambda it: (it.__next__,),
        lambda it: (lambda: next(it),),
        lambda it: (functools.partial(it.send, None),),
        lambda it: (next, relay(it)),
        lambda it: (next, Iterator(it)),
        lambda it: (next, itertools.chain([], map(str, it))),
    ],
    ids=["next", "method", "lambda", "partial", "relay", "class", "itertools"],
)
def test_generators_that_take_turns_in_a_pool(finish, job):
    jobs = [job(tokens("a", 10)), job(tokens("b", 20))]
    with ThreadPoolExecutor(2) as pool, PHASES.task("request"):
        for work in jobs * 4:
            pool.submit(*work).exception()
            pool.submit(mark, "other").result()
    trace = finish()
    streams = [*whole("request/", "a"), *whole("request/", "b")]
    assert trace.paths() == ["request", *streams, *["request/other"] * 8]
    assert trace.kernels() == {
        **dict.fromkeys([11, 12, 13], "request/a"),
        **dict.fromkeys([21, 22, 23], "request/b"),
    }


def test_steps_that_each_end_in_the_next_job(finish):
    def steps():
        with PHASES.task("stream"):
            for _ in range(4):
                with OPS.task("step"):
                    yield True

    async def main():
        generator = steps()
        next(generator)
        while await asyncio.to_thread(next, generator, False):
            pass
        mark("next")

    asyncio.run(main())
    assert finish().paths() == ["next", "stream", *["stream/step"] * 4]


def test_a_job_does_not_join_a_generator_that_it_could_only_reach(finish):
    class Server:
        def handle(self):
            mark("other")

    server = Server()
    server.stream = tokens()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(next, server.stream).result()
        pool.submit(server.handle).result()
        pool.submit(list, server.stream).result()
    assert finish().paths() == ["other", *whole("")]


def test_generators_that_get_a_task_or_thread_for_each_item(finish, run_async):
    async def fetch(generator):
        return await anext(generator, None)

    ways = {
        "a": (async_tokens, lambda it: asyncio.ensure_future(anext(it, None))),
        "b": (async_tokens, lambda it: asyncio.create_task(fetch(it))),
        "c": (tokens, lambda it: asyncio.to_thread(next, it, None)),
        "d": (tokens, lambda it: anyio.to_thread.run_sync(next, it, None)),
    }

    async def request(name):
        make, step = ways[name]
        generator = make(name)
        while await step(generator):
            mark("consumer")

    async def main():
        await asyncio.gather(*map(request, ways))

    run_async(main())
    streams = [path for name in ways for path in whole("", name)]
    others = ["a/cleanup", "b/cleanup", *["consumer"] * 12]
    assert finish().paths() == sorted(streams + others)


@pytest.mark.parametrize("thread_then", ["waits", "goes on", "ends", "has ended"])
def test_a_task_that_ends_on_another_thread_has_its_own_length(finish, thread_then):
    launch(99)
    generator, begun, go_on = tokens(), threading.Event(), threading.Event()

    def worker():
        next(generator)
        begun.set()
        if thread_then != "has ended":
            go_on.wait()
        if thread_then == "goes on":
            launch(1)
            PHASES.event("later")

    thread = threading.Thread(target=worker)
    thread.start()
    thread.join() if thread_then == "has ended" else begun.wait()
    mark("before")
    with pytest.raises(ValueError):
        generator.throw(ValueError())
    mark("after")
    if thread_then != "waits":
        time.sleep(0.4 * (thread_then == "goes on"))
        go_on.set()
        thread.join()
    trace = finish()
    go_on.set()
    stream = trace["stream"]
    assert trace["before"].end <= stream.end <= trace["after"].start
    assert (stream.error, list(stream.events)) == ("ValueError", ["exception"])
    if thread_then == "goes on":
        assert (trace.kernels()[1], trace["later"].parent) == ("", None)


def test_background_work_keeps_its_request_and_later_callbacks_do_not(
    finish, run_async
):
    async def background():
        await asyncio.sleep(0.01)
        await asyncio.gather(asyncio.to_thread(mark, "background"))

    async def main():
        loop, (reader, writer) = asyncio.get_running_loop(), socket.socketpair()
        started, left = [], asyncio.Queue()

        async def serve(name):
            mark(name)
            left.put_nowait(name)

        def react(name):
            if name == "reader":
                reader.recv(1)
            started.append(loop.create_task(serve(name)))

        with reader, writer, PHASES.task("server"):
            with PHASES.task("request"):
                started.append(asyncio.create_task(background()))
                loop.call_soon(react, "soon")
                loop.call_later(0.001, react, "timer")
                loop.add_reader(reader, react, "reader")
                loop.add_signal_handler(signal.SIGUSR1, react, "signal")
            writer.send(b"x")
            os.kill(os.getpid(), signal.SIGUSR1)
            for _ in range(4):
                await left.get()
            await asyncio.gather(*started)
            loop.remove_reader(reader)
            loop.remove_signal_handler(signal.SIGUSR1)

    run_async(main())
    inside = [
        "reader",
        "request",
        "request/background",
        "request/soon",
        "signal",
        "timer",
    ]
    assert finish().paths() == ["server", *[f"server/{it}" for it in inside]]


def test_tasks_that_each_start_the_next_keep_no_forebears(finish):
    async def link(left, done):
        with OPS.task("link"):
            if left:
                asyncio.create_task(link(left - 1, done))
                await asyncio.sleep(0)
            else:
                done.set_result(sys.getrefcount(kernspan.Task))

    async def main():
        done = asyncio.Future()
        await link(500, done)
        return await done

    # Each instance holds a count of its class.
    assert asyncio.run(main()) - sys.getrefcount(kernspan.Task) < 10


def application():
    app = FastAPI()

    @app.middleware("http")
    async def pass_on(request, call_next):
        return await call_next(request)

    def session():
        with PHASES.task("session"):
            yield
            mark("commit")

    async def lease():
        with PHASES.task("lease"):
            yield

    @app.post("/", dependencies=[Depends(session), Depends(lease)])
    def endpoint(body: list[str], background: BackgroundTasks):
        mark("endpoint")
        background.add_task(mark, "background")
        return StreamingResponse(tokens())

    async def traced(scope, receive, send):
        with PHASES.task("request"):
            await app(scope, receive, send)
            # The connection's next request begins meanwhile.
            await asyncio.sleep(0.05)

    return traced


def test_requests_to_fastapi_on_connections_that_are_kept_alive(finish, run_async):
    # So large that the server stops reading, and starts again from inside the request.
    body = f'["{"x" * 300_000}"]'
    head = f"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n"
    message = f"{head}Content-Type: application/json\r\n\r\n{body}".encode()

    async def client(address):
        reader, writer = await asyncio.open_connection(*address)
        for _ in range(3):
            writer.write(message)
            assert b"200 OK" in await reader.readuntil(b"\r\n0\r\n\r\n")
        writer.close()

    config = uvicorn.Config(application(), log_config=None, lifespan="off")
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)

    async def main():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            with PHASES.task("startup"):
                await server.startup([listener])
            await asyncio.gather(*(client(listener.getsockname()) for _ in range(3)))
            await server.shutdown()

    run_async(main())
    lease = ["", "/background", "/endpoint", *whole("/")]
    each = ["", "/session", "/session/commit", *[f"/session/lease{it}" for it in lease]]
    assert finish().paths() == sorted([f"request{it}" for it in each] * 9 + ["startup"])
