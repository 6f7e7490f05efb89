"""Serves requests, of which some meet a real stall that has no marker.

`stalling.py KIND CASES SEED` prints a line for each request: its trace, and the reason
that its stall should be given, or `-`. `stalling.py load` serves a turn for each line
of input.
"""

import asyncio
import contextlib
import functools
import gc
import hashlib
import json
import mmap
import os
import random
import socket
import sys
import tempfile
import threading
import time

import kernspan

PHASES = kernspan.Domain("server::phases")
WARM_UP, ORDINARY_BETWEEN = 25, 6


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sum(range(500))


def slow_function(seconds):
    work(seconds)


def model():
    """`compilation` puts a compiled one here."""


def request(plant=lambda: "-"):
    with PHASES.task("request") as root:
        with PHASES.task("fetch"):
            time.sleep(0.012)  # Every request has this wait.
        with PHASES.task("decode"):
            work(0.006)
            reason = plant()
            model()
            work(0.006)
    print(root.traceparent[3:35], reason)


@contextlib.contextmanager
def beside(job, count=1):
    """Runs `job` again and again on other threads."""
    is_over = threading.Event()

    def hog():
        while not is_over.is_set():
            job()

    threads = [threading.Thread(target=hog, name="hog") for _ in range(count)]
    for thread in threads:
        thread.start()
    yield
    is_over.set()
    for thread in threads:
        thread.join()


def hash_without_gil():
    hashlib.pbkdf2_hmac("sha256", b"", b"", 150_000)


def neighbour(*_):
    with beside(hash_without_gil, 6):
        request(lambda: "thread hog")


def quota(*_):
    with beside(hash_without_gil, 6):
        request(lambda: "cgroup quota")
    time.sleep(0.1)  # Until the quota is there again.


def blocked(case, seconds):
    def later(action):
        threading.Timer(seconds, action).start()

    def on_socket():
        near, far = socket.socketpair()
        near.settimeout(5 if case % 2 else None)
        later(lambda: far.send(b"x"))
        near.recv(1)
        return "socket"

    def on_pipe():
        near, far = os.pipe()
        later(lambda: os.write(far, b"x"))
        os.read(near, 1)
        return "pipe"

    def on_lock():
        lock = threading.Lock()
        lock.acquire()
        later(lock.release)
        lock.acquire()
        return "lock"

    def on_timer():
        time.sleep(seconds)
        return "timer"

    def on_file():
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            os.write(file.fileno(), b"x")
            os.fsync(file.fileno())
        return "file"

    with tempfile.TemporaryFile(dir=".") as file:
        request([on_socket, on_pipe, on_lock, on_timer, on_file][case % 5])


def page_faults(_, seconds):
    def touch_new_memory():
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            with mmap.mmap(-1, 16 << 20, flags=mmap.MAP_PRIVATE) as memory:
                memory[::4096] = bytes(4096)
        return "new memory"

    request(touch_new_memory)


def slow_code(_, seconds):
    request(lambda: slow_function(seconds) or "slow_function")


def collection(case, _):
    def collect():
        if case % 2:
            threading.Timer(0.001, gc.collect).start()
            time.sleep(0.003)
        else:
            gc.collect()
        return "generation 2"

    request(collect)


def gil(case, seconds):
    def hold_in_c():
        threading.Thread(target=long_call, name="hog").start()
        time.sleep(0.003)
        return "thread hog"

    def long_call():
        time.sleep(0.001)
        sum(range(int(seconds * 6e7)))

    def call_often():
        """Each call gives up the GIL, and has to wait to get it back."""
        for _ in range(5):
            time.sleep(0.0001)

    if case % 2:
        request(hold_in_c)
    else:
        with beside(lambda: sum(range(500)), 4):
            request(lambda: call_often() or "thread hog")


def compilation():
    import torch

    torch.set_num_threads(1)
    torch._dynamo.config.recompile_limit = 1000

    @torch.compile(backend="aot_eager", dynamic=False)
    def layer(x):
        return torch.nn.functional.gelu(x @ x.T).softmax(-1).sum()

    def new_shape(case):
        layer(torch.ones(case + 3, 8))
        return "torch.compile of compilation.<locals>.layer"

    global model
    model = functools.partial(new_shape, -1)
    model()
    gc.freeze()
    return lambda case, _: request(lambda: new_shape(case))


async def serve_on_loop(cases, dice):
    async def request(reason="-"):
        with PHASES.task("request") as root:
            with PHASES.task("fetch"):
                await asyncio.sleep(0.012)
            with PHASES.task("decode"):
                work(0.006)
        print(root.traceparent[3:35], reason)

    async def hog(case, seconds):
        await asyncio.sleep(0.004)
        with PHASES.task("report") if case % 3 else contextlib.nullcontext():
            (work if case % 2 else time.sleep)(seconds)

    for case in range(-1, cases):
        if case >= 0:
            held = hog(case, dice.uniform(0.05, 0.15))
            await asyncio.gather(request(f"task {hog.__qualname__}"), held)
        for _ in range(ORDINARY_BETWEEN if case >= 0 else WARM_UP):
            await request()
            await asyncio.sleep(0.015)


def serve(kind, cases, dice):
    if kind == "event_loop":
        return asyncio.run(serve_on_loop(cases, dice))
    heap = [[] for _ in range(1_500_000)] if kind == "gc" else []
    plant = {"gc": collection}.get(kind) or globals().get(kind) or compilation()
    if kind == "neighbour":
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for case in range(-1, cases):
        if case >= 0:
            plant(case, dice.uniform(0.05, 0.15))
        for _ in range(ORDINARY_BETWEEN if case >= 0 else WARM_UP):
            request()
            time.sleep(0.015)
    return heap.clear()


async def load():
    """Requests that parse and build JSON, with an await between, eight at a time."""
    text = json.dumps([{"id": it, "tokens": [it] * 8} for it in range(50)])

    async def request():
        with PHASES.task("request"):
            for _ in range(5):
                with PHASES.task("decode"):
                    json.dumps(json.loads(text))
                await asyncio.sleep(0)

    for line in sys.stdin:
        started = time.perf_counter()
        for _ in range(int(line) // 8):
            await asyncio.gather(*(request() for _ in range(8)))
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    if "KERNSPAN_OUTPUT" in os.environ:
        kernspan.init()
    if sys.argv[1] == "load":
        asyncio.run(load())
    else:
        serve(sys.argv[1], int(sys.argv[2]), random.Random(int(sys.argv[3])))
