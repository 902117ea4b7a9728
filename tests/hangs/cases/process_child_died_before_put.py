# A child is killed before it has put its result. The parent's end of the queue stays open, so get() never fails.
# expect: abandoned
# certainty: inferred
# advice: A queue does not notice that its
# marks: 2
import multiprocessing
import signal

import hang


def evaluate(results):
    hang.gone()
    signal.raise_signal(signal.SIGKILL)
    results.put(0.5)


context = multiprocessing.get_context("fork")
results = context.Queue()
context.Process(target=evaluate, args=(results,)).start()
hang.waiter()
results.get()
