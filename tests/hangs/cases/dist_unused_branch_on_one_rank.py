# Rank 1's batch has no labelled boxes, so its forward skips a branch. DDP's bucket never fills there, backward returns
# without reducing, and the rank goes on to gather its log line. The others wait in backward.
# expect: mismatch
# certainty: proven
# advice: A rank's backward() left some parameters
# marks: 3
# says: unused
# torch: 1.13
import tempfile
from datetime import timedelta

import hang
import torch
import torch.distributed as dist
import torch.multiprocessing as mp

WORLD, BAD_STEP = 3, 4


class Detector(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.box_queries = torch.nn.Linear(16, 4), torch.nn.Linear(4, 4)

    def forward(self, images, boxes):
        loss = self.trunk(images).square().mean()
        return loss + self.box_queries(boxes).square().mean() if len(boxes) else loss


def main(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    model = torch.nn.parallel.DistributedDataParallel(Detector())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(100):
        optimizer.zero_grad()
        loss = model(torch.randn(8, 16), torch.randn(0 if (step, rank) == (BAD_STEP, 1) else 5, 4))
        if step == BAD_STEP and rank != 1:
            hang.waiter(rank)
        loss.backward()
        optimizer.step()
        if step == BAD_STEP and rank == 1:
            hang.culprit(rank)
        dist.all_gather_object([None] * WORLD, {"loss": loss.item()})


if __name__ == "__main__":
    mp.spawn(main, args=(tempfile.mkdtemp(),), nprocs=WORLD)
