"""`run` stands in front of a job, and costs it nothing."""

import contextlib
import json
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest
import runner
from support import DEADLOCK, NOBODY, PATIENCE_S, PYTHON, TORCHBPF, eventually, torchbpf

# Names each signal as it comes. The highest of them all tells that no earlier one is still on its way.
COUNTS = """
    import os, signal, sys
    wanted = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGRTMIN, signal.SIGRTMAX}
    signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
    print("ready", os.getpid(), flush=True)
    while (number := signal.sigwait(wanted)) != signal.SIGRTMAX:
        print("got", int(number), flush=True)
    sys.exit(7)
"""


def started(start, *prefix, **options):
    run = start.command(*prefix, TORCHBPF, "run", "--", PYTHON, start.script(COUNTS), start_new_session=True, **options)
    run.job = int(run.out.until("ready").split()[1])
    return run


def signals_got(run, pid=None):
    os.kill(pid or run.pid, signal.SIGRTMAX)
    got = [int(line.split()[1]) for line in iter(run.out.next, "") if line.startswith("got")]
    assert run.wait(PATIENCE_S) == 7
    return got


def named(run, name):
    return [pid for pid in runner.descendants(run.pid) if Path(f"/proc/{pid}/comm").read_text() == name + "\n"]


def state_of(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def test_the_job_runs_as_the_invoking_user_and_its_status_is_passed_on():
    sudo = os.environ | {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}
    result = torchbpf("run", "--", "sh", "-c", "id -u; exit 7", env=sudo)
    assert (result.returncode, result.stdout) == (7, f"{NOBODY}\n")


def test_nothing_is_written_into_a_healthy_jobs_terminal():
    job = "import time; time.sleep(1); print('done')"
    result = torchbpf("run", "--overhead-budget", "0", "--", PYTHON, "-c", job)
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")


def test_a_missing_program():
    result = torchbpf("run", "--", "no-such-program")
    assert (result.returncode, "full path" in result.stderr) == (127, True)


def test_a_hang_is_reported_and_a_signal_that_ends_the_job_gives_the_status(start):
    run = start.command(TORCHBPF, "run", "--format", "json", "--", PYTHON, start.script(DEADLOCK))
    assert json.loads(run.out.next())["findings"] == []
    assert json.loads(run.out.next())["findings"][0]["kind"] == "deadlock"
    run.terminate()
    assert run.wait(PATIENCE_S) == 128 + signal.SIGTERM
    assert json.loads(list(iter(run.out.next, ""))[-1])["job_ended"]


@pytest.mark.parametrize(
    ("number", "how"),
    [
        (signal.SIGHUP, "to run"),
        (signal.SIGTERM, "to its group"),
        (signal.SIGUSR1, "to all"),
        (signal.SIGRTMIN, "by name"),
    ],
)
def test_a_signal_reaches_the_job_once_however_it_was_sent(start, number, how):
    """One for each job, as the kernel makes one of two equal signals that come close together."""
    run = started(start)
    pids = {
        "to run": [run.pid],
        "to its group": [-run.pid],
        "to all": [*runner.descendants(run.pid), run.pid],
        "by name": [run.pid, *named(run, "torchbpf")],
    }
    for pid in pids[how]:
        os.kill(pid, number)
    assert signals_got(run) == [number]


def test_ctrl_c_reaches_the_job_once(start):
    ours, theirs = pty.openpty()
    run = started(start, "sh", "-c", f'exec <{os.ttyname(theirs)} "$@"', "sh")
    os.write(ours, b"\x03")
    run.out.until("got 2")
    assert signals_got(run) == []


def test_it_stops_with_a_job_that_is_suspended_through_it_and_not_otherwise(start):
    run = start.command(TORCHBPF, "run", "--", PYTHON, start.script(COUNTS), process_group=0)
    job = int(run.out.until("ready").split()[1])
    os.killpg(run.pid, signal.SIGTSTP)
    eventually(lambda: state_of(run.pid) == "T")
    run.send_signal(signal.SIGCONT)
    eventually(lambda: state_of(job) != "T")
    os.kill(job, signal.SIGSTOP)
    eventually(lambda: state_of(job) == "T")
    os.kill(job, signal.SIGCONT)
    assert signals_got(run) == []


def test_as_the_first_process_of_a_container_it_outlasts_a_signal_and_reaps_orphans(start):
    run = started(start, "unshare", "--pid", "--fork", "--mount-proc")
    first = runner.descendants(run.pid)[0]
    before = set(runner.descendants(first))
    subprocess.run(["nsenter", "--target", str(first), "--pid", "sh", "-c", "sleep 0.1 &"], check=True)
    eventually(lambda: set(Path(f"/proc/{first}/task/{first}/children").read_text().split()) <= set(map(str, before)))
    os.kill(first, signal.SIGTERM)
    assert signals_got(run, first) == [signal.SIGTERM]


def test_the_job_outlives_a_crash_of_the_watching(start):
    run = started(start)
    (watcher,) = named(run, "torchbpf")
    os.kill(watcher, signal.SIGKILL)
    run.terminate()
    assert signals_got(run) == [signal.SIGTERM]


@pytest.mark.parametrize("output", ["closed", "full disk", "not read"])
def test_the_job_ends_in_its_own_time_whatever_becomes_of_our_output(start, output):
    reading, writing = os.pipe()
    if output == "closed":
        os.close(reading)
    os.set_blocking(writing, False)
    with contextlib.suppress(OSError):
        while True:
            os.write(writing, b"x")
    os.set_blocking(writing, True)
    ours = os.open("/dev/full", os.O_WRONLY) if output == "full disk" else writing
    run = start.command(TORCHBPF, "run", "--format=json", "--", "sh", "-c", "sleep 1; exit 7", stdout=ours)
    assert run.wait(PATIENCE_S) == 7


def test_the_job_gets_the_signal_settings_that_we_got():
    show = ["grep", "^Sig[BI]", "/proc/self/status"]
    prefix = ["env", "--ignore-signal=HUP,CHLD", "--block-signal=USR2"]
    alone, ours = (
        subprocess.run([*prefix, *run, *show], capture_output=True, check=True) for run in ([], [TORCHBPF, "run"])
    )
    assert alone.stdout == ours.stdout
