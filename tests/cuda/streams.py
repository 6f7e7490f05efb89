"""Times one kernel through each library's stream. Prints what PyTorch's events measure, in ms."""

import json

import cuda.core
import cupy
import kernspan
import torch

OPS = kernspan.Domain("demo::op")

device = cuda.core.Device()
device.set_current()
own, of_cupy, of_core = torch.cuda.Stream(), cupy.cuda.Stream(), device.create_stream()
streams = {
    "default": (torch.cuda.default_stream(),) * 2,
    "torch": (own, own),
    "handle": (own.cuda_stream, own),
    "cupy": (of_cupy, torch.cuda.ExternalStream(of_cupy.ptr)),
    "cuda.core": (of_core, torch.cuda.ExternalStream(int(of_core.handle))),
}
times = {}
for name, (stream, in_torch) in [*streams.items()] * 2:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with torch.cuda.stream(in_torch):
        start.record()
        with OPS.task(name).on_cuda_stream(stream):
            torch.cuda._sleep(100_000_000)
        end.record()
    end.synchronize()
    times[name] = start.elapsed_time(end)
print(json.dumps(times))
