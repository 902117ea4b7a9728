# Two threads take two locks in opposite order, by each way that Python offers, beside a thread that ticks on.
# expect: deadlock
# certainty: inferred
# certainty in rlock: proven
# certainty in process_lock: proven
# advice: Take these locks in the same order
# marks: 3
# bpf in timeouts: needed
# variants: rlock bare condition generator wrapper timeouts process_lock
import contextlib
import multiprocessing
import sys
import threading
import time

import hang

FORM = sys.argv[1]
both_hold_one = threading.Barrier(2)


class Wrapper:
    def __init__(self):
        self.inner = threading.Lock()

    def __enter__(self):
        self.inner.acquire()

    def __exit__(self, *error):
        self.inner.release()


@contextlib.contextmanager
def holding(lock):
    with lock:
        yield


def update(first, second):
    if FORM == "bare":
        first.acquire()
        both_hold_one.wait()
        hang.culprit()
        second.acquire()
    with holding(first) if FORM == "generator" else first:
        both_hold_one.wait()
        if FORM == "timeouts":
            hang.culprit()
            while not second.acquire(timeout=0.2): pass
        hang.culprit(line=FORM != "wrapper")
        with second:
            pass


def tick():
    while True:
        time.sleep(0.02)


make = {
    "rlock": threading.RLock,
    "condition": lambda: threading.Condition(threading.Lock()),
    "wrapper": Wrapper,
    "process_lock": multiprocessing.Lock,
}.get(FORM, threading.Lock)
locks = [make(), make()]
threads = [threading.Thread(target=update, args=order) for order in (locks, locks[::-1])]
for thread in [*threads, threading.Thread(target=tick, daemon=True)]:
    thread.start()
hang.waiter()
threads[0].join()
