"""Adds arrays through pyopencl, which brings its own OpenCL loader."""

import ctypes

import numpy as np
import nvtx
import pyopencl as cl

SOURCE = "kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }"

context = cl.Context(cl.get_platforms()[0].get_devices())
queue = cl.CommandQueue(context)
twice = cl.Program(context, SOURCE).build().twice
values = np.arange(64, dtype=np.float32)
buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, values.nbytes)

with nvtx.annotate("infer"):
    cl.enqueue_copy(queue, buffer, values)
    event = twice(queue, (64,), None, buffer)
    cl.enqueue_copy(queue, values, buffer)
print(values.sum(), queue.properties)
try:
    print(event.profile.start)
except cl.Error as error:
    print(error)

# As a library that is linked to the system's loader would, in the same process.
with nvtx.annotate("other loader"):
    assert ctypes.CDLL("./client.so").round_trip() == 0
