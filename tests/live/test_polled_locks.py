"""A thread that polls for a lock is followed by breakpoints of its own, and the rest of the host is left alone."""

import contextlib
import json
import platform
import re
import time
from pathlib import Path

import pytest
from support import TORCHBPF, eventually, read_report, stop

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has these breakpoints")

THRESHOLD_S = 6
# How to try for a lock, to give it back, and to sleep. The last way makes both calls from one instruction.
WAYS = {
    "exclusive": ("os.close(os.open('a.lock', os.O_CREAT | os.O_EXCL))", "os.unlink('a.lock')", "time.sleep(0.05)"),
    "folder": ("os.mkdir('a.lock')", "os.rmdir('a.lock')", "time.sleep(0.05)"),
    "flock": (
        "fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)",
        "fcntl.flock(file, fcntl.LOCK_UN)",
        "time.sleep(0.05)",
    ),
    "one_instruction": (
        "call(83, b'a.lock', 0o700)",
        "os.rmdir('a.lock')",
        "call(35, (ctypes.c_long * 2)(0, 5 * 10**7), 0)",
    ),
}
# The child holds the lock for `hold` seconds at a time. The parent gets it in between, and gives it back at once.
JOB = """
    import ctypes, fcntl, os, select, time
    def call(*arguments, syscall=ctypes.CDLL(None).syscall):
        if syscall(*arguments) < 0:
            raise OSError
    def acquire():
        while True:
            try:
                return {0}
            except OSError:
                {2}
    taken, tell = os.pipe()
    done, confirm = os.pipe()
    child = os.fork() == 0
    file = open("b.lock", "w")
    while child:
        acquire()
        os.write(tell, b".")
        select.select([done], [], [], {hold})
        {1}
        os.read(done, 1)
    print("ready", flush=True)
    while os.read(taken, 1):
        acquire()
        {1}
        os.write(confirm, b".")
"""


def descriptors(pid):
    """How many breakpoints the tracer has, and how many programs on tracepoints."""
    breakpoints = tracepoints = 0
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            breakpoints += "perf_event" in str(Path(f"/proc/{pid}/fd/{path.name}").readlink())
            tracepoints += bool(re.search(r"link_type:\s+(raw_tracepoint|tracing)", path.read_text()))
    return breakpoints, tracepoints


def start_jobs(start, hold):
    jobs = []
    for name, way in WAYS.items():
        (start.folder / name).mkdir()
        jobs.append(start.python(JOB.format(*way, hold=hold), cwd=start.folder / name))
    return jobs


def until_each_has_followed_one_thread(tracers, tracepoints_at_rest):
    waiting = {tracer.pid for tracer in tracers}

    def all_seen():
        for pid in list(waiting):
            breakpoints, tracepoints = descriptors(pid)
            if breakpoints >= 2 and tracepoints == tracepoints_at_rest:
                waiting.remove(pid)
        return not waiting

    eventually(all_seen)


def watch_all(start, jobs):
    tracers, at_rest = [], set()
    for job in jobs:
        tracers.append(start.watch(job.pid, "--threshold", f"{THRESHOLD_S}s"))
        at_rest.add(descriptors(tracers[-1].pid)[1])
    until_each_has_followed_one_thread(tracers, min(at_rest))
    return tracers


def assert_names_the_lock(report):
    (finding,) = report["findings"]
    assert finding["kind"] == "stall" and ".lock" in json.dumps(finding)


def test_watch_times_a_lock_that_is_never_freed(start):
    for tracer in watch_all(start, start_jobs(start, hold=600)):
        assert_names_the_lock(tracer.report())


def test_a_single_verdict_does_too(start):
    command = [TORCHBPF, "watch", "--once", "--format", "json", "--threshold", f"{THRESHOLD_S}s", "--pid"]
    tracers = [start.command(*command, job.pid) for job in start_jobs(start, hold=600)]
    until_each_has_followed_one_thread(tracers, 1)  # That of the wake-ups.
    for tracer in tracers:
        assert_names_the_lock(read_report(tracer.out.next()))


def test_a_lock_that_is_won_for_an_instant_is_no_hang(start):
    tracers = watch_all(start, start_jobs(start, hold=THRESHOLD_S - 2))
    time.sleep(2 * THRESHOLD_S)
    for tracer in tracers:
        assert stop(tracer)[0] == 0
        assert tracer.report()["findings"] == []


def test_without_breakpoints_the_whole_host_is_traced_instead(start, monkeypatch):
    monkeypatch.setenv("TORCHBPF_WITHOUT", "breakpoints")
    job = start.python(JOB.format(*WAYS["exclusive"], hold=600))
    assert_names_the_lock(start.watch(job.pid, "--threshold", "3s").report())
