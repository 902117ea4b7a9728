# A sort keeps its list locked while the key function runs, and that never returns.
# python: free-threaded
# matrix: only
# expect: stall
# certainty: proven
# advice: Do long work on a copy | It is still computing
# marks: 2
# says: mutex: the critical section of list 'samples'
import gc
import threading
import time

import hang

samples = [1, 2]


def length(sample):
    hang.culprit()
    while sample > 0: pass


gc.disable()
threading.Thread(target=lambda: samples.sort(key=length)).start()
hang.waiter()
while True:
    time.sleep(0.1)
    samples.append(3)
