# Two processes want the same feature cache. One takes the file lock and fills an LMDB database for 44 s, commit by
# commit. The other polls the lock meanwhile, and the parent joins both.
# expect: healthy
# marks: 2
# needs: filelock lmdb
# matrix: only
import multiprocessing
import os
import time

import filelock
import lmdb

import hang


def fill(store):
    start = time.monotonic()
    for batch in range(220):
        time.sleep(max(0, start + batch / 5 - time.monotonic()))  # Stands for the feature extractor.
        with store.begin(write=True) as transaction:
            for n in range(32):
                transaction.put(b"%05d-%02d" % (batch, n), os.urandom(2048))


def load_features():
    hang.steady()
    with filelock.FileLock("features.lock"), lmdb.open("features.lmdb", map_size=1 << 28, sync=False) as store:
        if store.stat()["entries"] == 0:
            fill(store)
        print(store.stat()["entries"])


workers = [multiprocessing.get_context("fork").Process(target=load_features) for _ in range(2)]
for worker in workers:
    worker.start()
for worker in workers:
    worker.join()
