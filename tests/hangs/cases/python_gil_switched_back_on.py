# A free-threaded build takes up the GIL for an extension that needs it. A native call then blocks with it.
# python: free-threaded
# matrix: only
# expect: stall
# certainty: proven
# advice: Native code that blocks or runs long
# marks: 2
# says: gil: the GIL
import ctypes
import os
import sys
import threading
import time

import hang

if not sys._is_gil_enabled():
    os.execv(sys.executable, [sys.executable, "-X", "gil=1", __file__])
started = threading.Event()


def heartbeat():
    hang.waiter()
    started.set()
    while True:
        time.sleep(0.01)


threading.Thread(target=heartbeat).start()
started.wait()
hang.culprit()
ctypes.PyDLL(None).pause()
