"""A job's own timers, and the switch of its planted slowdown. Job and scorer share them through a mapped file.

The job has this module among its installed packages, so none of its lines counts as the user's.
"""

from __future__ import annotations

import ctypes
import functools
import mmap
import pkgutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

PHASES = ("other", "input", "forward", "backward", "optimizer", "collectives", "compile", "checkpoint")
MOST_RANKS = 2
TIMED = {
    "torch.utils.data.dataloader:_BaseDataLoaderIter.__next__": "input",
    "torch.optim:AdamW.step": "optimizer",
    "torch.optim:Optimizer.zero_grad": "optimizer",
    "torch.nn:Module.zero_grad": "optimizer",
    "torch.nn.utils:clip_grad_norm_": "optimizer",
    "torch.distributed:all_gather": "collectives",
    "torch.distributed:all_reduce": "collectives",
    "torch.distributed:barrier": "collectives",
    "torch.distributed:broadcast": "collectives",
    "torch.distributed:_broadcast_coalesced": "collectives",
}


class Timers(ctypes.Structure):
    _fields_ = (
        ("seconds", ctypes.c_double * len(PHASES)),
        ("phase", ctypes.c_int),
        ("since", ctypes.c_double),
        ("steps", ctypes.c_int),
        ("last_step", ctypes.c_double),
    )


class Shared(ctypes.Structure):
    _fields_ = (
        ("ranks", Timers * MOST_RANKS),
        # Of the planted line, by the first rank that it slows, or by that rank's worker.
        ("visits", ctypes.c_int),
        ("in_worker", ctypes.c_bool),
        ("seconds_per_visit", ctypes.c_double),
    )


def mapped(folder: Path) -> Shared:
    with (folder / "timers").open("a+b") as file:
        file.truncate(ctypes.sizeof(Shared))
        return Shared.from_buffer(mmap.mmap(file.fileno(), 0))


@functools.cache
def shared() -> Shared:
    return mapped(Path(__file__).parent)


def rank() -> int:
    distributed = sys.modules["torch.distributed"]
    return distributed.get_rank() if distributed.is_initialized() else 0


def in_worker() -> bool:
    return sys.modules["torch.utils.data"].get_worker_info() is not None


def enter(phase: str) -> str:
    """Returns the phase that has ended."""
    timers, now = shared().ranks[rank()], time.monotonic()
    ended = timers.phase
    timers.seconds[ended] += now - (timers.since or now)
    timers.phase, timers.since = PHASES.index(phase), now
    return PHASES[ended]


def time_calls(name: str, phase: str, before: Callable[..., None] = lambda *_: None) -> None:
    module, _, path = name.partition(":")
    owner_name, _, attribute = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{owner_name}")
    function = getattr(owner, attribute)

    @functools.wraps(function)
    def timed(*arguments: Any, **options: Any) -> Any:
        before(*arguments)
        outer = enter(phase)
        try:
            return function(*arguments, **options)
        finally:
            enter(outer)

    setattr(owner, attribute, timed)


def begin_backward(loss: Any, *_: Any) -> None:
    timers = shared().ranks[rank()]
    timers.steps, timers.last_step = timers.steps + 1, time.monotonic()
    if sys.modules["torch.distributed"].is_initialized():
        # This callback comes before that of DistributedDataParallel, which waits for the other ranks' gradients.
        engine = sys.modules["torch.autograd"].Variable._execution_engine
        loss.register_hook(lambda _: engine.queue_callback(lambda: enter("collectives")))


def start_timers(own: dict[str, str]) -> None:
    for name, phase in (TIMED | own).items():
        time_calls(name, phase)
    time_calls("torch:Tensor.backward", "backward", begin_backward)


class Slowdown:
    """`while slowdown.due(): STATEMENT` spends `seconds_per_visit` on average, however long the statement takes."""

    def __init__(self, ranks: list[int], phase: str | None) -> None:
        self.ranks, self.phase = ranks, phase
        self.owed = 0.0
        self.since: float | None = None
        self.outer = ""

    def due(self) -> bool:
        if rank() not in self.ranks:
            return False
        now = time.monotonic()
        if self.since is None:
            if rank() == self.ranks[0]:
                shared().visits += 1
                shared().in_worker = in_worker()
            if not shared().seconds_per_visit:
                return False
            self.owed += shared().seconds_per_visit
        else:
            self.owed -= now - self.since
        if self.phase and self.since is None and self.owed > 0:
            self.outer = enter(self.phase)
        elif self.phase and self.since is not None and self.owed <= 0:
            enter(self.outer)
        self.since = now if self.owed > 0 else None
        return self.since is not None
