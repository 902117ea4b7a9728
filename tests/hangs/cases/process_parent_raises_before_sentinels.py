# The parent raises before it has told its workers to stop. Python then waits for them at exit, and they for work.
# expect: deadlock
# certainty: proven
# advice: give its signal before it waits
# marks: 3
import multiprocessing

import hang


def work(tasks):
    hang.suspect()
    for task in iter(tasks.get, None):
        print(task)


context = multiprocessing.get_context("fork")
tasks = context.Queue()
for _ in range(2):
    context.Process(target=work, args=(tasks,)).start()
tasks.put("a.jpg")
hang.culprit(line=False)
raise FileNotFoundError("b.jpg")
