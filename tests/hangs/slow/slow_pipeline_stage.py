# Of three stages that pass microbatches along, the middle one has far more layers. In the variant `even` it has not.
# expect: slow
# expect in even: healthy
# marks: 1
# cause: compute
# variants: uneven even
# modes: slow
# matrix: only
# torch: 2.1
import itertools
import sys
import time

import hang
import torch
import torch.distributed as dist
import training


def main(rank):
    x = torch.ones(64)
    for step in itertools.count():
        for source, target in ((rank - 1, rank + 1), (rank + 1, rank - 1)):
            for microbatch in range(3):
                if 0 <= source < 3:
                    dist.recv(x, source)
                time.sleep(0.01)
                if rank == 1:
                    if (step, microbatch, source) == (1, 0, 0):
                        hang.culprit(rank)
                    sum(range(2_000_000 if sys.argv[1] == "uneven" else 0))
                if 0 <= target < 3:
                    dist.send(x, target)


training.launch(main)
