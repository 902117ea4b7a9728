# A thread waits on a Condition inside two `with` blocks. It has released the condition's lock, but not the outer one.
# A third thread, which only waits on the same Condition, holds nothing.
# expect: stall
# certainty: inferred
# advice: No live thread has code that
# marks: 2
# says: Lock 'table_lock'
import threading
import time

import hang

table_lock, changed, holding = threading.Lock(), threading.Condition(threading.Lock()), threading.Event()


def listen():
    with changed:
        changed.wait()


def refresh():
    with table_lock, changed:
        holding.set()
        hang.culprit()
        changed.wait()


threading.Thread(target=listen).start()
threading.Thread(target=refresh).start()
holding.wait()
time.sleep(0.1)
hang.waiter()
with changed, table_lock:
    pass
