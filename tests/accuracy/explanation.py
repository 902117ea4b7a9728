"""Scores the `why` of a report on a planted difference, and counts the scores. docs/accuracy.md states the rules."""

from __future__ import annotations

import enum
import linecache
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import claims
from catalogue import Program
from claims import Testimony, Truth, Verdict
from differences import Difference, Kind
from outcomes import Json

FIRST = 3


class Outcome(enum.Enum):
    RIGHT = "right"
    MISSED = "not in the first three"
    NO_FINDING = "no finding"
    NOT_SCORED = "not scored"


@dataclass(frozen=True)
class Entry:
    kind: str
    text: str
    verdict: Verdict
    reason: str

    def __str__(self) -> str:
        return f"    {self.verdict.value:10}{self.kind}: {self.text}" + (f"  [{self.reason}]" if self.reason else "")


@dataclass(frozen=True)
class Result:
    name: str
    kind: Kind
    outcome: Outcome
    description: str
    entries: tuple[Entry, ...] = ()
    bystander: str = ""
    # It is right only because it names the counter of the planted arm.
    by_counter: bool = False

    def count(self, verdict: Verdict) -> int:
        return sum(entry.verdict == verdict for entry in self.entries)

    @property
    def flawless(self) -> bool:
        return self.outcome == Outcome.RIGHT and not self.count(Verdict.FALSE) and not self.bystander

    def __str__(self) -> str:
        lines = [f"{self.outcome.value:23} {self.name}: {self.description}", *map(str, self.entries)]
        return "\n".join(lines + [f"    blames a bystander: {self.bystander}"] * bool(self.bystander))


def why_of(report: Json) -> list[Json]:
    return list(report["findings"][0]["why"]) if report["findings"] else []


def names_line(entry: Json, program: Program, planted: Difference) -> bool:
    location, script = entry.get("location") or {}, f"{program.name}.py"
    lines = set(map(int, re.findall(rf"\b{re.escape(script)}:(\d+)", entry["text"])))
    if Path(location.get("file", "")).name == script:
        lines.add(location["line"])
    if planted.lengths and entry.get("kind") == "loop" and location:
        header = linecache.getline(location["file"], location["line"]).strip()
        return f"{Path(location['file']).name}: {header}".startswith(program.batch_loops)
    return bool(lines & planted.lines)


def names_value(entry: Json, names: frozenset[str]) -> bool:
    differs = len({value["text"] for value in entry.get("values", [])}) > 1
    return differs and bool(names & set(re.findall(r"\w+", entry.get("name", ""))))


def gives_lengths(entry: Json, planted: Difference) -> bool:
    """A library keeps a dataset's length under names of its own."""
    said = dict(claims.claims_of(entry)) if entry.get("kind") == "value" and "values" in entry else {}
    return any(said == dict(enumerate(map(str, lengths))) for lengths in planted.lengths)


def bystander(report: Json, planted: Difference, ranks: Testimony) -> str:
    """A culprit that is no rank, or one of a majority that has the usual data and stands at the same lines."""
    usual = [ranks[rank] for rank in ranks if planted.odd and rank not in planted.odd]
    stacks = {tuple((frame["file"], frame["line"]) for frame in rank["frames"]) for rank in usual}
    innocent = {rank["pid"] for rank in usual if 2 * len(usual) > planted.ranks and len(stacks) == 1}
    suspects = {rank["pid"] for rank in ranks.values()} - innocent
    for finding in report["findings"]:
        for entry in finding["culprits"]:
            if entry["pid"] in innocent or (len(ranks) == planted.ranks and entry["pid"] not in suspects):
                return f"pid {entry['pid']}, rank {entry['rank']}: {finding['summary']}"
    return ""


def judge(name: str, kind: Kind, report: Json, program: Program, planted: Difference, truth: Truth) -> Result:
    why = why_of(report)
    entries = tuple(Entry(entry.get("kind", "?"), entry["text"], *claims.check(entry, truth)) for entry in why)
    first = [entry for entry, checked in zip(why[:FIRST], entries) if checked.verdict != Verdict.FALSE]
    named = any(
        names_line(entry, program, planted) or names_value(entry, planted.names) or gives_lengths(entry, planted)
        for entry in first
    )
    counted = any(names_value(entry, frozenset([planted.counter or ""])) for entry in first)
    outcome = Outcome.RIGHT if named or counted else Outcome.MISSED if report["findings"] else Outcome.NO_FINDING
    blamed = bystander(report, planted, truth.ranks)
    return Result(name, kind, outcome, planted.description, entries, blamed, counted and not named)


def summary(results: list[Result]) -> str:
    """A column for each kind of difference, and then the runs that have a flaw."""
    groups = {kind.value: [result for result in results if result.kind == kind] for kind in Kind} | {"all": results}

    def row(title: str, count: Callable[[Result], int]) -> str:
        return f"{title:26}" + "".join(f"{sum(map(count, group)):{len(name) + 3}}" for name, group in groups.items())

    def having(outcome: Outcome) -> Callable[[Result], int]:
        return lambda result: result.outcome == outcome

    lines = [" " * 26 + "".join(f"   {name}" for name in groups), row("runs", lambda _: 1)]
    lines += [row(outcome.value, having(outcome)) for outcome in Outcome]
    lines += [
        row("right by a counter alone", lambda result: result.by_counter),
        row("blames a bystander", lambda result: bool(result.bystander)),
        row("true entries", lambda result: result.count(Verdict.TRUE)),
        row("false entries", lambda result: result.count(Verdict.FALSE)),
        row("unchecked entries", lambda result: result.count(Verdict.UNCHECKED)),
    ]
    entries = [entry for result in results for entry in result.entries]
    if unchecked := Counter(entry.kind for entry in entries if entry.verdict == Verdict.UNCHECKED):
        lines += ["", "Unchecked, by kind: " + ", ".join(f"{kind} {n}" for kind, n in unchecked.most_common())]
    flawed = sorted((result for result in results if not result.flawless), key=lambda result: result.name)
    return "\n".join([*lines, *[""] * bool(flawed), *map(str, flawed)])
