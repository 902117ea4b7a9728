# A consumer skips task_done() for an item that it ignores, and the producer's join() never returns.
# expect: deadlock
# certainty: inferred
# advice: Call task_done() for every item
# marks: 2
import queue
import threading

import hang


def upload(paths):
    hang.suspect()
    while True:
        path = paths.get()
        if path.endswith(".tmp"):
            continue
        paths.task_done()


paths = queue.Queue()
threading.Thread(target=upload, args=(paths,), daemon=True).start()
for path in ("a.pt", "b.tmp", "c.pt"):
    paths.put(path)
hang.suspect()
paths.join()
