"""Runs in the virtual machine: does each check of /plan.json, and prints a line with its outcome."""

import json
import mmap
import os
import subprocess
import sys
import time
import traceback
from pathlib import Path

import runner
import score

PLAN = json.loads(Path("/plan.json").read_text())
TORCHBPF = "/torchbpf"
runner.MARKS_TIMEOUT_S, score.TRACER_TIMEOUT_S = 600, 120
runner.command = lambda case, python: PLAN["commands"][case.name]  # There is no compiler here.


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


for name, (function, *arguments) in PLAN["checks"].items():
    try:
        outcome = {"value": globals()[function](*arguments)}
    except Exception:
        outcome = {"error": traceback.format_exc()}
    print("outcome", json.dumps([name, outcome]), flush=True)
