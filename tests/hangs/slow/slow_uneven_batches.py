# Now and then a rank draws a long sequence, and each step waits for whichever has.
# expect: slow
# marks: 3
# cause: compute
# says: take turns
# modes: slow
# matrix: only
# torch: 2.1
import itertools
import random

import hang
import training


def main(rank):
    net, lengths = training.model(), random.Random(0)
    for step in itertools.count():
        length = 30 if lengths.randrange(3) == rank else 1
        if step == 2:
            hang.culprit(rank)
        sum(range(100_000 * length))
        training.step(net)


training.launch(main)
