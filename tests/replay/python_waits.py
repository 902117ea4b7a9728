# Many of Python's waits at once, so that one recording of each version uses most of its layout.
# marks: 1
import concurrent.futures
import contextlib
import ctypes
import multiprocessing
import os
import queue
import sys
import threading
import time

import hang


def start(name, target, *arguments, daemon=True):
    thread = threading.Thread(target=target, args=arguments, name=name, daemon=daemon)
    thread.start()
    return thread


class Cache:
    def __init__(self):
        self.lock = threading.Lock()

    @contextlib.contextmanager
    def locked(self):
        with self.lock:
            yield

    def fill(self, both):
        with self.locked():
            both.wait()
            with index_lock:
                pass

    def evict(self, both):
        with index_lock:
            both.wait()
            with self.lock:
                pass


def hold_the_gil():
    start("wants the GIL", lambda: [time.sleep(0.01) for _ in iter(int, 1)])
    ctypes.PyDLL(None).pause()


def crash_with_a_thread_left():
    start("left behind", queue.Queue().get, daemon=False)
    try:
        raise ValueError("loss is nän")
    except ValueError:
        sys.exit(1)


def keep(lock, taken):
    with lock:
        taken.set()
        time.sleep(1e6)


def import_in_two_threads():
    with open("slow_module.py", "w") as source:
        source.write("import __main__, time\n__main__.importing.set()\ntime.sleep(1e6)\n")
    sys.path.append(os.getcwd())
    start("first importer", __import__, "slow_module")
    importing.wait()
    start("second importer", __import__, "slow_module")


fork = multiprocessing.get_context("fork")
shared_lock, taken = fork.Lock(), fork.Event()
fork.Process(target=hold_the_gil).start()
fork.Process(target=keep, args=(shared_lock, taken)).start()
if os.fork() == 0:
    crash_with_a_thread_left()
taken.wait()
start("wants the shared lock", shared_lock.acquire)

index_lock, cache, both = threading.RLock(), Cache(), threading.Barrier(2)
start("filler", cache.fill, both)
start("evicter", cache.evict, both)

importing = threading.Event()
import_in_two_threads()

pool = concurrent.futures.ThreadPoolExecutor(1)
outer = pool.submit(lambda: pool.submit(int).result())
hang.steady()
outer.result()
