# A thread holds a lock through a single sleep, which follows an error that its loop has caught.
# expect: stall
# certainty: inferred
# advice: It is in one sleep before its next try
# never: again and again|has not got past
# marks: 2
import threading
import time

import hang

quota, held = threading.Lock(), threading.Event()


def request():
    raise RuntimeError("too many calls")


def fetch():
    with quota:
        held.set()
        while True:
            try:
                return request()
            except RuntimeError:
                hang.culprit()
                time.sleep(3600)


threading.Thread(target=fetch).start()
held.wait()
hang.waiter()
with quota:
    pass
