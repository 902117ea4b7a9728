# Loguru's queue is full, so a logging thread waits with the handler's lock. The main thread starts a process: Loguru's
# fork hook takes the writer's lock and waits for the handler's. The writer can then empty the queue no further. The
# report must show that the forking thread, the logging thread and the writer wait for each other, over two locks and a
# full pipe.
# Report: https://github.com/Delgan/loguru/issues/1065
# expect: deadlock
# certainty: inferred
# advice: Find what keeps its reader from that
# marks: 3
# needs: loguru
# matrix: only
import multiprocessing
import threading
import time

from loguru import _locks_machinery, logger

import hang

writing, dumping = threading.Event(), threading.Event()


def ship(message):
    if not writing.is_set():
        hang.suspect()
        writing.set()
    time.sleep(0.1)


def add_sink():
    """The fork hook takes the locks in the order of a set, so this adds the sink until the order is the unlucky one."""
    discarded = []
    while True:
        logger.remove()
        number = logger.add(ship, enqueue=True)
        handler, order = logger._core.handlers[number], list(_locks_machinery.handler_locks)
        if order.index(handler._queue_lock) < order.index(handler._lock):
            return
        discarded.append(handler)


def report():
    for step in range(40):
        logger.info("step {}", step)
    dumping.set()
    hang.culprit()
    logger.info("predictions: {}", list(range(50_000)))


add_sink()
threading.Thread(target=report).start()
writing.wait()
dumping.wait()
time.sleep(0.5)
evaluator = multiprocessing.get_context("fork").Process(target=print, args=("evaluating",))
hang.culprit()
evaluator.start()
