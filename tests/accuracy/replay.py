"""Scores what `torchbpf analyze` makes of a case's saved evidence."""

from __future__ import annotations

import json
import subprocess

import runner
import score
from evidence import Evidence
from outcomes import Json, Outcome, Result


def kind_of_error(report: Json, header: dict[str, str], marks: list[Json]) -> Outcome:
    """The outcome of a report that has failed the case's checks."""
    culprits = [entry for finding in report["findings"] for entry in finding["culprits"]]
    if header["expect"] == "healthy":
        return Outcome.FALSE_ALARM if report["findings"] else Outcome.INEXACT
    if not report["findings"]:
        return Outcome.SILENT
    marks = score.with_lost_ids(marks, header)
    if any(not any(score.names(entry, mark) for mark in marks) for entry in culprits):
        return Outcome.BLAMES_INNOCENT
    guilty = [mark for mark in marks if mark["role"] in ("culprit", "gone")]
    guilty = guilty or [mark for mark in marks if mark["role"] == "suspect"]
    if "cause" in header:
        found = any(finding.get("cause") == header["cause"] for finding in report["findings"])
    else:
        found = any(score.names(entry, mark) for entry in culprits for mark in guilty)
    return Outcome.INEXACT if found else Outcome.STOPS_SHORT


def replay(evidence: Evidence, torchbpf: str) -> Result:
    header = runner.header(evidence.case, evidence.variant, "late")
    healthy = header["expect"] == "healthy"
    if not evidence.exists():
        return Result(evidence.name, Outcome.NOT_SCORED, "no evidence: run sudo tools/accuracy --record", healthy)
    command = [torchbpf, "analyze", "--format", "json", str(evidence.snapshot)]
    analysis = subprocess.run(command, capture_output=True, text=True, check=False)
    if score.tracer_failed(analysis.returncode, analysis.stderr) or not analysis.stdout:
        reason = f"torchbpf failed with {analysis.returncode}: {analysis.stderr[:300]!r}"
        return Result(evidence.name, Outcome.NOT_SCORED, reason, healthy)
    report = json.loads(analysis.stdout)
    marks = [json.loads(line) for line in evidence.marks.read_text().splitlines()]
    try:
        score.check(evidence.case, header, [report], marks, analysis.returncode)
    except score.Wrong as error:
        return Result(evidence.name, kind_of_error(report, header, marks), str(error), healthy)
    return Result(evidence.name, Outcome.RIGHT, healthy=healthy)
