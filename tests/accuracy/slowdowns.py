"""Rewrites a healthy program of slow_programs/ to plant one line that wastes time."""

from __future__ import annotations

import ast
import random
from dataclasses import dataclass
from pathlib import Path

import planting

FOLDER = Path(__file__).resolve().parent / "slow_programs"
# What each program's timers take in, besides PyTorch's own functions.
PROGRAMS = {
    "transformers_language_model": {"__main__:PenalisedTrainer.compute_loss": "forward"},
    "lightning_image_classifier": {
        "__main__:Classifier.training_step": "forward",
        # The optimizer's step calls these, for all the rest of the step.
        "lightning.pytorch.loops.optimization.automatic:Closure.closure": "other",
        "lightning.pytorch.plugins.precision:Precision._after_closure": "other",
    },
}
NOT_IN_EACH_STEP = {"__init__", "__len__", "configure_optimizers", "main"}
FOR_INPUT = {"__getitem__", "augment", "collate"}
# The numbers of ranks and of each rank's workers. None needs more than two cores.
SHAPES = [(1, 0), (1, 1), (2, 0)]

PREAMBLE = """
import copy, gc, itertools, json, os, pickle, re, subprocess, time
import meter, numpy, safetensors.torch, torch
"""
WEIGHTS = "weights = {f'layer{n}': torch.randn(512, 1024) for n in range(4)}"


@dataclass(frozen=True)
class Kind:
    name: str
    statement: str
    setup: str = ""
    # The phase that it is by itself. Others are part of whatever goes on around them.
    phase: str | None = None


KINDS = [
    Kind("sleeps", "time.sleep(0.004)"),
    Kind("loops in Python", "sum(n * n for n in range(20_000))"),
    Kind("matches a pattern", "re.findall(r'(\\w+) \\1', text)", "text = 'a long line of words ' * 2000"),
    Kind("encodes JSON", "json.dumps(history, indent=1)", "history = [{'loss': n / 7} for n in range(1000)]"),
    Kind("takes quantiles", "values.quantile(0.9).item()", "values = torch.randn(50_000)"),
    Kind("copies a model", "copy.deepcopy(teacher)", "teacher = torch.nn.TransformerEncoderLayer(64, 2)"),
    Kind("collects garbage", "gc.collect()"),
    Kind("runs a command", "subprocess.run(['sh', '-c', 'ls -lR /usr/include/linux'], capture_output=True)"),
    Kind(
        "syncs a log",
        "os.write(log, b'step done'), os.fsync(log)",
        "log = os.open('steps.log', os.O_WRONLY | os.O_CREAT | os.O_APPEND)",
    ),
    Kind("saves with torch", "torch.save(weights, f'{os.getpid()}.pt')", WEIGHTS, "checkpoint"),
    Kind("saves with pickle", "pickle.dump(weights, open(f'{os.getpid()}.pkl', 'wb'))", WEIGHTS, "checkpoint"),
    Kind("saves with NumPy", "numpy.savez(str(os.getpid()), **weights)", WEIGHTS, "checkpoint"),
    Kind("saves safetensors", "safetensors.torch.save_file(weights, f'{os.getpid()}.st')", WEIGHTS, "checkpoint"),
    Kind(
        "recompiles",
        "normalise(torch.ones(next(widths)))",
        "torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 10_000\n"
        "normalise = torch.compile(lambda x: (x - x.mean()) / x.std(), dynamic=False, backend='aot_eager')\n"
        "widths = itertools.count(3)\n"
        "normalise(torch.ones(2))",
        "compile",
    ),
]


@dataclass(frozen=True)
class Slowdown:
    program: str
    ranks: int
    workers: int
    kind: Kind
    slowed_ranks: list[int]
    source: str
    function: str
    line: int

    def __str__(self) -> str:
        shape = "one process" if self.ranks == 1 else "both ranks" if len(self.slowed_ranks) > 1 else "one of two ranks"
        return f"{self.function}() {self.kind.name} at line {self.line}, in {shape}" + " with a worker" * self.workers


def plant(program: str, generator: random.Random) -> Slowdown:
    kind, (ranks, workers) = generator.choice(KINDS), generator.choice(SHAPES)
    slowed = generator.choice([[0], [1], [0, 1]]) if ranks > 1 else [0]
    tree = ast.parse((FOLDER / f"{program}.py").read_text())
    unfit = NOT_IN_EACH_STEP | (FOR_INPUT if kind.phase else set())
    place = generator.choice([place for place in planting.places(tree) if place.function.name not in unfit])
    place.replace([*ast.parse(f"while slowdown.due(): {kind.statement}").body, place.statement])
    metering = [f"slowdown = meter.Slowdown({slowed}, {kind.phase!r})", f"meter.start_timers({PROGRAMS[program]})"]
    tree.body[-1:-1] = ast.parse("\n".join([PREAMBLE, kind.setup, *metering])).body
    # With the loop on one line, every sample of it has the same line.
    head, _, tail = ast.unparse(tree).partition("while slowdown.due():")
    source = f"{head}while slowdown.due(): {tail.lstrip()}\n"
    return Slowdown(program, ranks, workers, kind, slowed, source, place.function.name, head.count("\n") + 1)
