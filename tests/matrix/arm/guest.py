"""Runs in the virtual machine: does each check of /plan.json, and prints a line with its outcome."""

import json
import mmap
import os
import re
import subprocess
import sys
import time
import traceback
from pathlib import Path

import runner
import score

PLAN = json.loads(Path("/plan.json").read_text())
TORCHBPF = "/torchbpf"
FORKED_DEADLOCK = """
import os, threading
if os.fork() == 0:
    lock = threading.Lock()
    with lock:
        print("ready", flush=True)
        lock.acquire()
os.wait()
"""
runner.MARKS_TIMEOUT_S, score.TRACER_TIMEOUT_S = 600, 120
runner.command = lambda case, python: PLAN["commands"][case.name]  # There is no compiler here.
runner.NO_CAPABILITIES[0] = "/usr/bin/setpriv"  # The shell would run its own, which lacks an option.


def output_of(*arguments):
    return subprocess.run([TORCHBPF, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=False).stdout


def doctor():
    return {"machine": os.uname().machine, "page": mmap.PAGESIZE, "text": output_of("doctor")}


def judge(case, variant, modes, without=""):
    os.environ["TORCHBPF_WITHOUT"] = without
    try:
        score.judge(Path(case), sys.executable, TORCHBPF, modes, variant)
    finally:
        del os.environ["TORCHBPF_WITHOUT"]
    return "right"


def run_on(case, *arguments):
    with runner.started(Path(case), sys.executable) as job:
        job.release()
        marks = job.marks()
        time.sleep(score.SETTLE_S["late"])
        return {"marks": marks, "text": output_of(*arguments, "--pid", job.process.pid)}


def attach_under_yama():
    """As an ordinary user, to a job whose forked child is deadlocked."""
    lines = re.search("```python\n(.*?)```", Path("/install.md").read_text(), re.DOTALL)[1]
    user = {"user": 1000, "group": 1000, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    scope, seen = Path("/proc/sys/kernel/yama/ptrace_scope"), {}
    scope.write_text("1")
    try:
        for name, start in (("without", ""), ("with", lines)):
            with runner.reaping():
                job = subprocess.Popen([sys.executable, "-c", start + FORKED_DEADLOCK], **user)
                assert job.stdout.readline() == "ready\n"
                watch = subprocess.run([TORCHBPF, "watch", "--once", "--pid", str(job.pid)], check=False, **user)
                seen[name] = {"status": watch.returncode, "text": watch.stdout}
    finally:
        scope.write_text("0")
    return seen


for name, (function, *arguments) in PLAN["checks"].items():
    try:
        outcome = {"value": globals()[function](*arguments)}
    except Exception:
        outcome = {"error": traceback.format_exc()}
    print("outcome", json.dumps([name, outcome]), flush=True)
