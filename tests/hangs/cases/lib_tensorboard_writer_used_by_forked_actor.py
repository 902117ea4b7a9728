# A SummaryWriter is made before an actor is forked. The actor logs its evaluation, but the thread that empties the
# writer's queue exists only in the parent, so the queue fills. The report must show that the writer's thread was left
# behind by the fork, so each process needs a SummaryWriter of its own.
# Report: https://github.com/pfnet/pfrl/issues/88
# expect: abandoned
# certainty: inferred
# advice: none of the other threads
# marks: 3
# says: fork
# torch: 2.1
# needs: tensorboard
# matrix: only
import multiprocessing
import sys
import threading

from torch.utils.tensorboard import SummaryWriter

import hang


def mark_new_thread(*_):
    sys.setprofile(None)
    hang.gone()


def evaluate():
    hang.suspect()
    for episode in range(100):
        writer.add_scalar("eval/return", -1500.0 + episode, episode)


threading.setprofile(mark_new_thread)
writer = SummaryWriter("runs")
threading.setprofile(None)
writer.add_text("config", "actors=1")
writer.flush()
actor = multiprocessing.get_context("fork").Process(target=evaluate)
actor.start()
hang.waiter()
actor.join()
