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

# The next client of CUPTI must get every kind of call, and not only those that kernspan asks for.
with torch.profiler.profile() as theirs:
    spin(2)
    torch.cuda.current_stream().synchronize()
    torch.cuda.Event().record()
names = [event.name for event in theirs.events()]
assert names.count("cudaLaunchKernel") == 2, names
assert any(name.startswith("cudaEventRecord") for name in names), names
print(json.dumps(reports))
