# All pipes are made before any worker starts, so each worker inherits the others' ends. When one dies, its parent sees
# no end of file and waits for its result for ever.
# expect: abandoned
# certainty: inferred
# advice: a fork has given the other children a copy
# marks: 2
import multiprocessing

import hang


def work(pipe, number):
    while True:
        step = pipe.recv()
        if (number, step) == (1, 3):
            hang.gone()
            raise ValueError("the simulation has diverged")
        pipe.send(step)


def start(count):
    context = multiprocessing.get_context("fork")
    pipes, ends = zip(*[context.Pipe() for _ in range(count)])
    for number, end in enumerate(ends):
        context.Process(target=work, args=(end, number), daemon=True).start()
    for end in ends:
        end.close()
    return pipes


pipes = start(3)
hang.waiter()
for step in range(9):
    for pipe in pipes:
        pipe.send(step)
    results = [pipe.recv() for pipe in pipes]
