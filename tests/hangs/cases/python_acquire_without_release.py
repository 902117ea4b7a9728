# One branch takes a lock and never gives it back. Every worker then stops at its next `with`.
# expect: deadlock
# certainty: inferred
# advice: No one is inside a `with` on this lock. count() calls acquire() at python_acquire_without_release.py:23
# advice in tasks: No one is inside a `with` on this lock. tally() calls acquire() at
# variants: threads tasks
# marks: 2
import asyncio
import sys
import threading
import time

import hang

lock = threading.Lock() if sys.argv[1] == "threads" else asyncio.Lock()


def count(sizes):
    hang.suspect()
    for size in sizes:
        time.sleep(0.05)
        if size == 0:
            lock.acquire()
            continue
        with lock:
            pass


async def tally(sizes):
    hang.suspect()
    for size in sizes:
        await asyncio.sleep(0.05)
        if size == 0:
            await lock.acquire()
            continue
        async with lock:
            pass


async def main():
    await asyncio.gather(*map(tally, shards))


shards = [[3, 0, 5], [4] * 9]
if sys.argv[1] == "threads":
    workers = [threading.Thread(target=count, args=(shard,)) for shard in shards]
    for worker in workers:
        worker.start()
    workers[0].join()
else:
    asyncio.run(main())
