# A worker is terminated while it prints through tqdm, with the lock that tqdm shares between processes. The parent
# later makes a disabled progress bar, which takes that lock all the same. The report must show that the parent waits
# for tqdm's lock between processes, which a worker held when it was terminated.
# Report: https://github.com/tqdm/tqdm/issues/1500
# expect: abandoned
# certainty: inferred
# advice: killed while it holds a multiprocessing lock
# ids in late: lost
# marks: 2
# needs: tqdm
# matrix: only
import io
import multiprocessing
import time

from tqdm import tqdm

import hang


class SlowConsole(io.StringIO):
    def write(self, text):
        hang.gone()
        printing.set()
        time.sleep(5)
        return super().write(text)


def warm_cache():
    for shard in tqdm(range(8), disable=True):
        tqdm.write(f"shard {shard} is cached", file=SlowConsole())


context = multiprocessing.get_context("fork")
printing = context.Event()
print(sum(tqdm(range(100), disable=True)))
worker = context.Process(target=warm_cache)
worker.start()
printing.wait()
worker.terminate()
worker.join()
hang.waiter()
for step in tqdm(range(100), disable=True):
    print(step)
