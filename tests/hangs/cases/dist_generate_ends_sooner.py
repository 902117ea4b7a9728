# Each rank generates from its own prompt with a model whose layers are sharded, without synced_gpus. The longer prompt
# reaches max_length sooner, and that rank leaves generate() while the other still gathers weights for its next token.
# After https://github.com/pytorch/pytorch/issues/100069
# expect: mismatch
# certainty: proven
# advice: FSDP gathers parameters
# says: synced_gpus|unfinished_sequences|peer_finished|(prompt|input_ids).{0,80}(\b5\b.{0,60}\b9\b|\b9\b.{0,60}\b5\b)
# marks: 2
# torch: 2.6
# needs: transformers
# matrix: only
import os
import sys
from datetime import timedelta

if "RANK" not in os.environ:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    os.execv(sys.executable, [*torchrun, "--nproc-per-node=2", __file__])
import hang
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from transformers import LlamaConfig, LlamaForCausalLM

PROMPT_LENGTHS = [6, 6, 7, 7, 5, 9, 8, 8]


def build_model():
    sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=2, eos_token_id=None, pad_token_id=0))
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for layer in model.model.layers:
        fully_shard(layer, mesh=mesh, reshard_after_forward=True)
    return model.eval()


def evaluate(model, prompts):
    answers = []
    for index, prompt in enumerate(prompts):
        if index == 2:
            hang.suspect(dist.get_rank())
        output = model.generate(prompt, attention_mask=torch.ones_like(prompt), max_length=16, do_sample=False)
        answers.append(output[0, prompt.shape[1] :])
        generated = torch.tensor(len(answers[-1]))
        dist.all_reduce(generated)
        if dist.get_rank() == 0:
            print(f"batch {index}: {generated} new tokens", flush=True)
    return answers


dist.init_process_group("gloo", timeout=timedelta(hours=1))
torch.manual_seed(0)
dataset = [torch.randint(1, 64, (1, length)) for length in PROMPT_LENGTHS]
evaluate(build_model(), dataset[dist.get_rank() :: dist.get_world_size()])
