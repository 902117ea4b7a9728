# Of two workers, one backs off for an hour on an item. The other is idle, and not to blame.
# expect: stall
# certainty: inferred
# advice: sleep
# marks: 2
import multiprocessing
import time

import hang


def work(tasks):
    for task in iter(tasks.get, None):
        if task == 2:
            hang.culprit()
            time.sleep(3600)
        tasks.task_done()


context = multiprocessing.get_context("fork")
tasks = context.JoinableQueue()
for _ in range(2):
    context.Process(target=work, args=(tasks,), daemon=True).start()
for task in range(4):
    tasks.put(task)
hang.waiter()
tasks.join()
