# Both holders of a semaphore of two ask for it again.
# expect: deadlock
# certainty: inferred
# advice: Each holds a permit of the
# marks: 2
# says: semaphore: Semaphore 'connections'
import threading

import hang

connections, both_hold_one = threading.Semaphore(2), threading.Barrier(2)


def download():
    with connections:
        both_hold_one.wait()
        hang.culprit()
        with connections:
            pass


threading.Thread(target=download).start()
download()
