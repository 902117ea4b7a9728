"""Steps several simulators in lockstep, each in a process at the end of a pipe."""

import multiprocessing
import random
import sys
import time

STEPS, PAUSE = int(sys.argv[1]), float(sys.argv[2])


def simulate(pipe, seed):
    generator, position = random.Random(seed), 0.0
    while True:
        command, action = pipe.recv()
        if command == "close":
            break
        time.sleep(PAUSE)
        position += action + generator.gauss(0, 0.1)
        pipe.send((position, -abs(position)))
    pipe.close()


class Simulators:
    def __init__(self, count):
        self.pipes, ends = zip(*[multiprocessing.Pipe() for _ in range(count)])
        self.processes = [multiprocessing.Process(target=simulate, args=(end, n)) for n, end in enumerate(ends)]
        for process in self.processes:
            process.daemon = True
            process.start()

    def step(self, actions):
        for pipe, action in zip(self.pipes, actions):
            pipe.send(("step", action))
        return [pipe.recv() for pipe in self.pipes]

    def close(self):
        for pipe in self.pipes:
            pipe.send(("close", None))
        for process in self.processes:
            process.join()


def main():
    simulators = Simulators(3)
    actions = [0.0] * 3
    for step in range(STEPS):
        observed = simulators.step(actions)
        actions = [-position / 2 for position, _ in observed]
        print("step", step, sum(reward for _, reward in observed))
    simulators.close()


if __name__ == "__main__":
    main()
