# One thread collects garbage while it holds a native mutex. Another waits for that mutex without detaching.
# python: free-threaded
# matrix: only
# expect: deadlock
# certainty: proven
# advice: must detach first
# marks: 2
# says: stop-the-world
import ctypes
import gc
import threading
import time

import hang

detaches, stays_attached = ctypes.CDLL(None), ctypes.PyDLL(None)
mutex = (ctypes.c_int * 16)()


def is_done():
    hang.culprit()
    stays_attached.pthread_mutex_lock(mutex)


gc.disable()
detaches.pthread_mutex_lock(mutex)
threading.Thread(target=is_done).start()
while mutex[0] == 1:
    time.sleep(0.01)
hang.culprit()
gc.collect()
