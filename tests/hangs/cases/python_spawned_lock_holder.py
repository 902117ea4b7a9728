# A spawned process took a multiprocessing.Lock by a bare acquire() in a function that has returned, and sleeps on.
# expect: stall
# certainty: proven
# advice: It is in a long sleep
# marks: 2
# says: process_lock:
import multiprocessing
import time

import hang

kept = []


def keep(lock, taken):
    lock.acquire()
    kept.append([[[[lock]]]])
    taken.set()


class Uploader(multiprocessing.get_context("spawn").Process):
    def run(self):
        keep(*self.__dict__.pop("_args"))
        hang.culprit()
        time.sleep(3600)


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    upload_lock, taken = context.Lock(), context.Event()
    Uploader(args=(upload_lock, taken)).start()
    taken.wait()
    hang.waiter()
    upload_lock.acquire()
