# A native call blocks without detaching from the interpreter, so a garbage collection cannot stop the world.
# python: free-threaded
# matrix: only
# variants: alone with_others
# expect: stall
# certainty: proven
# advice: must detach first
# marks: 3
# says: all threads to stop for a stop-the-world pause
# says in with_others: the end of a stop-the-world pause
import ctypes
import gc
import sys
import threading
import time

import hang


def fetch():
    hang.culprit()
    ctypes.PyDLL(None).pause()


def heartbeat():
    hang.waiter()
    while True:
        time.sleep(0.01)


gc.disable()
if sys.argv[1] == "with_others":
    threading.Thread(target=heartbeat).start()
else:
    hang.steady()
threading.Thread(target=fetch).start()
hang.waiter()
while True:
    time.sleep(0.1)
    gc.collect()
