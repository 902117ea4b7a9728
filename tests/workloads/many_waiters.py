"""usage: many_waiters.py KIND COUNT. So many threads, tasks or forked workers wait in one way, for ever."""

import asyncio
import concurrent.futures
import ctypes
import fcntl
import functools
import multiprocessing
import os
import queue
import socket
import sys
import threading
import time


def serve(wait):
    wait()


def in_threads(wait):
    for _ in range(COUNT):
        threading.Thread(target=serve, args=(wait,)).start()


def in_workers(wait):
    """Not by multiprocessing, each of whose children keeps two descriptors of every earlier one."""
    for _ in range(COUNT):
        if os.fork() == 0:
            serve(wait)


def held(lock):
    lock.acquire()
    return lock.acquire


def own_event():
    requests = queue.Queue()

    def handle():
        answered = threading.Event()
        requests.put(answered)
        answered.wait()

    in_threads(handle)
    request = requests.get()
    rest()
    request.set()


def own_future():
    pool = concurrent.futures.ThreadPoolExecutor(4)
    in_threads(lambda: pool.submit(time.sleep, 1e6).result())


def condition():
    changed = threading.Condition()

    def wait():
        with changed:
            changed.wait()

    in_threads(wait)


def own_lock():
    def wait():
        lock = threading.Lock()
        with lock, lock:
            pass

    in_threads(wait)


def chain_of_joins():
    last = threading.current_thread()
    for _ in range(COUNT):
        last = threading.Thread(target=serve, args=(last.join,))
        last.start()


def mutex():
    libc, lock = ctypes.CDLL(None), ctypes.create_string_buffer(64)
    libc.pthread_mutex_lock(lock)
    in_threads(lambda: libc.pthread_mutex_lock(lock))


def own_socket():
    def wait():
        ends = socket.socketpair()
        ends[0].recv(1)

    in_threads(wait)


def own_connection():
    server = socket.create_server(("127.0.0.1", 0), backlog=COUNT)
    in_threads(lambda: socket.create_connection(server.getsockname()).recv(1))
    accepted = [server.accept() for _ in range(COUNT)]
    rest()
    return accepted


def file_lock(start):
    def wait():
        fcntl.flock(os.open("lock", os.O_CREAT), fcntl.LOCK_EX)

    wait()
    start(wait)


def pipe(start):
    reading, _ = os.pipe()
    start(lambda: os.read(reading, 1))


def tasks():
    async def main():
        waiting = [asyncio.create_task(asyncio.Event().wait()) for _ in range(COUNT)]
        await asyncio.sleep(0)
        print("ready", flush=True)
        await asyncio.gather(*waiting)

    asyncio.run(main())


def pool():
    with multiprocessing.get_context("fork").Pool(COUNT) as workers:
        result = workers.map_async(time.sleep, [1e6] * (COUNT // 2), 1)
        print("ready", flush=True)
        result.get()


def rest():
    print("ready", flush=True)
    time.sleep(1e6)


THREADS = {
    "own_event": own_event,
    "event": lambda: in_threads(threading.Event().wait),
    "queue": lambda: in_threads(queue.Queue().get),
    "timed_event": lambda: in_threads(functools.partial(threading.Event().wait, 1e6)),
    "timed_queue": lambda: in_threads(functools.partial(queue.Queue().get, timeout=1e6)),
    "condition": condition,
    "semaphore": lambda: in_threads(threading.Semaphore(0).acquire),
    "barrier": lambda: in_threads(threading.Barrier(COUNT + 1).wait),
    "lock": lambda: in_threads(held(threading.Lock())),
    "own_lock": own_lock,
    "rlock": lambda: in_threads(held(threading.RLock())),
    "own_future": own_future,
    "join": chain_of_joins,
    "mutex": mutex,
    "pipe": lambda: pipe(in_threads),
    "own_socket": own_socket,
    "own_connection": own_connection,
    "file_lock": lambda: file_lock(in_threads),
}
TASKS = {"await": tasks}
WORKERS = {
    "worker_sleep": lambda: in_workers(lambda: time.sleep(1e6)),
    "worker_queue": lambda: in_workers(multiprocessing.Queue().get),
    "worker_event": lambda: in_workers(multiprocessing.Event().wait),
    "worker_lock": lambda: in_workers(held(multiprocessing.Lock())),
    "worker_pipe": lambda: pipe(in_workers),
    "worker_file_lock": lambda: file_lock(in_workers),
    "worker_pool": pool,
}

if __name__ == "__main__":
    COUNT = int(sys.argv[2])
    threading.stack_size(256 << 10)
    (THREADS | TASKS | WORKERS)[sys.argv[1]]()
    rest()
