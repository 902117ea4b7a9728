# Every kind of wait that could start a stall, and none lasts: a pool gets through a long queue while the last future
# is awaited, a lock is tried with a timeout, two threads share the GIL, and a watcher polls its configuration.
# The script has ended, so the interpreter waits for all of them.
# expect: healthy
# marks: 1
import concurrent.futures
import os
import threading
import time

import hang

device_lock = threading.Lock()


def use_device():
    while True:
        if device_lock.acquire(timeout=0.05):
            time.sleep(0.2)
            device_lock.release()
        time.sleep(0.01)


def compute():
    while True:
        total = sum(range(20_000))
        sorted(range(total % 7, 20_000), reverse=True)
        time.sleep(0.002)


def watch_configuration():
    while os.path.exists("block_clock.yaml"):
        time.sleep(0.1)


def await_last(future):
    future.result()


open("block_clock.yaml", "w").close()
pool = concurrent.futures.ThreadPoolExecutor(max_workers=2)
futures = [pool.submit(time.sleep, 0.3) for _ in range(1000)]
for target in (use_device, use_device, compute, compute, watch_configuration, lambda: await_last(futures[-1])):
    threading.Thread(target=target).start()
hang.steady()
