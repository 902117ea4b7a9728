# A dataset is mapped in shards on a multiprocessing.Pool, with progress sent through a manager's queue. One worker is
# killed in mid-task, as for lack of memory. The pool replaces it, but the task is lost and the parent polls for ever.
# expect: abandoned
# ids in late: lost
# certainty: inferred
# advice: A Pool replaces a worker that
# marks: 2
import multiprocessing
import queue
import signal
import time

import hang


def map_shard(shard, progress):
    for row in range(4):
        time.sleep(0.05)
        if (shard, row) == (1, 2):
            hang.gone()
            signal.raise_signal(signal.SIGKILL)
        progress.put(1)


context = multiprocessing.get_context("fork")
with context.Manager() as manager, context.Pool(2) as pool:
    progress, rows = manager.Queue(), 0
    shards = [pool.apply_async(map_shard, (shard, progress)) for shard in range(2)]
    hang.waiter()
    while not all(shard.ready() for shard in shards):
        try:
            rows += progress.get(timeout=0.05)
        except queue.Empty:
            pass
