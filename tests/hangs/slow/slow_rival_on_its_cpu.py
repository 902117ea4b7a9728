# Rank 1 is pinned to a CPU on which another program of a higher priority runs.
# expect: slow
# marks: 1
# cause: cpu
# says: sha256sum \(pid \d+\)
# modes: slow
# matrix: only
# torch: 2.1
import itertools
import os
import subprocess

import hang
import training

cpus = sorted(os.sched_getaffinity(0))


def main(rank):
    net = training.model()
    os.sched_setaffinity(0, [cpus[-rank]])
    os.nice(5 * rank)
    for step in itertools.count():
        training.step(net)
        if (step, rank) == (2, 1):
            hang.culprit(rank)
        sum(range(1_500_000))


subprocess.run(f"taskset -c {cpus[-1]} sha256sum /dev/zero &", shell=True)
training.launch(main, 2)
