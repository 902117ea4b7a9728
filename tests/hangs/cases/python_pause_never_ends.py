# A fork stops the world, and a library's fork handler then blocks.
# python: free-threaded
# matrix: only
# expect: stall
# certainty: proven
# advice: No other thread runs Python
# marks: 2
# says: the end of a stop-the-world pause
import ctypes
import os
import threading
import time

import hang

started = threading.Event()


def heartbeat():
    hang.waiter()
    started.set()
    while True:
        time.sleep(0.01)


libc = ctypes.CDLL(None)
libc.__register_atfork(libc.pause, None, None, None)
threading.Thread(target=heartbeat).start()
started.wait()
hang.culprit()
os.fork()
