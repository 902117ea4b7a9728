"""Reads, compresses and stores records in three stages of threads, with bounded queues between them."""

import logging
import queue
import sys
import threading
import time
import zlib

STEPS, PAUSE, WORKERS = int(sys.argv[1]), float(sys.argv[2]), 3
records, blocks = queue.Queue(4), queue.Queue(4)
stats_lock, stats = threading.Lock(), {"bytes": 0}
finished = threading.Event()


def read():
    for index in range(STEPS):
        record = f"record {index} ".encode() * 500
        records.put((index, record))
    for _ in range(WORKERS):
        records.put(None)


def compress():
    while (item := records.get()) is not None:
        index, record = item
        time.sleep(PAUSE * WORKERS)
        block = zlib.compress(record)
        with stats_lock:
            stats["bytes"] += len(block)
        blocks.put((index, block))
    blocks.put(None)


def store():
    running = WORKERS
    with open("records.bin", "wb") as archive:
        while running:
            item = blocks.get()
            if item is None:
                running -= 1
                continue
            archive.write(item[1])
            print("stored", item[0])


def monitor():
    while not finished.wait(0.5):
        logging.info("%d records are queued", records.qsize())


def main():
    logging.basicConfig(filename="pipeline.log", level=logging.INFO)
    threading.Thread(target=monitor, daemon=True).start()
    stages = [threading.Thread(target=stage) for stage in (read, *[compress] * WORKERS, store)]
    for stage in stages:
        stage.start()
    for stage in stages:
        stage.join()
    finished.set()
    print(stats)


if __name__ == "__main__":
    main()
