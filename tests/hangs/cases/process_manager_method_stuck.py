# A method of an object that lives in a manager's process does not return, and its caller waits behind the proxy.
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 2
import multiprocessing
import time
from multiprocessing.managers import BaseManager

import hang


class ReplayBuffer:
    def sample(self):
        hang.culprit()
        time.sleep(3600)


BaseManager.register("ReplayBuffer", ReplayBuffer)
with BaseManager(ctx=multiprocessing.get_context("fork")) as manager:
    buffer = manager.ReplayBuffer()
    hang.waiter()
    buffer.sample()
