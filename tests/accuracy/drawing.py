"""Draws a fault: its kind, its statement, its rank and the pass at which it strikes."""

from __future__ import annotations

import ast
import random
from dataclasses import dataclass

import planting
from planting import Kind

WEIGHTS = {
    Kind.SLEEPS: 2,
    Kind.POLLS: 1,
    Kind.AWAITS: 2,
    Kind.SPINS: 2,
    Kind.RAISES: 3,
    Kind.KILLED: 2,
    Kind.STOPPED: 1,
    Kind.KEEPS_LOCK: 3,
    Kind.GOES_SILENT: 3,
    Kind.SKIPS: 6,
    Kind.REPEATS: 4,
    Kind.REORDERS: 4,
}


@dataclass(frozen=True)
class Visit:
    """A thread has come to a statement."""

    place: int
    pid: int
    tid: int
    rank: int | None
    task: str | None
    in_first_process: bool

    @property
    def leads(self) -> bool:
        """Whether it is the job's main thread, or the task that `asyncio.run` makes there."""
        return self.in_first_process and self.tid == self.pid and self.task in (None, "Task-1")


@dataclass(frozen=True)
class Fault:
    kind: Kind
    place: int
    rank: int | None
    # It strikes at this one of the visits that it applies to, counted from 1.
    visit: int

    def applies_to(self, visit: Visit) -> bool:
        return (visit.place, visit.rank) == (self.place, self.rank) and can_suffer(self.kind, visit)


def can_suffer(kind: Kind, visit: Visit) -> bool:
    if kind in planting.STAYS:
        # A job whose main thread sleeps or computes has no one who must be waiting, and so need have no finding.
        return not visit.leads
    if kind in (Kind.KILLED, Kind.STOPPED):
        return not visit.in_first_process
    return visit.rank is not None or kind not in (Kind.SKIPS, Kind.REPEATS, Kind.REORDERS)


def possible_kinds(source: str, survey: list[Visit]) -> list[Kind]:
    places = list(planting.places(ast.parse(source)))
    return [
        kind
        for kind in Kind
        if any(can_suffer(kind, visit) and planting.fits(kind, places[visit.place]) for visit in survey)
    ]


def draw_kind(source: str, survey: list[Visit], generator: random.Random) -> Kind:
    kinds = possible_kinds(source, survey)
    return generator.choices(kinds, [WEIGHTS[kind] for kind in kinds])[0]


def draw(kind: Kind, source: str, survey: list[Visit], generator: random.Random) -> Fault:
    """`survey` has the visits of a healthy run. Each statement that the kind fits is equally likely."""
    places = list(enumerate(planting.places(ast.parse(source))))
    # A timer's statements are not reached in every survey. Shuffling all places keeps that from changing other draws.
    generator.shuffle(places)
    for index, place in places:
        visits = [visit for visit in survey if visit.place == index and can_suffer(kind, visit)]
        if visits and planting.fits(kind, place):
            rank = generator.choice(sorted({visit.rank for visit in visits}, key=str))
            count = sum(visit.rank == rank for visit in visits)
            return Fault(kind, index, rank, 1 + int(generator.random() * count))
    raise ValueError(f"the program has no place for a fault that {kind.value}")
