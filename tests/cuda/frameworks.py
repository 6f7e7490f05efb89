"""Programs that know nothing of kernspan. The first argument picks one."""

import os
import sys
import time


def eager(seconds):
    """Small kernels with no marker, as fast as PyTorch launches them."""
    import torch

    layers = (torch.nn.TransformerEncoderLayer(64, 4, 128) for _ in range(8))
    model = torch.nn.Sequential(*layers).cuda().eval()
    tokens = torch.ones(4, 1, 64, device="cuda")
    end = time.time() + float(seconds)
    with torch.no_grad():
        while time.time() < end:
            model(tokens).sum().item()
    print(time.time())


def torch_graphs():
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU()).cuda()
    values = torch.ones(8, 64, device="cuda", requires_grad=True)
    # The backward pass is captured on another thread than the one that began the capture.
    graphed = torch.cuda.make_graphed_callables(model, (values,))
    graph, total = torch.cuda.CUDAGraph(), torch.zeros(8, 64, device="cuda")
    with torch.no_grad(), torch.cuda.graph(graph):
        total += values.clone()
    for _ in range(5):
        with torch.cuda.nvtx.range("step"):
            graphed(values).sum().backward()
            graph.replay()
            torch.empty(0).cuda().cpu()
            torch.cuda.synchronize()
    assert total[0, 0].item() == 5


def jax_steps():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax
    import jax.numpy as jnp
    import numpy

    @jax.jit
    def step(values):
        for _ in range(6):
            values = jax.nn.softmax(values @ values.T)
        return jax.lax.fori_loop(0, 3, lambda _, it: jnp.tanh(it @ it), values)

    # Results that are kept have new addresses, which makes XLA update its graph.
    results = [step(numpy.ones((256, 256), "float32")) for _ in range(5)]
    jax.pure_callback(numpy.sin, results[0], results[0]).block_until_ready()
    numpy.asarray(jnp.zeros(0) + 1)
    assert all(numpy.isfinite(result).all() for result in results)


def join_ranks(number, store):
    """Becomes one of two NCCL ranks. With a host id each, they can share a GPU."""
    os.environ.update(
        NCCL_HOSTID=f"rank-{number}",
        NCCL_SOCKET_IFNAME="lo",
        NCCL_IB_DISABLE="1",
        NCCL_RAS_ENABLE="0",
    )
    from torch import distributed

    distributed.init_process_group(
        "nccl", init_method=f"file://{store}", rank=int(number), world_size=2
    )


def rank(number, store):
    join_ranks(number, store)
    import torch
    from torch import distributed

    values = torch.ones(1024, device="cuda")
    distributed.broadcast(values, 0)
    for _ in range(5):
        with torch.cuda.nvtx.range("step"):
            distributed.all_reduce(values)
            torch.cuda.synchronize()
    assert values[0].item() == 32
    distributed.destroy_process_group()


if __name__ == "__main__":
    programs = {run.__name__: run for run in (eager, torch_graphs, jax_steps, rank)}
    programs[sys.argv[1]](*sys.argv[2:])
