"""What `run` and `watch` do about a hang on one host: save it, announce it, fail a probe, and end the job."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import runner
from hosts import become
from support import DEADLOCK, NOBODY, PATIENCE_S, PYTHON, TORCHBPF, Lines, assert_refused, eventually, torchbpf
from test_untrusted import Remote

SOON = ("--threshold", "1s", "--kill-after", "1s")
# By then a job that was going to be ended has been.
OUTLASTS_S = 5
SUDO = os.environ | {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}


def started(start, source, *options, prefix=(), python=PYTHON, **more):
    command = [*prefix, TORCHBPF, "run", *options, "--", python, start.script(source)]
    run = start.command(*command, stderr=subprocess.PIPE, **more)
    run.log = Lines(run.stderr)
    run.out.until("ready")
    return run


def is_alive(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.parametrize("who", ["sudo", "user"])
def test_a_hang_is_saved_announced_and_ended_with_the_users_rights(start, public_folder, who):
    start.folder = public_folder
    os.chown(public_folder, NOBODY, NOBODY)
    hook = 'cat > told.json; sleep 2; echo $(id -u) $TORCHBPF_KIND "$TORCHBPF_INCIDENT" >> told; exit 3'
    exits_well = "\n    import os, signal; signal.signal(signal.SIGTERM, lambda *_: os._exit(0))"
    run = started(
        start,
        exits_well + DEADLOCK,
        *(*SOON, "--state-dir", "new/hangs", "--on-finding", hook),
        python="/usr/bin/python3",
        **({"env": SUDO} if who == "sudo" else {"prefix": become(NOBODY)}),
    )
    assert run.wait(PATIENCE_S) == 124
    run.out.until("DEADLOCK")
    run.log.until("the --on-finding command exited with status 3")
    run.log.until("ending the job")
    (incident,) = (public_folder / "new/hangs").iterdir()
    assert (incident.stat().st_uid, incident.parent.stat().st_uid) == (NOBODY, NOBODY)
    assert (public_folder / "told").read_text() == f"{NOBODY} deadlock {incident}\n"
    assert json.loads((public_folder / "told.json").read_text())["findings"][0]["kind"] == "deadlock"
    listed = json.loads(torchbpf("incidents", "--state-dir", incident.parent, "--format", "json").stdout)
    assert [(one["name"], one["kind"]) for one in listed["incidents"]] == [(incident.name, "deadlock")]
    assert "with theirs: pass" in torchbpf("analyze", incident.parent).stdout


def test_all_of_the_jobs_processes_are_ended_and_no_others(start, public_folder):
    """Without BPF, no inspection sees the orphan that is made as the job ends."""
    start.folder = public_folder
    os.chown(public_folder, NOBODY, NOBODY)
    family = """
    import os, signal, subprocess
    def orphan(*_):
        os.system("setsid sleep 600 & echo $! >> own")
    orphan()
    signal.signal(signal.SIGTERM, orphan)
    stopped = subprocess.Popen(["env", "-i", "sleep", "600"], start_new_session=True)
    stopped.send_signal(signal.SIGSTOP)
    os.system(f"echo {os.getpid()} {stopped.pid} >> own")"""
    hook = "setsid sleep 600 & echo $! >> others; sleep 0.5"
    shell = [*become(NOBODY), "sh", "-c", 'sleep 600 & echo $! >> others; exec "$@"', "sh"]
    options = [*SOON, "--kill-status", "42", "--on-finding", hook]
    run = started(start, family + DEADLOCK, *options, prefix=shell, python="/usr/bin/python3")
    assert run.wait(PATIENCE_S) == 42
    alive = {name: [*map(is_alive, (public_folder / name).read_text().split())] for name in ("own", "others")}
    assert alive == {"own": [False] * 4, "others": [True] * 2}


STUCK_BESIDE = """
    import socket, threading, time
    first, second, both = threading.Lock(), threading.Lock(), threading.Barrier(2, lambda: print("ready", flush=True))
    def take(mine, theirs):
        with mine:
            both.wait()
            with theirs: pass
    for locks in ((first, second), (second, first)):
        threading.Thread(target=take, args=locks, daemon=True).start()
"""
SPARED = {
    "moving": STUCK_BESIDE + "    for step in range(10**6): time.sleep(0.1)",
    "idle": STUCK_BESIDE + '    socket.create_server(("127.0.0.1", 0)).accept()',
    "behind work": """
    import threading, time
    lock = threading.Lock()
    def save():
        with lock, open("model.bin", "wb", buffering=0) as file:
            print("ready", flush=True)
            for part in range(1000):
                file.write(bytes(50_000))
                time.sleep(0.1)
    threading.Thread(target=save, daemon=True).start()
    while not lock.locked(): time.sleep(0.01)
    lock.acquire()
    """,
}


@pytest.mark.parametrize("job", SPARED)
def test_a_job_that_is_moving_or_idle_is_not_ended_and_stays_healthy(host, job):
    script = host.start.script(SPARED[job])
    run = host.command(TORCHBPF, "run", "--threshold", "2s", "--kill-after", "1s", "--listen", "9877", PYTHON, script)
    run.out.until("ready" if job == "behind work" else "DEADLOCK")
    time.sleep(OUTLASTS_S + 2)
    assert (run.poll(), host.health()) == (None, (200, "ok\n"))


HELD_UP_BY = """
    import hashlib, threading
    lock, done = threading.Lock(), False
    def work():
        with lock:
            print("ready", flush=True)
            {}
    threading.Thread(target=work, daemon=True).start()
    while not lock.locked(): pass
    lock.acquire()
"""


def test_a_loop_that_spins_is_ended(start):
    assert started(start, HELD_UP_BY.format("while not done: pass"), *SOON).wait(PATIENCE_S) == 124


def test_one_long_native_call_may_be_work_and_is_not_ended(start):
    run = started(start, HELD_UP_BY.format('hashlib.pbkdf2_hmac("sha256", b"a", b"b", 2**31 - 1)'), *SOON)
    run.log.until("could be work")
    time.sleep(OUTLASTS_S)
    assert run.poll() is None


@pytest.mark.parametrize("stopped", ["the job", "torchbpf too"])
def test_time_spent_suspended_does_not_count(start, stopped):
    run = started(start, DEADLOCK, "--threshold", "1s", "--kill-after", "2s" if stopped == "the job" else "9s")
    run.out.until("DEADLOCK")
    everyone = [run.pid, *runner.descendants(run.pid)]
    pids = [pid for pid in everyone if stopped != "the job" or "python" in Path(f"/proc/{pid}/comm").read_text()]
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    time.sleep(OUTLASTS_S if stopped == "the job" else 11)
    for pid in pids:
        os.kill(pid, signal.SIGCONT)
    time.sleep(1.5)
    assert run.poll() is None
    assert run.wait(PATIENCE_S) == 124


def test_the_clock_starts_again_when_a_hang_clears_and_the_job_keeps_its_status(start):
    job = """
    import sys, threading, time
    lock = threading.Lock()
    def hold():
        with lock: time.sleep(4)
    print("ready", flush=True)
    for step in range(3):
        threading.Thread(target=hold).start()
        time.sleep(0.1)
        with lock: pass
    sys.exit(7)
    """
    run = started(start, job, "--threshold", "1s", "--kill-after", "5s")
    run.out.until("STALL")
    assert run.wait(PATIENCE_S) == 7


def test_a_healthy_job_leaves_and_says_nothing(tmp_path):
    options = [*SOON, "--state-dir", tmp_path / "hangs", "--on-finding", "echo told"]
    result = torchbpf("run", *options, "--", PYTHON, "-c", "import time; time.sleep(1); print('done')")
    assert (result.returncode, result.stdout, result.stderr) == (0, "done\n", "")
    assert list((tmp_path / "hangs").iterdir()) == []


def test_run_waits_for_the_announcement_of_a_job_that_has_died(start, tmp_path):
    hook = "echo begun >&2; sleep 12; cat > told"
    run = started(start, DEADLOCK, "--on-finding", hook, "--format", "text")
    run.log.until("begun")
    run.terminate()
    assert run.wait(PATIENCE_S) == 128 + signal.SIGTERM
    assert "DEADLOCK" in (tmp_path / "told").read_text()


def test_a_folder_on_a_dead_mount_keeps_no_one_from_the_end(host):
    remote = Remote(host)
    script = host.start.script('\n    print("started", flush=True); input()' + DEADLOCK)
    options = [*SOON, "--state-dir", remote.folder / "hangs", "--on-finding", "echo told $TORCHBPF_INCIDENT. >&2"]
    run = host.command(TORCHBPF, "run", *options, "--", PYTHON, script, stderr=subprocess.PIPE)
    run.out.until("started")
    remote.die()
    run.stdin.write("\n")
    assert run.wait(PATIENCE_S) == 124
    said = run.stderr.read()
    assert "its file system does not answer" in said and "told .\n" in said


def test_a_blocked_event_loop_is_ended(start):
    job = """
    import asyncio, time
    async def load():
        print("ready", flush=True)
        time.sleep(600)
    async def serve():
        while True: await asyncio.sleep(0.1)
    async def main():
        await asyncio.gather(serve(), load())
    asyncio.run(main())
    """
    assert started(start, job, *SOON).wait(PATIENCE_S) == 124


def test_watch_announces_and_keeps_its_output_clean(start, tmp_path):
    job = start.python(DEADLOCK)
    tracer = start.watch(job.pid, "--on-finding", "echo noise; cat > part; mv part told", "--state-dir", "hangs")
    eventually((tmp_path / "told").exists)
    assert json.loads((tmp_path / "told").read_text())["findings"][0]["kind"] == "deadlock"
    tracer.terminate()
    assert (tracer.wait(PATIENCE_S), job.poll()) == (1, None)
    assert all(map(json.loads, iter(tracer.out.next, "")))
    assert len(list((tmp_path / "hangs").iterdir())) == 1


def test_bad_options_are_refused_before_the_job_starts(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options, remedy in (
            (["--state-dir", tmp_path / "roots"], "Permission denied. Give --state-dir a folder"),
            (["--listen", taken.getsockname()[1]], "give another --listen"),
            (["--listen", "http://localhost"], "Write it like 9877"),
            (["--kill-after", "1m", "--kill-status", "300"], "1 to 255"),
            (["--kill-status", "42"], "requires --kill-after"),
            (["--kill-after", "0"], "--kill-after"),
        ):
            assert_refused(torchbpf("run", *options, "--", "echo", "started", env=SUDO), remedy)


SERVER = """
    import threading, time
    import fastapi, uvicorn
    app, model = fastapi.FastAPI(), threading.Lock()

    @app.get("/work")
    def work():
        with model:
            time.sleep(0.1)

    @app.get("/leak")
    def leak():
        model.acquire()

    uvicorn.run(app, port=8000, log_level="warning")
"""


def test_healthz_fails_for_a_hung_server_and_not_for_a_busy_an_idle_or_an_unwatched_one(host):
    run = host.command(
        TORCHBPF, "run", "--threshold", "2s", "--listen", ":9877", "--", sys.executable, host.start.script(SERVER)
    )
    eventually(lambda: ":8000 " in host.shell("ss -ltn"))
    assert "127.0.0.1:9877 " in host.shell("ss -ltn")
    for is_busy in (True, False):
        until = time.monotonic() + 4
        while time.monotonic() < until:
            host.get(8000, "/work") if is_busy else time.sleep(0.1)
            assert host.health() == (200, "ok\n")
    host.get(8000, "/leak")
    with host.network(), socket.create_connection(("127.0.0.1", 8000)) as client:
        client.sendall(b"GET /work HTTP/1.1\r\nHost: test\r\n\r\n")
        eventually(lambda: host.health()[0] == 503)
        assert "has waited" in host.health()[1]
        assert sum(host.metrics("findings")) == 1
        (watcher,) = [
            pid for pid in runner.descendants(run.outer) if "torchbpf" in Path(f"/proc/{pid}/comm").read_text()
        ]
        os.kill(watcher, signal.SIGKILL)
        eventually(lambda: host.health()[0] == 200)
        assert host.health()[1].startswith("unknown")
    assert run.poll() is None
