"""What a report can amount to, and the table that counts many of them. docs/accuracy.md defines each outcome."""

from __future__ import annotations

import enum
from collections import Counter
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


class Outcome(enum.Enum):
    RIGHT = "right"
    INEXACT = "inexact"
    STOPS_SHORT = "stops short"
    BLAMES_INNOCENT = "blames the innocent"
    SILENT = "silent"
    FALSE_ALARM = "false alarm"
    NOT_SCORED = "not scored"


@dataclass(frozen=True)
class Result:
    name: str
    outcome: Outcome
    reason: str = ""
    healthy: bool = False
    # The kind of fault, if one was planted.
    fault: str = ""

    def __str__(self) -> str:
        return f"{self.outcome.value:20} {self.name}" + (f": {self.reason}" if self.reason else "")


def summary(results: list[Result]) -> str:
    """Each outcome's count for hung and for healthy jobs, the score of each kind of fault, and what is not right."""
    groups = [[result for result in results if result.healthy == healthy] for healthy in (False, True)]
    counts = [Counter(result.outcome for result in group) for group in groups]
    lines = [f"{'':20}{'hung':>6}{'':8}{'healthy':>7}"]
    for outcome in Outcome:
        cells = [f"{n[outcome]:6} {n[outcome] / (len(group) or 1):7.1%}" for n, group in zip(counts, groups)]
        lines.append(f"{outcome.value:20}{' '.join(cells)}")
    lines.append(f"{'all':20}{len(groups[0]):6}{'':9}{len(groups[1]):6}")
    planted = Counter(result.fault for result in results if result.fault)
    right = Counter(result.fault for result in results if result.outcome == Outcome.RIGHT)
    lines += [""] * bool(planted)
    lines += [f"{fault:26}{right[fault]:3} of {count} right" for fault, count in planted.most_common()]
    wrong = [result for result in results if result.outcome != Outcome.RIGHT]
    wrong.sort(key=lambda result: (list(Outcome).index(result.outcome), result.name))
    return "\n".join([*lines, *[""] * bool(wrong), *map(str, wrong)])
