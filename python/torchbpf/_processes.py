"""Processes, as /proc shows them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from typing import NamedTuple

MOST_PROCESSES = 1 << 16


def _read(path: str) -> bytes:
    with contextlib.suppress(OSError), open(f"/proc/{path}", "rb", buffering=0) as file:
        return file.readall()
    return b""


def _stat(pid: int) -> list[bytes]:
    """The fields from its state on."""
    return _read(f"{pid}/stat").rpartition(b")")[2].split()


class Process(NamedTuple):
    """Its start time tells it from a later one that has the same id."""

    pid: int
    started: bytes

    @staticmethod
    def find(pid: int) -> Process | None:
        return Process(pid, fields[19]) if (fields := _stat(pid)) else None

    def _state(self) -> bytes:
        fields = _stat(self.pid)
        return fields[0] if fields and fields[19] == self.started else b"X"

    def is_alive(self) -> bool:
        return self._state() not in b"XZ"

    def is_stopped(self) -> bool:
        return self._state() in b"Tt"

    def command(self) -> bytes:
        return _read(f"{self.pid}/cmdline")

    def children(self) -> list[Process]:
        threads = []
        with contextlib.suppress(OSError):
            threads = os.listdir(f"/proc/{self.pid}/task")
        pids = [int(pid) for thread in threads for pid in _read(f"{self.pid}/task/{thread}/children").split()]
        return list(filter(None, map(Process.find, pids)))

    def send(self, number: int) -> None:
        if self.is_alive():
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(self.pid, number)


def with_descendants(roots: Iterable[Process]) -> set[Process]:
    found, pending = set[Process](), list(roots)
    while pending and len(found) < MOST_PROCESSES:
        found.add(process := pending.pop())
        pending += process.children()
    return found
