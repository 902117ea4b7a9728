# Four ranks in a 2 x 2 mesh, with no group of all. Rank 3 flushes a log to a slow disk, and rank 0 never meets it.
# expect: slow
# marks: 1
# cause: io
# modes: slow
# matrix: only
# torch: 2.1
import itertools
import time

import hang
import torch
import torch.distributed as dist
import training


def main(rank):
    groups = [(ranks, dist.new_group(ranks)) for ranks in ([0, 1], [2, 3], [0, 2], [1, 3])]
    for step in itertools.count():
        for ranks, group in groups:
            if rank in ranks:
                time.sleep(0.015)
                dist.all_reduce(torch.ones(64), group=group)
        if rank == 3:
            if step == 2:
                hang.culprit(rank)
            time.sleep(0.05)


training.launch(main, 4)
