"""A four-rank Gloo job for tests/system/test_cluster.py. Its argument says what goes wrong."""

import os
import sys
import time

import hang

RANK, TROUBLE = int(os.environ["RANK"]), sys.argv[1]

if TROUBLE == "never_joins" and int(os.environ.get("LATE_RANK", "2")) == RANK:
    hang.culprit(RANK)
    time.sleep(3600)

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402


class Clips(torch.utils.data.Dataset):
    def __len__(self):
        return 64

    def __getitem__(self, index):
        if RANK == 3 and index == 5:
            os.mkfifo("remote.clip")
            hang.culprit()
            open("remote.clip", "rb").read()  # noqa: SIM115
        return torch.ones(16)


def straggler():
    for step, batch in enumerate(torch.utils.data.DataLoader(Clips(), num_workers=1, multiprocessing_context="fork")):
        if step == 5 and RANK != 3:
            hang.waiter(RANK)
        dist.all_reduce(batch)


class SlowClips(torch.utils.data.IterableDataset):
    def __iter__(self):
        for index in range(1_000_000):
            if RANK == 2:
                if index == 2:
                    hang.culprit()
                time.sleep(0.2)
            yield torch.ones(16)


def slow_loader():
    net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1))
    for step, batch in enumerate(
        torch.utils.data.DataLoader(SlowClips(), num_workers=1, multiprocessing_context="fork")
    ):
        if step == 2 and RANK != 2:
            hang.waiter(RANK)
        net(batch).sum().backward()


def mismatch():
    dist.all_reduce(torch.ones(4))
    samples = [] if RANK == 2 else [1, 2, 3]
    if not samples:
        hang.culprit(RANK)
        dist.broadcast(torch.ones(4), 0)
    hang.waiter(RANK)
    dist.all_reduce(torch.ones(4))


def two_loop_on():
    """Ranks 2 and 3 never agree that they have converged, so they never come back to the others."""
    pair = dist.new_group([2, 3])
    (hang.waiter if RANK < 2 else hang.suspect)(RANK)
    while RANK >= 2:
        dist.all_reduce(torch.ones(4), group=pair)
        time.sleep(0.02)
    dist.barrier()


def pause_if_asked():
    """Once there is a file `pause`, each rank that has a file `holdRANK` stops here until that is gone."""
    asked = torch.tensor(int(os.path.exists("pause")))
    dist.all_reduce(asked, dist.ReduceOp.MAX)
    if asked:
        open(f"paused{RANK}", "w").close()
    while asked and os.path.exists(f"hold{RANK}"):
        time.sleep(0.05)


def none():
    """It uses every kind of call, in two groups, and a different rank is slow at each step."""
    pair = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])][RANK % 2]
    hang.steady()
    for step in range(1_000_000):
        pause_if_asked()
        dist.all_reduce(torch.ones(1000))
        time.sleep(0.15 * (step % 4 == RANK))
        dist.broadcast(torch.ones(step % 7 + 1), step % 4)
        dist.all_reduce(torch.ones(5), group=pair)
        for transfer in (dist.send, dist.recv) if RANK < 2 else (dist.recv, dist.send):
            transfer(torch.ones(3), RANK ^ 2)


if TROUBLE == "never_joins":
    hang.waiter(RANK)
dist.init_process_group("gloo")
globals()[TROUBLE]()
