"""A program with a session of its own ends as programs do, with no shutdown."""

import signal

import kernspan
import pytest
from support import OPS, Trace, as_program, run


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_uvicorn_raises_the_signal_again(tmp_path, number):
    def program():
        import http.client
        import os
        import signal
        import socket
        import sys
        import threading

        import uvicorn

        signal.signal(signal.SIGINT, signal.default_int_handler)
        kernspan.init(output=["t.jsonl", "t.html"])
        assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL

        async def app(scope, receive, send):
            with OPS.task("the answer"):
                await send({"type": "http.response.start", "status": 204})
                await send({"type": "http.response.body"})

        def ask_and_stop():
            client = http.client.HTTPConnection(*listening.getsockname())
            client.request("GET", "/")
            client.getresponse()
            os.kill(os.getpid(), int(sys.argv[1]))

        listening = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=ask_and_stop).start()
        uvicorn.Server(uvicorn.Config(app, lifespan="off")).run([listening])

    run([*as_program(program, tmp_path), str(int(number))], tmp_path, -number)
    assert Trace(tmp_path / "t.jsonl").paths() == ["the answer"]
    assert "the answer" in (tmp_path / "t.html").read_text()


@pytest.mark.parametrize("end", ["close", "terminate"])
def test_pool_workers_with_sessions_of_their_own(tmp_path, end):
    def program():
        import multiprocessing
        import os
        import sys
        import time

        def start():
            kernspan.init(output=f"{os.getpid()}.jsonl")

        def job(_):
            with OPS.task("job"):
                pass

        def block(started):
            os.write(started, b"!")
            time.sleep(600)

        wait, started = os.pipe()
        pool = multiprocessing.get_context("fork").Pool(1, start, maxtasksperchild=2)
        pool.map(job, range(5), chunksize=1)
        if sys.argv[1] == "terminate":
            pool.apply_async(block, [started])
            os.read(wait, 1)
        getattr(pool, sys.argv[1])()
        pool.join()

    run([*as_program(program, tmp_path), end], tmp_path)
    counts = [len(Trace(path).named("job")) for path in tmp_path.glob("*.jsonl")]
    assert sorted(counts) == [1, 2, 2]


def test_init_beside_a_thread_that_changes_the_environment(tmp_path):
    def program():
        import os
        import threading

        def change():
            while not done.is_set():
                names.append(f"THEIRS_{len(names) % 3000}")
                os.environ[names[-1]] = "1"

        done, names = threading.Event(), []
        thread = threading.Thread(target=change)
        thread.start()
        with kernspan.profile(), OPS.task("op"):
            pass
        kernspan.init(output="t.jsonl").shutdown()
        done.set()
        thread.join()
        inherited = os.popen("env").read().split()
        assert {f"{name}=1" for name in names} <= set(inherited)
        assert any(it.startswith("OPENCL_LAYERS=") for it in inherited)

    run(as_program(program, tmp_path), tmp_path, MALLOC_PERTURB_="165")


@pytest.mark.parametrize("place", ["asyncio", "uvloop", "anyio", "field"])
def test_a_daemon_thread_that_is_busy_at_the_exit(tmp_path, place):
    def program():
        import asyncio
        import sys
        import threading
        import time

        import anyio
        import uvloop

        kernspan.init(output="t.jsonl")
        busy = threading.Event()

        def spin(*_):
            while True:
                busy.set()
                time.sleep(0.001)

        class SlowToFree:
            __str__ = spin

            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        async def main():
            if sys.argv[1] == "anyio":
                await anyio.to_thread.run_sync(spin)
            with OPS.task("op", n=SlowToFree() if sys.argv[1] == "field" else 1):
                spin()

        run = uvloop.run if sys.argv[1] == "uvloop" else asyncio.run
        threading.Thread(target=run, args=[main()], daemon=True).start()
        busy.wait()
        sys.freed_late = SlowToFree()

    run([*as_program(program, tmp_path), place], tmp_path)
