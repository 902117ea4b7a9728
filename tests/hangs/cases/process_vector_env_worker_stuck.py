# Environments step in worker processes, each behind a pipe. One of them waits for a simulator that never answers, while
# the others wait for their next command.
# After https://github.com/openai/gym/issues/3273
# expect: stall
# certainty: inferred
# advice: It is in a long sleep
# marks: 2
import multiprocessing
import time

import hang


def run_environment(index, link):
    while (action := link.recv()) is not None:
        if (index, action) == (2, 3):
            hang.culprit()
            time.sleep(3600)
        link.send(action + index)


context = multiprocessing.get_context("fork")
links = []
for index in range(4):
    near, far = context.Pipe()
    context.Process(target=run_environment, args=(index, far), daemon=True).start()
    far.close()
    links.append(near)
hang.waiter()
for action in range(10):
    for link in links:
        link.send(action)
    print([link.recv() for link in links])
