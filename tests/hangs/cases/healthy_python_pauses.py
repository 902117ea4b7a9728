# One collection follows another, and each waits for a native call that keeps a list locked. No counter shows progress.
# python: free-threaded
# matrix: only
# variants: alone with_others
# expect: healthy
# still: yes
# marks: 1
import ctypes
import gc
import sys
import threading

import hang

samples = [300_000]
usleep = ctypes.PyDLL(None).usleep


def sort():
    while True:
        samples.sort(key=usleep)


def copy():
    while True:
        samples.copy()


threading.Thread(target=sort).start()
if sys.argv[1] == "with_others":
    threading.Thread(target=copy).start()
hang.steady()
while True:
    gc.collect()
