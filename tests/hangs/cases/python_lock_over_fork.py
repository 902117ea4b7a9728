# A plain Lock, which records no owner, is held by another thread at the moment of a fork.
# expect: abandoned
# certainty: inferred
# advice: A fork copies locks as they are
# marks: 3
# says: left behind by a fork
import multiprocessing
import threading

import hang

cache_lock, refreshing, forked = threading.Lock(), threading.Event(), threading.Event()


def refresh():
    with cache_lock:
        hang.gone()
        refreshing.set()
        forked.wait()


def evaluate():
    hang.waiter()
    with cache_lock:
        pass


threading.Thread(target=refresh).start()
refreshing.wait()
child = multiprocessing.get_context("fork").Process(target=evaluate)
child.start()
forked.set()
hang.waiter()
child.join()
