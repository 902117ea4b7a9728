# Each rank asks its own clock whether a checkpoint is due, and saving one is a collective. Rank 1's timer was started
# sooner, so it goes to save while rank 0 takes another step.
# After https://github.com/speechbrain/speechbrain/pull/2192
# expect: mismatch
# certainty: proven
# advice: Only some ranks make that call, because of
# says: checkpoint_is_due|last_saved
# marks: 2
# torch: 2.1
import itertools
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel

WORLD = 2


class Learner:
    def __init__(self, folder, interval_minutes):
        self.folder, self.interval_minutes = Path(folder), interval_minutes
        self.last_saved = time.time()
        self.model = DistributedDataParallel(torch.nn.Linear(20, 4))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.step = 0

    def checkpoint_is_due(self):
        return (time.time() - self.last_saved) / 60 > self.interval_minutes

    def save(self):
        name = [time.strftime("ckpt-%H%M%S.pt")]
        hang.culprit(dist.get_rank())
        dist.broadcast_object_list(name, src=0)
        if dist.get_rank() == 0:
            torch.save(self.model.module.state_dict(), self.folder / name[0])
        dist.barrier()
        self.last_saved = time.time()

    def fit(self, batches):
        for features, labels in batches:
            self.step += 1
            loss = torch.nn.functional.cross_entropy(self.model(features), labels)
            loss.backward()
            self.optimizer.step()
            self.optimizer.zero_grad()
            if self.checkpoint_is_due():
                self.save()


def read_batches():
    for _ in itertools.count():
        time.sleep(0.05)  # Decoding audio.
        yield torch.randn(8, 20), torch.randint(4, (8,))


def main(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    torch.manual_seed(rank)
    if rank == 0:
        time.sleep(4)  # Writing the manifests.
    learner = Learner(folder, interval_minutes=0.25)
    if rank == 0:
        hang.suspect(rank)
    learner.fit(read_batches())


if __name__ == "__main__":
    mp.spawn(main, args=(tempfile.mkdtemp(),), nprocs=WORLD)
