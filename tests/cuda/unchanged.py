"""Programs with no markers. The argument names one. Each loop's 150th round is a long one."""

import sys
import time

ROUNDS, LONG = 200, 150


def torch_loop():
    import torch

    small, large = (torch.ones(n, n, device="cuda") for n in (2048, 8192))
    (large @ large).sum().item()
    for index in range(ROUNDS):
        values = large if index == LONG else small
        for _ in range(4):
            result = torch.relu(values @ values)
        result.sum().item()


def jax_loop():
    import jax
    import jax.numpy as jnp

    step = jax.jit(
        lambda it, count: jax.lax.fori_loop(0, count, lambda _, x: jnp.tanh(x @ x), it)
    )
    values = jnp.ones((4096, 4096))
    for index in range(ROUNDS):
        step(values, 100 if index == LONG else 4).block_until_ready()
        time.sleep(0.002)


def transformers_batches(use_cuda_graph=False):
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        hidden_size=512,
        intermediate_size=1024,
        num_hidden_layers=4,
        num_attention_heads=8,
        vocab_size=2000,
    )
    model = transformers.LlamaForCausalLM(config).to("cuda", torch.bfloat16).eval()
    options = transformers.GenerationConfig(
        max_new_tokens=12, do_sample=False, eos_token_id=-1, pad_token_id=0
    )
    prompts = [list(range(5, 25 + 7 * index)) for index in range(8)]
    print(
        model.generate(
            torch.tensor(prompts[:1], device="cuda"), generation_config=options
        ).tolist()
    )
    for is_async in (False, True):
        batching = transformers.ContinuousBatchingConfig(
            num_blocks=64,
            max_batch_tokens=64,
            use_async_batching=is_async,
            use_cuda_graph=use_cuda_graph,
        )
        results = model.generate_batch(
            prompts, options, continuous_batching_config=batching, progress_bar=False
        )
        print([len(it.generated_tokens) for it in results.values()])


def transformers_graphs():
    transformers_batches(use_cuda_graph=True)


globals()[sys.argv[1]]()
