# Rank 2 alone has a costly gradient hook. All ranks spend the same time in backward(): one works, the others wait.
# expect: slow
# marks: 1
# cause: compute
# modes: slow
# matrix: only
# torch: 2.1
import itertools

import hang
import training


def main(rank):
    net, calls = training.model(), itertools.count()

    def log_histogram(gradient):
        if next(calls) == 2:
            hang.culprit(rank)
        sum(range(4_000_000))

    if rank == 2:
        net.module.weight.register_hook(log_histogram)
    while True:
        training.step(net)


training.launch(main)
