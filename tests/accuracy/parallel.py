"""Runs tasks side by side, each in a process of its own with its own /dev/shm."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import TypeVar

Item = TypeVar("Item")
Value = TypeVar("Value")

CLONE_NEWNS, CLONE_NEWPID, PR_SET_PDEATHSIG = 0x20000, 0x20000000, 1
# A job without PyTorch mostly sleeps.
LIGHT_PER_HEAVY = 3


def isolate_mounts() -> None:
    if ctypes.CDLL(None).unshare(CLONE_NEWNS) != 0:
        raise PermissionError("cannot make a mount namespace: run as root")
    subprocess.run(["mount", "--make-rslave", "/"], check=True)


def isolate_pids() -> None:
    """Returns in a child that is the first process of a new PID namespace. All in there end when it does."""
    if ctypes.CDLL(None).unshare(CLONE_NEWPID) != 0:
        raise PermissionError("cannot make a PID namespace: run as root")
    if child := os.fork():
        signal.signal(signal.SIGTERM, lambda *_: os.kill(child, signal.SIGTERM))
        os._exit(os.waitpid(child, 0)[1] != 0)
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    subprocess.run(["mount", "-t", "proc", "proc", "/proc"], check=True)


def serve(task: Callable[[Item], Value], item: Item, answer: Connection, own_pids: bool) -> None:
    # Only the parent reacts to Ctrl-C. Its SIGTERM unwinds the task, which then ends the job that it started.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # A job that is killed leaves its files in /dev/shm.
    isolate_mounts()
    subprocess.run(["mount", "-t", "tmpfs", "shm", "/dev/shm"], check=True)
    if own_pids:
        isolate_pids()
    answer.send(task(item))


def run_each(
    task: Callable[[Item], Value],
    items: list[Item],
    is_heavy: Callable[[Item], bool],
    jobs: int,
    own_pids: bool = False,
) -> Iterator[tuple[Item, Value]]:
    """Yields each item with its value as it finishes. `jobs` counts heavy items, and several light ones make one."""

    def load(item: Item) -> int:
        return LIGHT_PER_HEAVY if is_heavy(item) else 1

    context = multiprocessing.get_context("fork")
    waiting = items[::-1]
    running: dict[Connection, tuple[Item, BaseProcess]] = {}
    try:
        while waiting or running:
            room = jobs * LIGHT_PER_HEAVY - sum(load(item) for item, _ in running.values())
            if waiting and load(waiting[-1]) <= room:
                receiver, sender = context.Pipe(duplex=False)
                started = context.Process(target=serve, args=(task, waiting[-1], sender, own_pids))
                started.start()
                sender.close()
                running[receiver] = waiting.pop(), started
                continue
            ready = wait(list(running))
            for receiver in [receiver for receiver in running if receiver in ready]:
                item, process = running.pop(receiver)
                try:
                    value = receiver.recv()
                except EOFError:
                    raise RuntimeError(f"the process for {item} failed") from None
                process.join()
                yield item, value
    finally:
        for _, process in running.values():
            process.terminate()
        for _, process in running.values():
            process.join()
