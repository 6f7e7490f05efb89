"""Has a marker in itself and in a fork, prints some facts, and ends as its argument says."""

import asyncio
import json
import os
import signal
import sys
import time

import kernspan

OPS = kernspan.Domain("app::op")


async def child():
    with OPS.task("child"):
        await asyncio.sleep(0)


async def parent():
    with OPS.task("parent"):
        await asyncio.create_task(child())


kernspan.init(output="trace.jsonl")
times = [time.time_ns()]
with OPS.task("sleep"):
    time.sleep(0.2)
times.append(time.time_ns())
asyncio.run(parent())
if os.fork() == 0:
    with OPS.task("forked"):
        pass
    os._exit(0)
os.wait()
print(json.dumps({"times": times, "page": os.sysconf("SC_PAGESIZE")}), flush=True)
if sys.argv[1] == "_exit":
    os._exit(3)
if sys.argv[1] == "signal":
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(300)
