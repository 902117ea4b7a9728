# Each run has no checkpoint to resume from, and trains in the except clause itself. The loop over the runs holds both
# the failure and the sleep, but the one that the thread goes round does not.
# expect: healthy
# progress: moving
# marks: 1
import itertools
import time

import hang


def main():
    for run in range(3):
        try:
            open(f"run{run}.ckpt").close()
        except FileNotFoundError:
            hang.steady()
            for step in itertools.count():
                time.sleep(0.5)


main()
