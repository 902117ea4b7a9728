"""The four native operators that a small model needs of vLLM on the CPU, in PyTorch.

vLLM's wheel on PyPI has them only for CUDA. tools/test installs this file as `vllm._C`, and all else is vLLM's own.
"""

import torch


def store(key, value, key_cache, value_cache, slots, *_):
    used = slots >= 0
    blocks, places = slots[used] // key_cache.size(2), slots[used] % key_cache.size(2)
    key_cache[blocks, :, places] = key[: len(slots)][used]
    value_cache[blocks, :, places] = value[: len(slots)][used]


def attend(query, key_cache, value_cache, output, starts, lengths, scale, _causal, _slopes, _window, tables, *_):
    for start, end, length, table in zip(starts.tolist(), starts[1:].tolist(), lengths.tolist(), tables):
        blocks = table[: -(-length // key_cache.size(2))]
        keys, values = (cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length] for cache in (key_cache, value_cache))
        seen = torch.ones(end - start, length, dtype=torch.bool).tril(length - (end - start))
        output[start:end] = torch.nn.functional.scaled_dot_product_attention(
            query[start:end].transpose(0, 1), keys, values, seen, scale=scale, enable_gqa=True
        ).transpose(0, 1)


torch.ops._C.init_cpu_memory_env = lambda _nodes: None
torch.ops._C.get_scheduler_metadata = lambda *_: torch.empty(0)
torch.ops._C.cpu_attn_reshape_and_cache = store
torch.ops._C.cpu_attention_with_kv_cache = attend
