# An update keeps two dictionaries locked while __eq__ waits for a native mutex. Its holder writes to one of them.
# python: free-threaded
# matrix: only
# variants: target source
# expect: deadlock
# certainty: proven
# advice: Do long work on a copy
# marks: 2
# says in target: the critical section of dict 'target'
# says in source: the critical section of dict 'source'
import ctypes
import gc
import sys
import threading
import time

import hang

detaches, stays_attached = ctypes.CDLL(None), ctypes.PyDLL(None)
mutex = (ctypes.c_int * 16)()


class Key:
    def __hash__(self):
        return 1

    def __eq__(self, other):
        hang.culprit()
        stays_attached.pthread_mutex_lock(mutex)


target, source = {Key(): 1}, {Key(): 2}
gc.disable()
detaches.pthread_mutex_lock(mutex)
threading.Thread(target=target.update, args=(source,)).start()
while mutex[0] == 1:
    time.sleep(0.01)
hang.culprit()
globals()[sys.argv[1]]["step"] = 3
