"""Serves requests, of which one each meets a new Triton kernel, a recompile, and a kernel to load.

It prints the trace of each of those.
"""

import time

import kernspan
import torch
import triton
import triton.language as tl

PHASES = kernspan.Domain("server::phases")


@triton.jit
def scale_rows(values, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < size
    tl.store(values + offsets, tl.load(values + offsets, mask) * 0.5, mask)


@torch.compile(dynamic=False)
def layer(x):
    return torch.nn.functional.gelu(x @ x.T).softmax(-1)


def request(block=256, rows=512, more=lambda x: x):
    with PHASES.task("request") as root, PHASES.task("decode"):
        x = torch.ones(rows, 512, device="cuda")
        for _ in range(10):
            y = layer(x)
            scale_rows[(y.numel() // block,)](y, y.numel(), block)
        more(y).sum().item()
    time.sleep(0.005)
    return root.traceparent[3:35]


for unusual in (
    {"block": 1024},
    {"rows": 640},
    {"more": lambda x: x.sort()[0].cumsum(0).median()},
):
    for _ in range(40):
        request()
    print(request(**unusual))
