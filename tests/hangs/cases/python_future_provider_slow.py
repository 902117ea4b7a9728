# A future that belongs to no pool is completed by a thread that works steadily, but at a loop that will not end
# within any lifetime.
# expect: stall
# certainty: inferred
# advice: It is making progress, but keeps
# marks: 2
import concurrent.futures
import threading
import time

import hang


def convert(done):
    hang.culprit(line=False)
    for row in range(10**12):
        time.sleep(0.05)
    done.set_result(row)


future = concurrent.futures.Future()
threading.Thread(target=convert, args=(future,)).start()
hang.waiter()
future.result()
