"""The helper's task under `watch`: it prints each hang, unless the watcher of another rank does."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import socket
import stat
import time
from collections.abc import Iterable

from ._errors import Error
from ._helper import Helper
from ._report import Report
from .schema import Entry


def _audience() -> object:
    """Pipes mostly lead to one launcher's output. Any other file may be the only one that someone reads."""
    with contextlib.suppress(OSError):
        if not stat.S_ISFIFO((output := os.fstat(2)).st_mode):
            return output.st_dev, output.st_ino
    return None


def _key(kind: str, entries: Iterable[Entry]) -> str:
    threads = sorted({f"{entry.pid} {entry.tid} {entry.rank}" for entry in entries})
    who = os.getuid(), os.readlink("/proc/self/ns/pid"), _audience()
    return hashlib.sha256(repr((who, kind, threads)).encode()).hexdigest()


def _news(report: Report) -> dict[str, str]:
    """What is worth printing, by keys on which the watchers of one job agree, with the words for when it is over."""
    news = {}
    for finding in report.findings:
        # A rank's number alone does not tell one job from another.
        known = any(culprit.pid for culprit in finding.culprits)
        entries = finding.culprits if known else finding.culprits + finding.waiters
        news[_key(finding.kind, entries)] = f"Cleared: the {finding.kind} that was reported above."
    progress = report.progress
    if not news and progress.state == "still" and progress.quiet_seconds >= report.threshold_seconds:
        news[_key("still", progress.threads)] = "The job no longer stands still."
    return news


class Printer:
    def __init__(self, helper: Helper) -> None:
        self._helper = helper
        self._printed: dict[str, tuple[socket.socket, str]] = {}
        self._warned = False

    def _say(self, text: str) -> None:
        self._helper.say(f"\n[{time.strftime('%H:%M:%S')}] torchbpf: {text}\n")

    def _claim(self, key: str, ending: str) -> bool:
        """An abstract address has one holder at a time, and leaves nothing behind. Nothing can connect to it."""
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0torchbpf-{key}")
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                claim.close()
                return False
        self._printed[key] = claim, ending
        return True

    def show(self, report: Report) -> None:
        news = _news(report)
        for key in self._printed.keys() - news.keys():
            claim, ending = self._printed.pop(key)
            claim.close()
            if not news and not report.job_ended:
                self._say(ending)
        if [key for key, ending in news.items() if key not in self._printed and self._claim(key, ending)]:
            self._say(f"watching pid {self._helper.caller.pid}\n{report}")
        elif not self._warned and (unread := [gap for gap in report.gaps if gap.code == "process_unreadable"]):
            self._warned = True
            self._say(f"pid {unread[0].pid} may not be read, so a hang in it could be missed.")


def serve(helper: Helper, command: list[str]) -> None:
    printer, armed = Printer(helper), False
    try:
        for line in helper.lines(command):
            if not armed:
                helper.channel.send(armed=(armed := True))
            printer.show(Report(json.loads(line)))
    except Error as error:
        if not armed:
            raise
        helper.say(f"torchbpf: the job goes on unwatched: {error}\n")
