# A looped pipeline posts each transfer as a batch of its own and waits for it. Ranks 1 and 2 both reach a send to the
# other before the receive that would take it. Rank 0 waits for a gradient from rank 1.
# expect: deadlock
# certainty: inferred
# advice: Each waits for its send before
# marks: 3
# torch: 2.1
# matrix: only
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD = 3
S, R = dist.isend, dist.irecv
PLAN = {
    0: [(S, 1), (S, 1), (R, 1), (R, 1)],
    1: [(R, 0), (S, 2), (R, 0), (S, 2), (R, 2), (S, 0), (R, 2), (S, 0)],
    2: [(R, 1), (S, 1), (R, 1), (S, 1)],
}
STOPS_AT = {0: 2, 1: 3, 2: 1}


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    dist.barrier()
    for index, (action, peer) in enumerate(PLAN[rank]):
        (work,) = dist.batch_isend_irecv([dist.P2POp(action, torch.randn(8, 64), peer)])
        if index == STOPS_AT[rank]:
            (hang.culprit if rank else hang.waiter)(rank)
        work.wait()


if __name__ == "__main__":
    mp.spawn(main, args=(tempfile.mkdtemp(),), nprocs=WORLD)
