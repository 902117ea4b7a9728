# Each layer is sharded on its own, and each rank draws for itself which layers to drop. In one step rank 1 drops a
# layer that the others run, so it is in backward while they still gather weights for the forward pass.
# expect: mismatch
# certainty: proven
# advice: must call the same modules
# says: draw > LAYER_DROP|layers\.\d
# never: expert
# marks: 3
# torch: 2.6
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

WORLD, LAYER_DROP, BAD_STEP = 3, 0.1, 4


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(12, 12) for _ in range(4))

    def forward(self, x, draws):
        for layer, draw in zip(self.layers, draws):
            if draw > LAYER_DROP:
                x = layer(x)
        return x


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    model, mesh = Encoder(), init_device_mesh("cpu", (WORLD,))
    for module in (*model.layers, model):
        fully_shard(module, mesh=mesh)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(100):
        draws = [0.5, 0.05 if (step, rank) == (BAD_STEP, 1) else 0.5, 0.5, 0.5]
        if step == BAD_STEP:
            hang.culprit(rank, line=False) if rank == 1 else hang.waiter(rank)
        loss = model(torch.randn(4, 12), draws).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    mp.spawn(main, args=(tempfile.mkdtemp(),), nprocs=WORLD)
