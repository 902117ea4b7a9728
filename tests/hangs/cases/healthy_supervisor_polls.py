# A supervisor asks whether its workers are alive, and now and then hands them a task. They spend most of their time
# waiting for it, and it for them.
# expect: healthy
# still: yes
# marks: 1
import multiprocessing
import time

import hang


def work(tasks):
    while True:
        tasks.get()


context = multiprocessing.get_context("fork")
tasks = context.Queue()
workers = [context.Process(target=work, args=(tasks,)) for _ in range(2)]
for worker in workers:
    worker.start()
hang.steady()
due = time.monotonic()
while all(worker.is_alive() for worker in workers):
    if time.monotonic() > due:
        due += 30
        tasks.put("checkpoint")
    time.sleep(0.1)
