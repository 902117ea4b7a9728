"""Whatever we do, and however we end, the job does not notice."""

import contextlib
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from cluster import report_of
from hosts import Host
from support import DEADLOCK, PATIENCE_S, ROOT, TORCHBPF, eventually, once, stop

PROCESS_VM_READV = "310"  # Its number on x86-64.


def bpf_objects(pid):
    details = ""
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            details += path.read_text()
    return set(re.findall(r"^(prog|map|link)_id:\s*(\d+)", details, re.MULTILINE))


def loaded():
    bpftool = shutil.which("bpftool", path="/usr/sbin:/usr/bin")
    listings = {
        kind: subprocess.run([bpftool, kind], capture_output=True, text=True, check=False).stdout
        for kind in ("prog", "map", "link")
    }
    return {(kind, number) for kind, text in listings.items() for number in re.findall(r"^(\d+):", text, re.MULTILINE)}


@pytest.mark.long
@pytest.mark.shipped
def test_200_attaches_half_of_them_killed_change_no_loss(start):
    program = [sys.executable, ROOT / "tests/workloads/eventful.py"]
    job = start.command(*program)
    losses = [job.out.next()]

    def cycle(number):
        """Three tracers are at work at a time. A quarter are killed at any point of their start."""
        if number % 4 == 3:
            tracer = start.command(TORCHBPF, "watch", "--pid", job.pid, stderr=subprocess.DEVNULL)
            time.sleep(random.Random(number).uniform(0, 0.5))
        else:
            tracer = start.watch(job.pid, "--overhead-budget", "100", "--threshold", "1m")
            assert {probe["name"]: probe["state"] for probe in tracer.first["probes"]}["ReadyQueue::pop"] == "on"
        objects = bpf_objects(tracer.pid)
        tracer.send_signal(signal.SIGKILL if number % 2 else signal.SIGINT)
        assert tracer.wait(PATIENCE_S) == (-signal.SIGKILL if number % 2 else 0), [
            json.loads(line)["gaps"] for line in iter(tracer.out.next, "")
        ] or tracer.first["gaps"]
        return objects

    with ThreadPoolExecutor(3) as pool:
        objects = set().union(*pool.map(cycle, range(200)))
    assert len(objects) > 2000
    eventually(lambda: not objects & loaded())
    assert os.waitid(os.P_PID, job.pid, os.WSTOPPED | os.WCONTINUED | os.WNOHANG) is None
    job.stdin.close()
    losses += iter(job.out.next, "")
    assert job.wait() == 0 and len(losses) > 50
    assert subprocess.check_output([*program, str(len(losses))], text=True) == "".join(losses)


def test_two_tracers_at_once_each_give_the_verdict(start):
    job = start.python("\n    print('ready', flush=True); input()" + DEADLOCK)
    tracers = [start.watch(job.pid) for _ in range(2)]
    job.stdin.write("\n")
    assert [tracer.report()["findings"][0]["kind"] for tracer in tracers] == ["deadlock"] * 2
    assert stop(tracers[0], signal.SIGKILL)[0] == -signal.SIGKILL
    assert (once(job.pid)["status"], stop(tracers[1])[0]) == (1, 1)


def stops_in_a_read(tracer):
    """Stops the tracer, and lets it go on unless it was reading the job's memory."""
    tracer.send_signal(signal.SIGSTOP)
    assert os.waitid(os.P_PID, tracer.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT).si_code == os.CLD_STOPPED
    if Path(f"/proc/{tracer.pid}/syscall").read_text().split()[0] == PROCESS_VM_READV:
        return True
    tracer.send_signal(signal.SIGCONT)
    return False


@pytest.mark.parametrize("reads", range(1, 11))
def test_a_target_that_ends_in_mid_capture(start, reads):
    """Its threads wait for less than the threshold, so the tracer keeps looking until the job is killed under it."""
    job = start.python("""
        import threading, time
        lock = threading.Lock()
        def work(depth):
            return work(depth - 1) if depth else lock.acquire()
        with lock:
            for _ in range(50): threading.Thread(target=work, args=(50,)).start()
            print("ready", flush=True)
            time.sleep(600)
    """)
    watch = ["watch", "--once", "--pid", job.pid, "--threshold", "1h", "--format", "json"]
    tracer = start.command(TORCHBPF, *watch, stderr=subprocess.PIPE)
    for _ in range(reads):
        tracer.send_signal(signal.SIGCONT)
        eventually(lambda: stops_in_a_read(tracer), pause_s=0.001)
    job.kill()
    job.wait()
    tracer.send_signal(signal.SIGCONT)
    status, errors = tracer.wait(PATIENCE_S), tracer.stderr.read()
    assert status == 0 and "internal error" not in errors, errors
    assert json.loads(tracer.out.next())["findings"] == []


def test_a_reused_pid_is_not_taken_for_the_job(start, tmp_path):
    host = Host(start, tmp_path)
    job = host.python("""
        import subprocess, time
        child = subprocess.Popen(["cat"])
        print("ready", flush=True)
        print(child.pid, flush=True)
        child.wait()
        print("reaped", flush=True)
        time.sleep(600)
    """)
    pid = int(job.out.next())
    tracer = host.command(TORCHBPF, "watch", "--pid", job.inner, "--threshold", "200ms", "--format", "json")
    assert '"processes":2' in tracer.out.next()
    job.stdin.close()
    job.out.until("reaped")
    script = start.script(DEADLOCK)
    heir = host.command("sh", "-c", f"echo {pid - 1} > /proc/sys/kernel/ns_last_pid; {sys.executable} {script} & wait")
    heir.out.until("ready")
    assert report_of(host.run(TORCHBPF, "watch", "--once", "--pid", pid, "--format", "json"))["status"] == 1
    time.sleep(1)
    os.kill(tracer.outer, signal.SIGINT)
    assert tracer.wait(PATIENCE_S) == 0
    reports = [json.loads(line) for line in iter(tracer.out.next, "")]
    assert (reports[-1]["processes"], [report["findings"] for report in reports if report["findings"]]) == (1, [])
