# The main thread feeds a queue and joins its consumer without telling it to stop.
# expect: deadlock
# certainty: inferred
# advice: Each waits for a signal that only
# marks: 2
# variants: Queue SimpleQueue
# says: queue_get:
import queue
import sys
import threading

import hang


def write_rows(rows):
    hang.culprit()
    while rows.get() is not None: pass


def export():
    rows = getattr(queue, sys.argv[1])()
    writer = threading.Thread(target=write_rows, args=(rows,))
    writer.start()
    for row in range(10):
        rows.put(row)
    hang.culprit()
    writer.join()


export()
