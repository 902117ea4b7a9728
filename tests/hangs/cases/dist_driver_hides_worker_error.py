# A driver sends a step to three actors and collects every reply before it looks at any. Rank 0 fails before the
# step's collective, replies with the error and waits for its next order. The others wait for it in the collective.
# expect: deadlock
# certainty: inferred
# advice: Have all ranks call the collective, or none
# marks: 4
# torch: 1.13
# matrix: only
import multiprocessing
import tempfile
from datetime import timedelta

import hang

WORLD, BAD_STEP = 3, 3


def actor(rank, folder, channel):
    import torch
    import torch.distributed as dist

    def train_step(step):
        if (step, rank) == (BAD_STEP, 0):
            raise MemoryError("no room for the activations")
        if step == BAD_STEP:
            hang.waiter(rank)
        dist.all_reduce(torch.ones(64))

    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(hours=1), WORLD, rank)
    step = None
    while True:
        if step == BAD_STEP:
            hang.culprit(rank)
        step = channel.recv()
        try:
            channel.send(train_step(step))
        except Exception as error:
            channel.send(error)


if __name__ == "__main__":
    context, folder, channels = multiprocessing.get_context("spawn"), tempfile.mkdtemp(), []
    for rank in range(WORLD):
        ours, theirs = context.Pipe()
        context.Process(target=actor, args=(rank, folder, theirs)).start()
        theirs.close()
        channels.append(ours)
    for step in range(100):
        for channel in channels:
            channel.send(step)
        if step == BAD_STEP:
            hang.suspect()
        for reply in [channel.recv() for channel in channels]:
            if reply is not None:
                raise reply
