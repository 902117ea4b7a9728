# A thread draws a progress bar until each job has said through a manager's queue that it is finished. The jobs that got
# no work return without saying so, and the main thread joins the progress thread.
# After https://github.com/scverse/squidpy/issues/1123
# expect: deadlock
# certainty: inferred
# advice: Each waits for a signal that
# marks: 2
import multiprocessing
import threading

import hang


def run_job(rows, updates):
    if not rows:
        return
    for _ in rows:
        updates.put("row")
    updates.put("finished")


def draw(updates, jobs):
    hang.culprit(line=False)
    while jobs:
        jobs -= updates.get() == "finished"


def parallelize(chunks):
    updates = multiprocessing.get_context("fork").Manager().Queue()
    progress = threading.Thread(target=draw, args=(updates, len(chunks)))
    progress.start()
    for chunk in chunks:
        run_job(chunk, updates)
    hang.suspect()
    progress.join()


parallelize([[1, 2], [3], []])
