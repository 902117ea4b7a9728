# Two threads take two locks in opposite order, with thousands of frames between the first lock and the second.
# expect: deadlock
# certainty: inferred
# advice: Take these locks in the same
# marks: 3
import sys
import threading

import hang

sys.setrecursionlimit(10000)
threading.stack_size(64 << 20)
both_hold_one = threading.Barrier(2)


def descend(depth, lock):
    if depth > 0:
        return descend(depth - 1, lock)
    both_hold_one.wait()
    hang.culprit()
    with lock:
        return None


def update(first, second):
    with first:
        descend(3000, second)


locks = [threading.Lock(), threading.Lock()]
threads = [threading.Thread(target=update, args=order) for order in (locks, locks[::-1])]
for thread in threads:
    thread.start()
hang.waiter()
threads[0].join()
