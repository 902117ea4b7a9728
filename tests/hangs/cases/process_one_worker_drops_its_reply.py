# One of three workers goes back to its pipe without having answered. Each has inherited the pipes of the others.
# expect: deadlock
# certainty: inferred
# advice: none
# marks: 2
import multiprocessing

import hang


def work(pipe, number):
    while True:
        step = pipe.recv()
        if (number, step) == (1, 2):
            hang.culprit(line=False)
        else:
            pipe.send(step)


pipes, ends = zip(*[multiprocessing.Pipe() for _ in range(3)])
for number, end in enumerate(ends):
    multiprocessing.get_context("fork").Process(target=work, args=(end, number), daemon=True).start()
hang.suspect()
for step in range(9):
    for pipe in pipes:
        pipe.send(step)
    print([pipe.recv() for pipe in pipes])
