"""What is said of a job that has no finding, and whose code a line is."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import IDLE, PYTHON, TORCHBPF, eventually, once, stop, torchbpf

COUNTS = """
    import itertools, time
    print("ready", flush=True)
    for step in itertools.count():
        time.sleep(0.01)
"""
# The allocator often puts a task's next future where its last one was. This makes sure of it.
COUNTS_IN_A_TASK = """
    import asyncio, itertools
    async def main():
        future = asyncio.Future()
        print("ready", flush=True)
        for step in itertools.count():
            future.__init__()
            future.get_loop().call_later(0.02, future.set_result, None)
            await future
    asyncio.run(main())
"""
SERVES = """
    import socket
    server = socket.create_server(("127.0.0.1", 0))
    print("ready", flush=True)
    server.accept()
"""
SPINS = """
    def wait_for(flags):
        print("ready", flush=True)
        while not flags: pass
    wait_for([])
"""
POLLS = """
    import threading, time
    def beat():
        while True:
            time.sleep(0.05)
    threading.Thread(target=beat, daemon=True).start()
    flags = []
    print("ready", flush=True)
    while not flags:
        time.sleep(0.125)
"""
JOINS_A_WORKER = """
    import itertools, threading, time
    def work():
        print("ready", flush=True)
        {}
    worker = threading.Thread(target=work)
    worker.start()
    worker.join()
"""
JOINS_A_READER = """
    import queue, threading
    def main():
        fit()
    def fit():
        run_epoch()
    def run_epoch():
        reader = threading.Thread(target=lambda: queue.Queue().get())
        reader.start()
        print("ready", flush=True)
        reader.join()
"""


@pytest.mark.parametrize(
    ("source", "state"),
    [(COUNTS, "moving"), (SERVES, "idle"), (IDLE, "idle"), (SPINS, "still"), (POLLS, "still")],
    ids=["counts", "serves", "sleeps", "spins", "polls"],
)
def test_the_state_of_a_job_and_the_line_of_its_main_thread(start, source, state):
    job = start.python(source)
    eventually(lambda: once(job.pid, "--threshold", "2s")["progress"]["state"] == state)
    report = once(job.pid, "--threshold", "2s")
    main = report["progress"]["threads"][0]
    assert (report["status"], report["progress"]["state"]) == (0, state)
    assert (main["tid"], Path(main["location"]["file"]).name) == (job.pid, "job1.py")


def test_a_task_that_counts_moves_although_it_always_awaits_the_same_address(start):
    job = start.python(COUNTS_IN_A_TASK)
    reports = [once(job.pid, "--threshold", "2s") for _ in range(5)]
    assert [(report["progress"]["state"], report["findings"]) for report in reports] == [("moving", [])] * 5


@pytest.mark.parametrize(
    ("loop", "blamed"),
    [
        ("while True: pass", ["work"]),
        ("while True: time.sleep(0.125)", ["work"]),
        ("for step in itertools.count(): time.sleep(0.125)", []),
    ],
    ids=["spins", "polls", "counts"],
)
def test_a_join_is_a_stall_only_if_its_thread_gets_nowhere(start, loop, blamed):
    tracer = start.watch(start.python(JOINS_A_WORKER.format(loop)).pid, "--threshold", "1s")
    if not blamed:
        time.sleep(4)
        assert stop(tracer)[0] == 0
        return
    culprits = tracer.report()["findings"][0]["culprits"]
    assert [culprit["location"]["function"] for culprit in culprits] == blamed


def test_a_job_that_moves_does_not_hide_one_that_is_still(start):
    moving, still = start.python(COUNTS), start.python(POLLS)

    def states():
        progress = once(moving.pid, "--pid", still.pid, "--threshold", "2s")["progress"]
        return progress["state"], {job["pid"]: job["state"] for job in progress["jobs"]}

    eventually(lambda: states() == ("still", {moving.pid: "moving", still.pid: "still"}))


def test_text_shows_the_stack_of_a_job_that_stands_still_and_what_to_try(start):
    text = torchbpf("watch", "--once", "--pid", start.python(SPINS).pid).stdout
    assert text.startswith("STILL")
    for part in ("while not flags: pass", "wait_for", "job1.py:4", "torchbpf flamegraph"):
        assert part in text


def test_watch_says_when_a_job_comes_to_stand_still(start):
    job = start.python(POLLS)
    tracer = start.watch(job.pid, "--threshold", "1s")
    progress = tracer.report()["progress"]
    assert (progress["state"], progress["quiet_seconds"] >= 1) == ("still", True)
    assert stop(tracer)[0] == 0


@pytest.mark.torch
def test_a_job_that_trains_on_one_line_without_a_counter_moves_and_its_hang_is_reported(start):
    job = start.python("""
        import select, sys, threading, torch
        torch.set_num_threads(1)
        weight, matrix = torch.ones(4, requires_grad=True), torch.ones(600, 600)
        print("ready", flush=True)
        while not select.select([sys.stdin], [], [], 0)[0]:
            torch.mm(matrix, matrix)
            weight.sum().backward()
        with (lock := threading.Lock()), lock:
            pass
    """)
    tracer = start.watch(job.pid, "--threshold", "1s")
    time.sleep(40)  # Several of the inspections of a steady job, each of which could have said that it stands still.
    print(file=job.stdin)
    assert [finding["kind"] for finding in tracer.report()["findings"]] == ["deadlock"]


def test_a_busy_thread_never_loses_its_python_stack(start):
    job = start.python("""
        def rows():
            yield from ()
        def epoch():
            for _ in rows(): pass
        print("ready", flush=True)
        while True: epoch()
    """)
    for _ in range(10):
        (main,) = once(job.pid, "--threshold", "100ms")["progress"]["threads"]
        assert (main["location"]["python"], main["location"]["user"]) == (True, True)


def installed(start, name, source):
    """Puts a package where pip would, and returns the environment that finds it."""
    package = start.folder / "site-packages" / name
    package.mkdir(parents=True)
    start.script(source).rename(package / "__init__.py")
    return package, os.environ | {"PYTHONPATH": str(package.parent)}


def test_the_package_that_a_job_was_started_from_is_the_users(start):
    package, environment = installed(start, "trainer", JOINS_A_READER)
    (package / "__main__.py").write_text("from . import main\nmain()\n")
    job = start.command(PYTHON, "-m", "trainer", env=environment)
    job.out.until("ready")
    (finding,) = eventually(lambda: once(job.pid, "--threshold", "1s")["findings"])
    assert {entry["location"]["file"] for entry in finding["culprits"]} == {str(package / "__init__.py")}


def test_user_code_names_another_package_also_for_a_saved_snapshot(start):
    package, environment = installed(start, "framework", JOINS_A_READER)
    job = start.python("import framework\nframework.main()", env=environment)

    def main_thread(report):
        return report["progress"]["threads"][0]

    plain = main_thread(once(job.pid, "--threshold", "1s"))
    assert (Path(plain["location"]["file"]).name, plain["inside"]["function"]) == ("job2.py", "run_epoch")
    assert (
        main_thread(once(job.pid, "--threshold", "1s", "--user-code", package))["location"]["function"] == "run_epoch"
    )
    saved = start.folder / "hang.json"
    assert torchbpf("dump", "--pid", job.pid, "--threshold", "1s", "-o", saved).returncode == 0
    report = json.loads(torchbpf("analyze", saved, "--format", "json", "--user-code", package).stdout)
    assert main_thread(report)["location"]["function"] == "run_epoch"


def test_a_wait_keeps_its_meaning_after_a_stop_and_a_continue(start):
    job = start.python("""
        import fcntl, subprocess, sys
        lock = open("lock", "w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        print("ready", flush=True)
        child = "import fcntl; fcntl.flock(open('lock', 'w'), fcntl.LOCK_EX)"
        subprocess.run([sys.executable, "-c", child], capture_output=True)
    """)
    eventually(lambda: [f["kind"] for f in once(job.pid)["findings"]] == ["deadlock"])
    job.send_signal(signal.SIGSTOP)
    os.waitpid(job.pid, os.WUNTRACED)
    job.send_signal(signal.SIGCONT)
    assert [finding["kind"] for finding in once(job.pid, "--threshold", "2s")["findings"]] == ["deadlock"]


def test_a_lock_file_is_named_in_the_folder_that_the_job_gave(start):
    job = start.python("""
        import os, time
        os.mkdir("cache")
        open("cache/build.lock", "w").close()
        folder = os.open("cache", os.O_RDONLY)
        print("ready", flush=True)
        while True:
            try:
                os.open("build.lock", os.O_CREAT | os.O_EXCL, dir_fd=folder)
            except FileExistsError:
                time.sleep(0.1)
    """)
    (finding,) = once(job.pid, "--threshold", "1s")["findings"]
    assert str(start.folder / "cache/build.lock") in finding["culprits"][0]["wait"]["what"]


@pytest.mark.torch
@pytest.mark.long
@pytest.mark.parametrize("framework", ["transformers_trainer", "lightning_fit", "datasets_map"])
def test_a_healthy_framework_raises_no_finding_from_start_to_exit(start, framework):
    script = Path(__file__).with_name("frameworks") / f"{framework}.py"
    environment = ["HF_HUB_OFFLINE=1", "HF_HUB_DISABLE_TELEMETRY=1", f"HF_HOME={start.folder}"]
    command = ["unshare", "--net", "env", *environment, sys.executable, script]
    job = start.command("sh", "-c", 'read -r _; exec "$@"', "sh", *command, stderr=subprocess.STDOUT)
    tracer = start.command(TORCHBPF, "watch", "--pid", job.pid, "--format", "json")
    tracer.out.until("schema")
    print(file=job.stdin)
    assert job.wait() == 0, "".join(iter(job.out.next, ""))[-2000:]
    reports = [json.loads(line) for line in iter(tracer.out.next, "")]
    assert [finding["summary"] for report in reports for finding in report["findings"]] == []
    assert tracer.wait() == 0
