# A child is killed before it has set its event. The parent collects its status, ignores it, and polls the event.
# expect: abandoned
# certainty: inferred
# advice: Find who killed it
# marks: 2
import multiprocessing
import signal

import hang


def evaluate(done):
    hang.gone()
    signal.raise_signal(signal.SIGKILL)
    done.set()


context = multiprocessing.get_context("fork")
done = context.Event()
child = context.Process(target=evaluate, args=(done,))
child.start()
child.join()
hang.waiter()
while not done.wait(0.2):
    pass
