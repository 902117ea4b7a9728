# A parent has ended a child on purpose, and goes on polling their event. With `stopped` it asked the child to stop.
# With `replaced` it killed the child and started another, which is not done yet.
# expect: healthy
# still: yes
# marks: 1
# variants: stopped replaced
import multiprocessing
import sys
import time

import hang


def evaluate(done):
    time.sleep(3600)
    done.set()


def start():
    child = context.Process(target=evaluate, args=(done,))
    child.start()
    return child


context = multiprocessing.get_context("fork")
done = context.Event()
first = start()
if sys.argv[1] == "stopped":
    first.terminate()
else:
    first.kill()
    second = start()
first.join()
hang.steady()
while not done.wait(0.2):
    pass
