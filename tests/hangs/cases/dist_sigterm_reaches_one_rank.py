# A SIGTERM handler sets a flag, and the loop raises at the end of the step so that the job can save and stop. Only rank
# 0 is sent the signal. It waits for the others in its last checkpoint, and they wait for it in the next step.
# After https://github.com/Lightning-AI/pytorch-lightning/pull/20825
# expect: mismatch
# certainty: proven
# advice: Only some ranks make that call, because of
# says: received_sigterm|Preempted
# marks: 3
# torch: 2.1
import os
import signal
import tempfile
import time
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch.nn.parallel import DistributedDataParallel

WORLD = 3


class Preempted(Exception):
    pass


class Signals:
    def __init__(self):
        self.received_sigterm = False
        signal.signal(signal.SIGTERM, self.note)

    def note(self, number, frame):
        self.received_sigterm = True


class Engine:
    def __init__(self, folder, warmed_up):
        self.folder, self.warmed_up, self.signals = folder, warmed_up, Signals()
        self.model = DistributedDataParallel(torch.nn.Linear(16, 1))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.global_step = 0

    def advance(self):
        time.sleep(0.02)  # Loading a batch.
        self.model(torch.randn(8, 16)).square().mean().backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.global_step += 1

    def on_step_end(self):
        if self.global_step == 10:
            self.warmed_up.set()
        if self.signals.received_sigterm:
            raise Preempted

    def save(self):
        if dist.get_rank() == 0:
            torch.save(self.model.module.state_dict(), f"{self.folder}/last.pt")
        hang.culprit(dist.get_rank())
        dist.barrier()

    def fit(self, max_steps):
        try:
            while self.global_step < max_steps:
                self.advance()
                self.on_step_end()
        except Preempted:
            self.save()


def main(rank, folder, warmed_up):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    torch.manual_seed(rank)
    if rank != 0:
        hang.waiter(rank)
    Engine(folder, warmed_up).fit(max_steps=1_000_000)


if __name__ == "__main__":
    warmed_up = mp.get_context("spawn").Event()
    job = mp.spawn(main, args=(tempfile.mkdtemp(), warmed_up), nprocs=WORLD, join=False)
    warmed_up.wait()
    os.kill(job.pids()[0], signal.SIGTERM)  # The scheduler evicts rank 0's pod.
    while not job.join():
        pass
