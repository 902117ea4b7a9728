# Looks like the killed pool worker and the orphan on a pipe. A driver collects a child's output with communicate().
# The child maps shards on a Pool whose workers exit after each task, and polls a manager's queue for progress. One
# earlier helper process crashed, was noticed and is no longer needed.
# expect: healthy
# marks: 1
import multiprocessing
import queue
import signal
import subprocess
import sys
import time

import hang


def map_shard(progress):
    for _ in range(4):
        time.sleep(0.3)
        progress.put(1)


def experiment():
    context = multiprocessing.get_context("fork")
    probe = context.Process(target=signal.raise_signal, args=(signal.SIGKILL,))
    probe.start()
    probe.join()
    with context.Manager() as manager, context.Pool(2, maxtasksperchild=1) as pool:
        progress, rows = manager.Queue(), 0
        shards = [pool.apply_async(map_shard, (progress,)) for _ in range(400)]
        hang.steady()
        while not all(shard.ready() for shard in shards):
            try:
                rows += progress.get(timeout=0.05)
            except queue.Empty:
                pass


if sys.argv[1:] == ["experiment"]:
    experiment()
else:
    subprocess.run([sys.executable, __file__, "experiment"], capture_output=True, check=True)
