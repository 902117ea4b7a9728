# The main thread waits for a future whose task takes far longer than the threshold, and gets somewhere all the while.
# expect: healthy
# progress: moving
# marks: 1
# variants: output many_files loop generator dict subtasks
import concurrent.futures
import itertools
import os
import sys
import time

import hang


def output():
    with open("shard.bin", "wb", buffering=0) as file:
        while True:
            file.write(os.urandom(1000))
            time.sleep(0.3)


def many_files():
    for number in itertools.count():
        with open(f"{number}.bin", "wb", buffering=0) as file:
            file.write(os.urandom(1000))
            time.sleep(0.3)


def work_through(items):
    for _ in items:
        time.sleep(0.3)


def with_bar(items):
    for item in items:
        print(item)
        yield item


def subtasks():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        concurrent.futures.wait([pool.submit(time.sleep, 0.3) for _ in range(1000)])


task = {
    "output": output,
    "many_files": many_files,
    "loop": lambda: work_through(range(1000)),
    "generator": lambda: work_through(enumerate(with_bar(list(range(1000))))),
    "dict": lambda: work_through(dict.fromkeys(range(1000)).items()),
    "subtasks": subtasks,
}[sys.argv[1]]
hang.steady()
concurrent.futures.ThreadPoolExecutor(1).submit(task).result()
