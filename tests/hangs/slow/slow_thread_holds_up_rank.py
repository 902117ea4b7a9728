# A background thread of rank 1 keeps the GIL, or a lock that each step takes.
# expect: slow
# marks: 1
# cause: lock
# variants: gil lock
# modes: slow
# matrix: only
# torch: 2.1
import sys
import threading
import time

import hang
import training

metrics = threading.Lock()


def summarise():
    hang.culprit(1)
    while sum(range(1_000_000)): pass


def upload():
    for number in range(10**9):
        with metrics:
            if number == 0:
                hang.culprit(1)
            time.sleep(0.12)
        time.sleep(0.002)


def main(rank):
    net = training.model()
    for _ in range(3):  # The first steps import modules, which takes many seconds beside a thread that keeps the GIL.
        training.step(net)
    if rank == 1:
        threading.Thread(target=summarise if sys.argv[1] == "gil" else upload).start()
    while True:
        training.step(net)
        with metrics: pass


training.launch(main, 2)
