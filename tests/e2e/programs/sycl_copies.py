"""Fills and copies memory through dpctl, which knows nothing of kernspan."""

import dpctl
import dpctl.memory
import nvtx

queue = dpctl.SyclQueue("level_zero:gpu")
first, second = (dpctl.memory.MemoryUSMDevice(64, queue=queue) for _ in range(2))
with nvtx.annotate("upload"):
    first.copy_from_host(bytearray(range(64)))
with nvtx.annotate("move"):
    queue.memcpy(second, first, 64)
with nvtx.annotate("download"):
    assert bytes(second.copy_to_host()) == bytes(range(64))
with nvtx.annotate("clear"):
    first.memset()
