# The samples do not divide evenly, so rank 0 gets one batch more than the others.
# It waits in backward while they wait in the barrier that ends the epoch.
# expect: mismatch
# certainty: proven
# advice: DDP all-reduces in every backward()
# marks: 3
# says: Join.*barrier #
# torch: 1.13
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, TensorDataset

WORLD = 3


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    torch.manual_seed(0)
    samples, targets = torch.randn(97, 16), torch.randn(97, 1)
    loader = DataLoader(TensorDataset(samples[rank::WORLD], targets[rank::WORLD]), batch_size=8)
    model = DistributedDataParallel(torch.nn.Linear(16, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for epoch in range(10):
        for step, (x, y) in enumerate(loader):
            optimizer.zero_grad()
            loss = torch.nn.functional.mse_loss(model(x), y)
            if step == 4:
                hang.culprit(rank)
            loss.backward()
            optimizer.step()
        hang.waiter(rank)
        dist.barrier()


if __name__ == "__main__":
    mp.spawn(main, args=(tempfile.mkdtemp(),), nprocs=WORLD)
