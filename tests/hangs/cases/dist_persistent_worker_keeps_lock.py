# In the first epoch, one of rank 1's persistent workers leaves a shared cache's lock taken and goes on to be idle.
# In the second, the other worker needs it. So rank 0 waits for rank 1, which waits for one worker, which waits for
# the other.
# expect: stall
# certainty: inferred
# advice: It waits for input or for work
# marks: 4
# torch: 1.13
# says: loader_batch: .*process_lock:
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.utils.data import DataLoader, Dataset

WORLD = 2


class Cached(Dataset):
    def __init__(self, rank):
        self.rank, self.lock, self.epochs = rank, mp.Lock(), 0

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.epochs += index < 2
        if self.rank == 1 and (self.epochs, index) == (1, 3):
            hang.culprit(line=False)
            self.lock.acquire()
        if self.rank == 1 and (self.epochs, index) == (2, 2):
            hang.waiter()
            self.lock.acquire()
        return torch.randn(8)


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    loader = DataLoader(Cached(rank), num_workers=2, persistent_workers=True, multiprocessing_context="fork")
    for epoch in range(2):
        for step, x in enumerate(loader):
            model(x).sum().backward()
            if (epoch, step) == (1, 1):
                hang.waiter(rank)


if __name__ == "__main__":
    mp.start_processes(main, args=(tempfile.mkdtemp(),), nprocs=WORLD, start_method="fork")
