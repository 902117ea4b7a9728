"""Scores the reports on a planted fault against what the injector knows. docs/accuracy.md states the rules."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

import planting
from catalogue import Program
from drawing import Visit
from outcomes import Json, Outcome
from planting import Kind, Planted


@dataclass(frozen=True)
class Truth:
    program: Program
    planted: Planted
    kind: Kind
    culprit: Visit
    first_pid: int
    thread_ended: bool
    process_ended: bool
    # The job's standard error, where Python names each thread and process that dies of an exception.
    errors: str = ""


def is_culprit(entry: Json, truth: Truth) -> bool:
    culprit = truth.culprit
    if entry["pid"] is None and entry["tid"] is None:
        return bool(entry["gone"]) and truth.thread_ended and entry["rank"] in (None, culprit.rank)
    if truth.process_ended or truth.kind == Kind.STOPPED or entry["tid"] is None:
        return bool(entry["pid"] == culprit.pid or entry["tid"] == culprit.tid)
    if entry["tid"] != culprit.tid:
        return False
    if entry.get("coroutine"):
        return bool(entry["name"] == culprit.task)
    # An event loop's thread stands for one of its tasks only if that task blocks it.
    return culprit.task is None or truth.kind in planting.STAYS - {Kind.AWAITS}


def line_in_program(entry: Json, truth: Truth) -> int | None:
    location = entry.get("location") or {}
    return location["line"] if Path(location.get("file", "")).name == f"{truth.program.name}.py" else None


def is_waiter(entry: Json, finding: Json, truth: Truth) -> bool:
    """The healthy program ends, so whoever is held up in its code is held up by the fault, unless it is only idle."""
    if entry["gone"]:
        died = re.findall(r"^(?:Exception in thread|Process) (.+):$", truth.errors, re.MULTILINE)
        # No task of the programs ends before its job does, unless the fault makes it.
        return bool(entry.get("coroutine")) or entry.get("name") in died or entry.get("title") in died
    line = line_in_program(entry, truth)
    if line is None:
        # A main thread that waits for the others as it exits has left the program's code.
        return bool(entry["tid"] == entry["pid"] and (entry["pid"] == truth.first_pid or entry["rank"] is not None))
    text = truth.planted.source.splitlines()[line - 1]
    shares_queue = truth.program.shared_queue is not None and truth.program.shared_queue in text
    if shares_queue and shares_blame_fairly(finding, truth) and any(is_culprit(e, truth) for e in finding["culprits"]):
        return True
    return all(truth.planted.function in suppliers for idle, suppliers in truth.program.idle_at.items() if idle in text)


def shares_blame_fairly(finding: Json, truth: Truth) -> bool:
    """Whether waiters belong among the culprits: on a cycle, or where no two ranks agree."""
    if truth.kind in planting.STAYS or truth.kind == Kind.STOPPED or truth.thread_ended:
        return False
    lines = [line_in_program(entry, truth) for entry in finding["culprits"]]
    tie = truth.program.ranks == 2 or len(set(lines)) == len(lines) == truth.program.ranks
    return bool(finding["kind"] == "deadlock" or (finding["kind"] == "mismatch" and tie))


def flaw(finding: Json, truth: Truth) -> str | None:
    """What is wrong with a finding that names the true culprit."""
    entries = [entry for entry in finding["culprits"] if is_culprit(entry, truth)]
    if len(entries) < len(finding["culprits"]) and not shares_blame_fairly(finding, truth):
        return "blames its waiters too"
    # The injector cannot see whether a task has ended.
    if (truth.thread_ended or truth.culprit.task is None) and all(e["gone"] != truth.thread_ended for e in entries):
        return "does not say that it is gone" if truth.thread_ended else "calls it gone"
    if truth.kind in planting.STAYS and not any(line_in_program(e, truth) in truth.planted.lines for e in entries):
        return f"places it at {entries[0]['location']}"
    return None


def describe(entry: Json) -> str:
    location = entry.get("location") or {}
    place = f"{Path(location.get('file', '?')).name}:{location.get('line')}"
    return f"{entry.get('name')} (pid {entry['pid']}, tid {entry['tid']}) " + (
        "gone" if entry["gone"] else f"at {place}"
    )


def judge(before: list[Json], after: list[Json], truth: Truth) -> tuple[Outcome, str]:
    """Takes the reports from before the fault struck, and those since. The last of all is the verdict."""
    for finding in (finding for report in before for finding in report["findings"]):
        return Outcome.FALSE_ALARM, f"before the fault: {finding['summary']}"
    for finding in (finding for report in after for finding in report["findings"]):
        for entry in finding["culprits"]:
            if not is_culprit(entry, truth) and not is_waiter(entry, finding, truth):
                return Outcome.BLAMES_INNOCENT, f"names {describe(entry)}: {finding['summary']}"
    last = (before + after)[-1]
    if not last["findings"]:
        return Outcome.SILENT, f"no finding, and the job is {last['progress']['state']}"
    naming = [finding for finding in last["findings"] if any(is_culprit(e, truth) for e in finding["culprits"])]
    if not naming:
        return Outcome.STOPS_SHORT, last["findings"][0]["summary"]
    flaws = [flaw(finding, truth) for finding in naming]
    return (Outcome.INEXACT, f"{flaws[0]}: {naming[0]['summary']}") if all(flaws) else (Outcome.RIGHT, "")
