"""Scores candidates in worker processes that share a queue of tasks, a queue of results and a log."""

import math
import multiprocessing
import sys
import time

STEPS, PAUSE, WORKERS = int(sys.argv[1]), float(sys.argv[2]), 2


def evaluate(rate):
    time.sleep(PAUSE * WORKERS)
    return abs(math.log10(rate) + 3)


def work(tasks, results, log_lock):
    for rate in iter(tasks.get, None):
        loss = evaluate(rate)
        with log_lock:
            print(rate, loss, file=sys.stderr)
        results.put((loss, rate))
        tasks.task_done()


def main():
    tasks, results = multiprocessing.JoinableQueue(), multiprocessing.Queue()
    log_lock = multiprocessing.Lock()
    workers = [multiprocessing.Process(target=work, args=(tasks, results, log_lock)) for _ in range(WORKERS)]
    for worker in workers:
        worker.start()
    for trial in range(STEPS):
        tasks.put(0.9**trial)
    best = (math.inf, None)
    for trial in range(STEPS):
        best = min(best, results.get())
        print("trial", trial, best)
    tasks.join()
    for _ in workers:
        tasks.put(None)
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main()
