"""A worker class with which the vLLM on PyPI runs on a CPU.

That wheel is built for GPUs, and lacks the C++ operators of vLLM's CPU backend. These
replacements are enough for a decoder with plain causal attention. The
frontend, the scheduler, the executors and the model are vLLM's own.
"""

import itertools

import schedule_log
import torch
from vllm import _custom_ops
from vllm.v1.worker import block_table, cpu_worker


def sequences(starts):
    """The rows of each sequence among the tokens of a step."""
    return enumerate(itertools.starmap(slice, itertools.pairwise(starts.tolist())))


def compute_slot_mapping(self, count, starts, positions):
    for index, rows in sequences(starts[: count + 1]):
        block, offset = (
            positions[rows] // self.block_size,
            positions[rows] % self.block_size,
        )
        first = self.block_table.gpu[index][block].long() * self.block_size
        self.slot_mapping.gpu[rows] = first + offset


def write_cache(key, value, key_cache, value_cache, slots, *_, **__):
    # A cache is [block, head, token, channel].
    count, block_size = min(len(key), len(slots)), key_cache.size(2)
    place = (slots[:count] // block_size, slots[:count] % block_size)
    for cache, new in (key_cache, key), (value_cache, value):
        cache.transpose(1, 2).index_put_(place, new[:count])


def attention(*, query, key_cache, value_cache, output, **batch):
    block_size = key_cache.size(2)
    for index, rows in sequences(batch["query_start_loc"]):
        position = torch.arange(int(batch["seq_lens"][index]))
        blocks = batch["block_table"][index][position // block_size].long()
        past = [it[blocks, :, position % block_size] for it in (key_cache, value_cache)]
        is_visible = position <= position[rows.start - rows.stop :, None]
        heads_first = (it.transpose(0, 1).unsqueeze(0) for it in (query[rows], *past))
        result = torch.nn.functional.scaled_dot_product_attention(
            *heads_first, attn_mask=is_visible, scale=batch["scale"], enable_gqa=True
        )
        output[rows] = result.squeeze(0).transpose(0, 1).reshape_as(output[rows])


def sample(logits, _seeds):
    return (logits - torch.empty_like(logits).exponential_().log()).argmax(dim=-1)


class Worker(schedule_log.Logging, cpu_worker.CPUWorker):
    def __init__(self, *args, **kwargs):
        torch.ops._C.init_cpu_memory_env = lambda _: None
        torch.ops._C.greedy_argmax = lambda logits: torch.argmax(logits, dim=-1)
        torch.ops._C.fused_gumbel_argmax = sample
        block_table.BlockTable.compute_slot_mapping = compute_slot_mapping
        _custom_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
        _custom_ops.cpu_attn_reshape_and_cache = write_cache
        _custom_ops.cpu_attention_with_kv_cache = attention
        super().__init__(*args, **kwargs)
