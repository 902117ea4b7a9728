# Each rank packs its rollouts into micro-batches under a budget of tokens, and the ranks agree on how many only when
# the packer is given a group. It is not. Rank 1's rollouts are once longer, so it makes one more pass through the
# sharded model while the others reduce their result.
# After https://github.com/verl-project/verl/issues/6176
# expect: mismatch
# certainty: proven
# advice: FSDP gathers parameters
# says: Rank 1 is in the loop at .{0,80}micro_batches:`, at item 4 of 4
# marks: 3
# torch: 2.6
import math
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.utils.rnn import pad_sequence

WORLD, VOCABULARY, BAD_STEP = 3, 48, 3


def pack(sequences, max_tokens, group=None):
    count = torch.tensor(math.ceil(sum(map(len, sequences)) / max_tokens))
    if group is not None:
        dist.all_reduce(count, dist.ReduceOp.MAX, group)
    bins = [[] for _ in range(count)]
    for sequence in sorted(sequences, key=len, reverse=True):
        min(bins, key=lambda chosen: sum(map(len, chosen))).append(sequence)
    return [pad_sequence(chosen, batch_first=True) for chosen in bins]


class Actor:
    def __init__(self, max_tokens):
        self.max_tokens = max_tokens
        layers = [torch.nn.Embedding(VOCABULARY, 12), torch.nn.Linear(12, 12), torch.nn.Linear(12, VOCABULARY)]
        self.model, mesh = torch.nn.Sequential(*layers), init_device_mesh("cpu", (WORLD,))
        for module in (*layers, self.model):
            fully_shard(module, mesh=mesh)

    @torch.no_grad()
    def log_probs(self, rollouts):
        micro_batches = pack(rollouts, self.max_tokens)
        results = []
        for tokens in micro_batches:
            scores = self.model(tokens[:, :-1]).log_softmax(-1)
            results.append(scores.gather(-1, tokens[:, 1:, None]).sum((1, 2)))
        return torch.cat(results)


def sample_rollouts(rank, step):
    lengths = torch.randint(18, 24, (8,))
    if (rank, step) == (1, BAD_STEP):
        lengths[5] = 70  # An answer that rambles.
    return [torch.randint(VOCABULARY, (length,)) for length in lengths]


def main(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    actor = Actor(max_tokens=64)
    torch.manual_seed(rank)
    for step in range(100):
        rollouts = sample_rollouts(rank, step)
        if step == BAD_STEP:
            hang.culprit(rank, line=False) if rank == 1 else hang.waiter(rank)
        mean = actor.log_probs(rollouts).mean()
        dist.all_reduce(mean)
        if rank == 0:
            print(f"step {step}: log-probability {mean / WORLD:.2f}")


if __name__ == "__main__":
    mp.spawn(main, args=(tempfile.mkdtemp(),), nprocs=WORLD)
