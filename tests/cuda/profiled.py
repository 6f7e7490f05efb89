"""Takes profiles of work that it never waits for, and prints their reports."""

import json

import kernspan
import torch

OPS = kernspan.Domain("demo::op")
CYCLES = 40_000_000


def spin(launches):
    with OPS.task("spin"):
        for _ in range(launches):
            torch.cuda._sleep(CYCLES)


# CUDA starts first, as it has in a notebook.
spin(1)
reports = []
for launches in (3, 5):
    with kernspan.profile() as profile:
        spin(launches)
    assert torch.cuda.current_stream().query()
    reports.append(profile.report)
    spin(2)
print(json.dumps(reports))
