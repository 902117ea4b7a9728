# Workers meet at a multiprocessing.Barrier after each round. One is killed while it waits there, and the one that then
# arrives last waits for it to confirm that it has been woken.
# After https://github.com/python/cpython/issues/123899
# expect: abandoned
# certainty: inferred
# advice: What it owed will never come
# marks: 3
import multiprocessing
import time

import hang


def work(barrier, first):
    hang.gone() if first else hang.waiter()
    barrier.wait()


context = multiprocessing.get_context("fork")
barrier = context.Barrier(2)
first, second = (context.Process(target=work, args=(barrier, first)) for first in (True, False))
first.start()
while barrier.n_waiting == 0:
    time.sleep(0.01)
time.sleep(0.2)
first.kill()
first.join()
second.start()
hang.waiter()
second.join()
