# The main thread is held up by a wait of which nothing is known: in a native call of its own, or in that of a library's
# thread that it joins.
# expect: stall
# certainty: inferred
# certainty in joined: proven
# advice: Find out what the marked line waits for
# marks: 1
# variants: own joined
import ctypes
import functools
import json
import os
import sys
import threading

import hang

libc = ctypes.CDLL(None)
semaphore = ctypes.create_string_buffer(64)
libc.sem_init(semaphore, 0, 0)
if sys.argv[1] == "own":
    hang.culprit()
    libc.sem_wait(semaphore)
thread = threading.Thread(target=functools.partial(libc.sem_wait, semaphore))
thread.start()
with open(os.environ.get("HANG_MARKS", os.devnull), "a") as marks:  # That thread runs no code that could mark it.
    print(json.dumps({"role": "culprit", "pid": os.getpid(), "tid": thread.native_id}), file=marks)
thread.join()
