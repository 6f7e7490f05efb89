"""One of two NCCL ranks on one GPU. In seeded steps, one rank is late, or both are slow alike.

usage: ranks.py RANK STORE eager|graph SEED

It prints a line of JSON for each step: its trace, and what was planted in it.
"""

import gc
import json
import os
import random
import sys
import threading
import time

import kernspan
import torch
from frameworks import join_ranks
from torch import distributed

PHASES = kernspan.Domain("model::phases")
OPS = kernspan.Domain("model::op")
WARM_UP, CASES, BETWEEN = 60, 20, 7
DELAY = 0.06


def spin():
    end = time.perf_counter() + DELAY
    while time.perf_counter() < end:
        pass


def wait_for_gil():
    """`sum` keeps the GIL until it returns."""
    go = threading.Event()
    hog = threading.Thread(target=lambda: (go.wait(), sum(range(6_000_000))))
    hog.start()
    go.set()
    time.sleep(0.0005)
    hog.join()


FAULTS = {
    "gc": gc.collect,
    "blocked": lambda: time.sleep(DELAY),
    "host": spin,
    "gil": wait_for_gil,
}


def plan(seed):
    """For each step: the ranks that have a fault, and its kind."""
    chance, ordinary = random.Random(seed), ([], None)
    kinds = [*FAULTS, "gc before"] * (CASES // 5)
    cases = [([chance.randrange(2)], kind) for kind in kinds]
    cases += [([0, 1], kind) for kind in ["blocked", "host"] * 3]
    chance.shuffle(cases)
    return [ordinary] * WARM_UP + [
        step for case in cases for step in [case, *[ordinary] * BETWEEN]
    ]


def main(rank, store, mode, seed):
    rank = int(rank)
    join_ranks(rank, store)
    weights = torch.randn(1024, 1024, device="cuda")
    values = torch.zeros(16, 1024, device="cuda")

    def layer():
        torch.tanh(values @ weights, out=values)
        distributed.all_reduce(values)

    layer()
    torch.cuda.synchronize()
    if mode == "graph":
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            layer()
        layer = graph.replay
    gc.disable()
    for late, kind in plan(int(seed)):
        if rank in late and kind == "gc before":
            gc.collect()
        with PHASES.task("step") as step:
            with OPS.task("prepare"):
                if rank in late and kind in FAULTS:
                    FAULTS[kind]()
            with OPS.task("forward").on_cuda_stream(torch.cuda.current_stream()):
                layer()
            with OPS.task("wait"):
                torch.cuda.synchronize()
            trace = step.traceparent.split("-")[1]
        line = {"rank": rank, "trace": trace, "late": late, "kind": kind}
        os.write(1, f"{json.dumps(line)}\n".encode())
    if mode == "graph":
        graph.reset()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
