# A script builds an LMDB dataset. It writes the metadata and, before it commits, has a pool write the shards. LMDB
# allows one writer, so the worker waits for the parent's transaction while the parent waits for the worker. The report
# must show that the worker waits for LMDB's writer lock, which the parent holds while it waits for the worker.
# Report: https://github.com/jnwatson/py-lmdb/issues/114
# expect: deadlock
# certainty: inferred
# advice: Release the lock before
# marks: 2
# needs: lmdb
# matrix: only
import concurrent.futures
import multiprocessing

import lmdb

import hang


def write_shard(shard):
    with lmdb.open("images.lmdb", map_size=1 << 26) as store:
        hang.culprit()
        with store.begin(write=True) as transaction:
            for n in range(100):
                transaction.put(f"{shard}-{n}".encode(), bytes(256))
    return 100


if __name__ == "__main__":
    pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with lmdb.open("images.lmdb", map_size=1 << 26) as store, store.begin(write=True) as transaction:
        transaction.put(b"format", b"jpeg")
        hang.culprit()
        total = sum(pool.map(write_shard, range(4)))
        transaction.put(b"length", str(total).encode())
