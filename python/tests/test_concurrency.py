"""Threads, pools and event loops: each kernel goes to its own request."""

import asyncio
import contextvars
import logging
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anyio.to_thread
import kernspan
import pytest
from support import OPS, PHASES, Trace, launch


def test_requests_that_interleave_on_one_thread(finish, run_async):
    async def request(number):
        with PHASES.task(f"request {number}"):
            await asyncio.sleep(0)
            launch(number)
            with OPS.task("decode") as decode:
                await asyncio.sleep(0.001 * (number % 5))
                decode.record(number=number)
                OPS.event("token")
                launch(1000 + number)
                with OPS.task("matmul"):
                    launch(2000 + number)
            launch(3000 + number)
        await asyncio.sleep(0)
        launch(4000 + number)

    # More than a thread's stack holds.
    numbers = range(1, 251)

    async def main():
        await asyncio.gather(*map(request, numbers))

    run_async(main())
    trace, expected = finish(), {}
    for number in numbers:
        path = f"request {number}"
        paths = [path, f"{path}/decode", f"{path}/decode/matmul", path, ""]
        expected |= {1000 * index + number: it for index, it in enumerate(paths)}
    assert trace.kernels() == expected
    for decode in trace.named("decode"):
        assert trace.path(decode) == f"request {decode.fields['number']}/"
        assert decode.fields["kernspan.async"] and "token" in decode.events
    assert not any("kernspan.async" in it.fields for it in trace.named("matmul"))


def test_whatever_a_task_starts_is_its_child(finish, run_async):
    async def later(number):
        await asyncio.sleep(0)
        launch(number)

    def marked(number):
        launch(number)
        with OPS.task("marked"):
            launch(number + 1)
        launch(number + 2)

    async def main():
        loop = asyncio.get_running_loop()
        starts = [
            lambda: asyncio.create_task(later(1)),
            lambda: asyncio.gather(later(2)),
            lambda: loop.call_soon(launch, 3) and asyncio.sleep(0),
            lambda: loop.call_later(0.002, launch, 4) and asyncio.sleep(0.02),
            lambda: loop.run_in_executor(None, marked, 10),
            lambda: asyncio.to_thread(marked, 20),
            lambda: anyio.to_thread.run_sync(marked, 30),
        ]
        with PHASES.task("request"):
            for start in starts:
                with OPS.task("op"):
                    await start()
            with OPS.task("ended"):
                forgotten = asyncio.create_task(later(5))
            with OPS.task("unseen copy"):
                direct = asyncio.Task(later(6))
        await asyncio.gather(forgotten, direct)
        await loop.run_in_executor(None, launch, 7)

    run_async(main())
    assert finish().kernels() == {
        **dict.fromkeys([1, 2, 3, 4, 10, 12, 20, 22, 30, 32], "request/op"),
        **dict.fromkeys([11, 21, 31], "request/op/marked"),
        5: "request/ended",
        6: "request",
        7: "",
    }


def test_a_loop_inside_a_task(finish, run_async):
    async def main():
        await asyncio.sleep(0)
        launch(1)

    with PHASES.task("program"):
        run_async(main())
        launch(2)
    launch(3)
    assert finish().kernels() == {1: "program", 2: "program", 3: ""}


def test_a_thread_hands_a_coroutine_to_a_loop(finish, run_async):
    async def served():
        launch(1)

    def client(loop):
        with PHASES.task("client"):
            asyncio.run_coroutine_threadsafe(served(), loop).result()

    async def main():
        await asyncio.to_thread(client, asyncio.get_running_loop())

    run_async(main())
    assert finish().kernels() == {1: "client"}


def test_a_cancelled_request_cleans_up_in_its_own_trace(finish, run_async):
    @PHASES.task("cancelled")
    async def request():
        try:
            await asyncio.Event().wait()
        finally:
            launch(1)

    async def main():
        task = asyncio.create_task(request())
        await asyncio.sleep(0)
        with PHASES.task("canceller"):
            task.cancel()
            await asyncio.wait([task])

    run_async(main())
    trace = finish()
    assert (trace.kernels(), trace["cancelled"].error) == ({1: "cancelled"}, None)


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks are newer")
def test_eager_tasks(finish):
    async def child(number):
        with OPS.task(f"child {number}"):
            launch(number)
            await asyncio.sleep(0)
            launch(number + 1)

    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        with PHASES.task("request"):
            task = asyncio.create_task(child(10))
            launch(1)
            await task

    asyncio.run(main())
    children = dict.fromkeys([10, 11], "request/child 10")
    assert finish().kernels() == {1: "request", **children}


def test_a_session_that_starts_inside_a_running_loop(tmp_path, run_async):
    async def main():
        with kernspan.init(output=tmp_path / "t.jsonl"), PHASES.task("request"):
            await asyncio.sleep(0)
            launch(1)

    run_async(main())
    assert Trace(tmp_path / "t.jsonl").kernels() == {1: "request"}


def test_asyncio_still_names_a_slow_task_and_a_failed_callback(finish, caplog):
    def failing():
        raise ValueError

    async def dawdle():
        asyncio.get_running_loop().slow_callback_duration = 0.001
        asyncio.get_running_loop().call_soon(failing)
        time.sleep(0.01)  # noqa: ASYNC251
        await asyncio.sleep(0)

    with caplog.at_level(logging.WARNING, "asyncio"):
        asyncio.run(dawdle(), debug=True)
    assert "Executing <Task" in caplog.text and "dawdle()" in caplog.text
    assert f"failing() at {__file__}" in caplog.text


def test_threads_keep_their_own_tasks(finish):
    launch(99)
    barrier, device = threading.Barrier(4), threading.Lock()

    def request(number):
        with PHASES.task(f"request {number}"):
            barrier.wait()
            with OPS.task("op"), device:
                launch(number)
            barrier.wait()

    threads = [threading.Thread(target=request, args=(n,)) for n in range(1, 5)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert finish().kernels() == {99: ""} | {n: f"request {n}/op" for n in range(1, 5)}


def test_a_pool_carries_each_submitter_and_then_forgets_it(finish):
    with ThreadPoolExecutor(1) as pool:
        for number in (1, 2):
            with PHASES.task(f"request {number}") as request:
                pool.submit(launch, number=number).result()
                pool.submit(request.record, worker=True).result()
        pool.submit(launch, 3).result()
    trace = finish()
    assert trace.kernels() == {1: "request 1", 2: "request 2", 3: ""}
    assert trace["request 1"].fields["worker"]


def test_a_task_that_another_thread_ends(finish):
    with PHASES.task("request"):
        task = OPS.task("moved").__enter__()
        thread = threading.Thread(target=task.__exit__, args=(None, ValueError(), None))
        thread.start()
        thread.join()
        with OPS.task("next"):
            launch(1)
        launch(2)
    trace = finish()
    assert trace.kernels() == {1: "request/next", 2: "request"}
    assert trace["moved"].error == "ValueError"


def test_markers_in_a_context_that_is_run_by_hand(finish):
    async def request():
        with PHASES.task("request"):
            return contextvars.copy_context()

    context = asyncio.run(request())

    def callback():
        with OPS.task("callback"), OPS.task("inner"):
            launch(1)

    with PHASES.task("worker"), OPS.task("batch"):
        context.run(callback)
        launch(2)
        with OPS.task("next"):
            launch(3)
    assert finish().kernels() == {
        1: "request/callback/inner",
        2: "worker/batch",
        3: "worker/batch/next",
    }
