# One task of a pool never ends, while the pool's other worker is idle.
# expect: stall
# certainty: inferred
# advice: It sleeps briefly again and again
# marks: 2
# variants: threads processes as_completed Pool ThreadPool
# says: future:
import concurrent.futures
import multiprocessing.pool
import sys
import time

import hang


def download(shard):
    if shard == 3:
        hang.culprit()
        while True: time.sleep(0.05)
    return shard


if __name__ == "__main__" and sys.argv[1].endswith("Pool"):
    hang.waiter()
    getattr(multiprocessing.pool, sys.argv[1])(2).map(download, range(6), chunksize=1)
elif __name__ == "__main__":
    kind = getattr(concurrent.futures, "ProcessPoolExecutor" if sys.argv[1] == "processes" else "ThreadPoolExecutor")
    pool = kind(max_workers=2)
    futures = [pool.submit(download, shard) for shard in range(6)]
    hang.waiter()
    for future in concurrent.futures.as_completed(futures) if sys.argv[1] == "as_completed" else futures:
        future.result()
