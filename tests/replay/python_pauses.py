# The waits that only a free-threaded Python has: a stop-the-world pause, and in a child a critical section.
# marks: 1
import ctypes
import gc
import os
import threading
import time

import hang

samples = [1, 2]


def stay_attached(sample=None):
    ctypes.PyDLL(None).pause()


def repeat(action):
    while True:
        time.sleep(0.1)
        action()


gc.disable()
if os.fork() == 0:
    threading.Thread(target=lambda: samples.sort(key=stay_attached), name="sorter").start()
    repeat(lambda: samples.append(3))
threading.Thread(target=repeat, args=(int,), name="heartbeat").start()
threading.Thread(target=stay_attached, name="attached").start()
hang.steady()
repeat(gc.collect)
