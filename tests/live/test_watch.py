"""What `watch` follows, and when it speaks."""

import json
import os
import pty
import signal
import subprocess
import time

import pytest
from support import DEADLOCK, IDLE, PYTHON, TORCHBPF, Lines, eventually, once, stop, torchbpf

HOLDS_UNTIL_TOLD = """
    import threading
    lock = threading.Lock()
    with lock:
        threading.Thread(target=lambda: lock.acquire()).start()
        print("ready", flush=True)
        input()
    input()
"""


def test_a_deadlock_is_reported_whatever_the_threshold(start):
    report = once(start.python(DEADLOCK).pid, "--threshold", "24h")
    assert (report["status"], [finding["kind"] for finding in report["findings"]]) == (1, ["deadlock"])


def test_once_does_not_wait_out_the_threshold_for_an_idle_job(start):
    report = once(start.python(IDLE).pid, "--threshold", "24h")
    assert (report["status"], report["findings"], report["idle_threads"]) == (0, [], 1)


def test_json_says_when_a_finding_comes_and_clears(start):
    job = start.python(HOLDS_UNTIL_TOLD)
    tracer = start.watch(job.pid, "--threshold", "1s")
    report = tracer.first if tracer.first["findings"] else tracer.report()
    assert [(f["kind"], f["activity"]) for f in report["findings"]] == [("stall", "idle")]
    print(file=job.stdin)
    assert tracer.report()["findings"] == []
    assert stop(tracer, signal.SIGTERM)[0] == 0
    assert {len(report["findings"]) for report in remaining_reports(tracer)} == {0}


def test_text_says_when_a_finding_clears_and_when_the_job_ends(start):
    job = start.python(HOLDS_UNTIL_TOLD)
    tracer = start.command(TORCHBPF, "watch", "--pid", job.pid, "--threshold", "1s", stderr=subprocess.STDOUT)
    tracer.out.until("STALL")
    assert "job1.py:6  input()" in tracer.out.until("<- start here")
    print(file=job.stdin)
    tracer.out.until("Cleared: the stall")
    print(file=job.stdin)
    tracer.out.until("the job has ended")
    assert tracer.wait() == 0


def remaining_reports(tracer):
    return [json.loads(line) for line in iter(tracer.out.next, "")]


def test_text_says_that_a_killed_job_died_hung(start):
    job = start.python(DEADLOCK)
    tracer = start.command(TORCHBPF, "watch", "--pid", job.pid)
    tracer.out.until("DEADLOCK")
    job.kill()
    text = "".join(iter(tracer.out.next, ""))
    assert "The job died hung, in the deadlock" in text and "Cleared" not in text
    assert tracer.wait() == 1


def test_a_job_that_is_killed_bit_by_bit_is_never_clear(start):
    job = start.python(f"""
        import subprocess, sys
        subprocess.Popen([sys.executable, "{start.script(DEADLOCK)}"])
        input()
    """)
    tracer = start.watch(job.pid)
    (finding,) = (tracer.first if tracer.first["findings"] else tracer.report())["findings"]
    os.kill(finding["culprits"][0]["pid"], signal.SIGKILL)
    time.sleep(3)  # Long enough for the two inspections that clear a finding.
    job.kill()
    reports = remaining_reports(tracer)
    assert all([f["kind"] for f in report["findings"]] == ["deadlock"] for report in reports)
    assert (reports[-1]["job_ended"], "job_ended" in tracer.first, tracer.wait()) == (True, False, 1)
    assert "died hung" in tracer.stderr.read()


def test_a_job_that_exits_normally_straight_after_a_stall_did_not_die_hung(start):
    job = start.python(HOLDS_UNTIL_TOLD)
    tracer = start.watch(job.pid, "--threshold", "1s")
    assert (tracer.first if tracer.first["findings"] else tracer.report())["findings"]
    tracer.send_signal(signal.SIGSTOP)  # So that no inspection falls between the release and the exit.
    job.stdin.write("\n\n")
    assert job.wait() == 0
    tracer.send_signal(signal.SIGCONT)
    assert (remaining_reports(tracer)[-1]["findings"], tracer.wait()) == ([], 0)
    assert "died hung" not in tracer.stderr.read()


def test_run_says_that_its_job_died_hung_and_exits_with_the_jobs_status(start):
    command = (TORCHBPF, "run", "--format", "json", "--", PYTHON, start.script(DEADLOCK))
    tracer = start.command(*command, stderr=subprocess.PIPE)
    (finding,) = json.loads(tracer.out.until('"deadlock"'))["findings"]
    os.kill(finding["culprits"][0]["pid"], signal.SIGKILL)
    last = remaining_reports(tracer)[-1]
    assert ([f["kind"] for f in last["findings"]], last["job_ended"]) == (["deadlock"], True)
    assert (tracer.wait(), "died hung" in tracer.stderr.read()) == (128 + signal.SIGKILL, True)


def test_an_orphan_that_has_called_exec_is_followed(start):
    script = start.script(DEADLOCK)
    job = start.python(f"""
        import os, sys
        print("ready", flush=True)
        input()
        if os.fork() == 0 and os.fork() == 0:
            os.execv(sys.executable, [sys.executable, "{script}"])
        os._exit(0)
    """)
    tracer = start.watch(job.pid)
    print(file=job.stdin)
    culprits = tracer.report()["findings"][0]["culprits"]
    assert {culprit["location"]["file"] for culprit in culprits} == {str(script)}


def test_two_pids_give_two_findings_and_a_third_job_is_left_alone(start):
    first, second, _ = (start.python(DEADLOCK) for _ in range(3))
    report = once(first.pid, "--pid", second.pid)
    assert sorted(f["culprits"][0]["pid"] for f in report["findings"]) == sorted([first.pid, second.pid])
    assert report["processes"] == 2


def test_a_blocked_thread_is_not_woken(start):
    job = start.python(DEADLOCK)

    def switches():
        tasks = os.listdir(f"/proc/{job.pid}/task")
        return subprocess.check_output(["grep", "ctxt", *(f"/proc/{job.pid}/task/{tid}/status" for tid in tasks)])

    eventually(lambda: once(job.pid)["findings"])
    before = switches()
    assert stop(start.watch(job.pid))[0] == 1
    assert switches() == before


def test_a_thread_blocked_in_no_finding_is_listed_apart(start):
    job = start.python("""
        import queue, threading
        threading.Thread(target=lambda: queue.Queue().get(), daemon=True).start()
        print("ready", flush=True)
        threading.Event().wait()
    """)
    report = eventually(lambda: (r := once(job.pid, "--threshold", "200ms"))["blocked"] and r)
    assert (report["status"], report["idle_threads"]) == (0, 1)
    assert [(entry["tid"], entry["wait"]["kind"]) for entry in report["blocked"]] == [(job.pid, "event")]


def test_a_job_in_its_own_pid_namespace(start):
    job = start.python(
        """
        import ctypes, threading
        libc, mutex = ctypes.CDLL(None), (ctypes.c_long * 8)()
        libc.pthread_mutex_lock(mutex)
        thread = threading.Thread(target=lambda: libc.pthread_mutex_lock(mutex))
        thread.start()
        print("ready", flush=True)
        thread.join()
        """,
        prefix=("unshare", "--pid", "--fork", "--mount-proc"),
    )
    (finding,) = eventually(lambda: once(job.pid)["findings"])
    assert (finding["kind"], finding["certainty"]) == ("deadlock", "proven")
    assert [waiter["pid"] for waiter in finding["waiters"]] == [job.pid]


def on_terminal(start, *arguments, until, **environment):
    master, slave = pty.openpty()
    env = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"} | environment
    start.command("setsid", "--ctty", TORCHBPF, *arguments, stdin=slave, stdout=slave, stderr=slave, env=env)
    os.set_blocking(master, False)
    seen = bytearray()
    with open(master, "rb", buffering=0) as screen:
        eventually(lambda: seen.extend(screen.read() or b"") or until in seen)
    os.close(slave)
    return bytes(seen)


@pytest.mark.parametrize(("environment", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_and_status_line_on_a_terminal(start, environment, coloured):
    job = start.python(DEADLOCK)
    screen = on_terminal(start, "watch", "--pid", job.pid, until=b"1 finding | 2 threads", **environment)
    assert (b"\x1b[31mDEADLOCK" in screen) == coloured


def test_no_escapes_in_a_pipe_even_from_the_targets_names(start):
    job = start.python(DEADLOCK.replace('"other"', r'"\x1b[2J\n\udcff"'))
    result = torchbpf("watch", "--once", "--pid", job.pid)
    assert r'"\x1b[2J\x0a' in result.stdout
    assert "\x1b" not in result.stdout + result.stderr


def test_a_closed_output_ends_the_tracer_and_not_the_job(start):
    job = start.python(IDLE)
    reader, writer = os.pipe()
    os.close(reader)
    tracer = start.command(
        TORCHBPF, "watch", "--pid", job.pid, "--format", "json", stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    Lines(tracer.stderr).until("cannot write to standard output")
    assert (tracer.wait(), job.poll()) == (2, None)


def test_uninterruptible_io_names_the_file_and_its_mount(start):
    """A file system of the test's own, frozen, in a mount namespace of its own."""
    setup = "truncate -s 16M disk && mkfs.ext4 -q disk && mkdir data && mount -o loop disk data"
    job = start.python(
        """
        import subprocess
        shard = open("data/shard-17.tar", "wb", buffering=0)
        subprocess.run(["fsfreeze", "--freeze", "data"], check=True)
        print("ready", flush=True)
        shard.write(b"frame")
        """,
        prefix=("unshare", "--mount", "sh", "-c", setup + ' && exec "$@"', "sh"),
    )
    try:
        (finding,) = eventually(lambda: once(job.pid, "--threshold", "500ms")["findings"])
    finally:
        subprocess.run(["fsfreeze", "--unfreeze", f"/proc/{job.pid}/cwd/data"], check=True)
    (culprit,) = finding["culprits"]
    data = start.folder / "data"
    assert (culprit["state"], finding["activity"]) == ("uninterruptible", "io")
    assert culprit["wait"]["what"] == f"a write to {data}/shard-17.tar (ext4 mount {data})"


@pytest.mark.parametrize("pattern", ["stand_by", "stand_*", "job1.py:4", "spare"])
def test_an_ignored_wait_is_no_finding_also_in_a_dump(start, pattern):
    job = start.python("""
        import threading
        lock = threading.Lock()
        def stand_by():
            lock.acquire()
        with lock:
            threading.Thread(target=stand_by, name="spare").start()
            print("ready", flush=True)
            input()
    """)
    assert once(job.pid, "--threshold", "300ms", "--ignore", "job1.py:40", "--ignore", "stand")["status"] == 1
    assert once(job.pid, "--threshold", "300ms", "--ignore", pattern)["status"] == 0
    plain, ignoring = start.folder / "plain.json", start.folder / "ignoring.json"
    torchbpf("dump", "--pid", job.pid, "--threshold", "300ms", "-o", plain)
    torchbpf("dump", "--pid", job.pid, "--threshold", "300ms", "-o", ignoring, "--ignore", pattern)
    statuses = [torchbpf("analyze", *given).returncode for given in ([plain], [plain, "--ignore", pattern], [ignoring])]
    assert statuses == [1, 0, 0]
