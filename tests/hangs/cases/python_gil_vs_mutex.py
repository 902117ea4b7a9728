# One thread holds a native mutex and needs the GIL to finish its callback. The main thread calls
# into the same library without releasing the GIL and waits for the mutex.
# python: gil
# expect: deadlock
# certainty: proven
# advice: Native code that blocks or runs long
# marks: 2
# says: the GIL
import ctypes
import threading
import time

import hang

releases_gil, keeps_gil = ctypes.CDLL(None), ctypes.PyDLL(None)
mutex = (ctypes.c_int * 16)()
in_callback = threading.Event()


def on_complete():
    in_callback.set()
    hang.culprit()
    while mutex[0] == 1: time.sleep(0.01)  # Slow enough that someone else comes for the mutex.


def complete():
    releases_gil.pthread_mutex_lock(mutex)
    on_complete()
    releases_gil.pthread_mutex_unlock(mutex)


def is_done():
    hang.culprit()
    keeps_gil.pthread_mutex_lock(mutex)
    keeps_gil.pthread_mutex_unlock(mutex)


threading.Thread(target=complete).start()
in_callback.wait()
time.sleep(0.5)
is_done()
