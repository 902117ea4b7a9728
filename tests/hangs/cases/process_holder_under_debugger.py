# A debugger has stopped the process that holds a lock.
# expect: stall
# certainty: proven
# advice: A debugger has stopped it
# marks: 2
# says: A debugger has stopped it
import ctypes
import multiprocessing
import time

import hang

PTRACE_ATTACH = 16
context = multiprocessing.get_context("fork")
lock, taken = context.Lock(), context.Event()


def hold():
    with lock:
        taken.set()
        hang.culprit()
        time.sleep(3600)


holder = context.Process(target=hold)
holder.start()
taken.wait()
time.sleep(0.3)
ctypes.CDLL(None).ptrace(PTRACE_ATTACH, holder.pid, 0, 0)
hang.waiter()
lock.acquire()
