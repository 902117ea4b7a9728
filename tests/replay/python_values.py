# A process that was started as a rank, and stands among values, loops and tests of each kind.
# marks: 1
import collections
import enum
import os
import pathlib
import types

import hang

os.environ.update(RANK="0", WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
LIMIT = 40


class Stage(enum.Enum):
    FIT = 1


class Trainer:
    def __init__(self):
        self._steps, self.stage, self.items = -12, Stage.FIT, collections.deque([1, 2])
        self.state = types.SimpleNamespace(skipped=0, seen={1, 2, 3})

    @property
    def steps(self):
        return self._steps

    def __len__(self):
        return len(self.items)

    def barrier(self):
        pass

    def step(self, number):
        try:
            share = 1 // (number - 35)
        except ZeroDivisionError:
            self.state.skipped += 1
            return
        if share > LIMIT:
            self.barrier()


def train(trainer, config, labels=None):
    loss, path = float("nan"), pathlib.Path("/data/shard-7.tar")
    for number in range(LIMIT):
        trainer.step(number)
    for index, word in enumerate(["a", "bb", "ccc"]):
        with open(__file__):
            while config["epochs"] > trainer.steps and index == 1 and labels is None and loss:
                hang.steady()
                os.read(os.pipe()[0], len(str(path) + word))


train(Trainer(), {"epochs": 5})
