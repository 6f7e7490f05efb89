"""Timed markers, on the stand-in for CUDA's driver."""

import subprocess
from pathlib import Path

import pytest
from support import COMMAND, OPS, Trace, as_program, run

DRIVER = Path(__file__).parents[2] / "tests/e2e/programs/cuda_driver.c"


@pytest.fixture
def trace_of(tmp_path):
    library = tmp_path / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", DRIVER, "-o", library], check=True)

    def trace_of(function, mode):
        launcher = [*COMMAND, "run", "--gpu", mode, "-o", "t.jsonl", "--"]
        run([*launcher, *as_program(function, tmp_path)], tmp_path, LD_LIBRARY_PATH=".")
        return Trace(tmp_path / "t.jsonl")

    return trace_of


def streams_of_each_kind():
    import contextlib
    import ctypes
    from types import SimpleNamespace

    ctypes.CDLL("libcuda.so.1").cuInit(0)
    streams = {
        "handle": 0,
        "attribute": SimpleNamespace(cuda_stream=1),
        "pointer": SimpleNamespace(ptr=4),
        "protocol": SimpleNamespace(__cuda_stream__=lambda: (0, 2)),
    }
    for name, stream in streams.items():
        with OPS.task(name).on_cuda_stream(stream) as task:
            task.record(tokens=16)
    with contextlib.suppress(KeyError), OPS.task("failing").on_cuda_stream(3):
        raise KeyError


def test_a_task_is_timed_on_the_stream_that_it_is_given(trace_of):
    trace = trace_of(streams_of_each_kind, "steps")
    for handle, name in enumerate(
        ["handle", "attribute", "protocol", "failing", "pointer"]
    ):
        step = trace[f"{name} on GPU"]
        assert (trace.path(step), step.fields["gpu.stream.id"]) == (
            f"{name}/",
            10 + handle,
        )
    assert (
        trace["handle"].fields["tokens"] == 16 and "KeyError" in trace["failing"].error
    )
    assert len(trace_of(streams_of_each_kind, "off").spans) == 5


@pytest.mark.parametrize("stream", [None, "0", True, -1])
def test_what_is_no_stream_is_refused(stream):
    with pytest.raises(TypeError, match="takes a stream"):
        OPS.task("forward").on_cuda_stream(stream)


def modules_on_three_devices():
    import ctypes
    from types import SimpleNamespace

    import torch

    class Outer(torch.nn.Module):
        def __init__(self, device):
            super().__init__()
            self.inner = torch.nn.Flatten(0)
            weight = SimpleNamespace(get_device=lambda: device)
            self.inner._parameters |= {"bias": None, "weight": weight}

        def forward(self, values):
            return self.inner(input=values)

    ctypes.CDLL("libcuda.so.1").cuInit(0)
    # This build of PyTorch has no CUDA.
    torch.cuda.is_initialized = lambda: True
    torch._C._cuda_getDevice = lambda: 0
    torch._C._cuda_getCurrentRawStream = lambda _: 5
    for device in (-1, 0, 1):
        assert Outer(device)(torch.ones(2, 2)).shape == (4,)
    endless = Outer(0)
    endless._modules = {"itself": endless, "again": endless, **endless._modules}
    endless(torch.ones(2, 2))


def test_only_an_outermost_module_on_the_current_device_is_timed(trace_of, monkeypatch):
    monkeypatch.setenv("KERNSPAN_INTEGRATIONS", "torch")
    trace = trace_of(modules_on_three_devices, "auto")
    assert trace.paths() == ["Outer"] * 4
    step = trace["Outer on GPU"]
    assert (step.parent, step.fields["gpu.stream.id"]) == (
        trace.named("Outer")[1].id,
        15,
    )
