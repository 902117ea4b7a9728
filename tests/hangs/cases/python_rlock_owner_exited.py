# A thread dies of an exception between acquire() and release().
# expect: abandoned
# certainty: proven
# advice: It ended without releasing the lock
# marks: 2
# says: RLock 'registry_lock'
import threading

import hang

registry_lock = threading.RLock()


def register():
    registry_lock.acquire()
    hang.gone()
    raise KeyError("model")


thread = threading.Thread(target=register)
thread.start()
thread.join()
hang.waiter()
with registry_lock:
    pass
