"""What must not fool, stop or starve the daemon, and that it leaves the host's syscalls alone."""

import contextlib
import json
import os
import resource
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import runner
import snapshot_files
from hosts import LOADS_NCCL, NCCL
from support import DEADLOCK, IDLE, TORCHBPF, eventually, stop, torchbpf

BUSY_LOCK = """
    import os, time
    def acquire():
        while True:
            try:
                return os.open("cache.lock", os.O_CREAT | os.O_EXCL)
            except OSError:
                time.sleep(0.05)
    if os.fork():
        print("ready", flush=True)
    while not os.path.exists("die"):
        os.close(acquire())
        time.sleep(0.1)
        os.unlink("cache.lock")
        time.sleep(0.06)
    os.close(acquire())
    acquire()
"""
RETRIED_LOCK = """
    import threading, time
    lock = threading.Lock()
    def use():
        while True:
            while not lock.acquire(timeout=0.05):
                pass
            time.sleep(0.2)
            lock.release()
            time.sleep(0.01)
    threading.Thread(target=use).start()
    print("ready", flush=True)
    use()
"""


def attached(pid):
    """How many BPF programs the process has attached."""
    details = ""
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            details += path.read_text()
    return details.count("link_id:")


def test_watch_leaves_syscalls_alone_once_a_heartbeat_is_known_to_check_nothing(start):
    job = start.python("""
        import time
        print("ready", flush=True)
        while True:
            time.sleep(0.1)
    """)
    tracer = start.watch(job.pid, "--threshold", "1h")
    at_rest = attached(tracer.pid)
    eventually(lambda: attached(tracer.pid) == at_rest + 2, pause_s=0.01)
    eventually(lambda: attached(tracer.pid) == at_rest)
    time.sleep(3)
    stop(tracer)
    (probe,) = [probe for probe in tracer.report()["probes"] if probe["name"] == "syscalls"]
    assert probe["state"] == "off" and probe["hits"] > 0


def test_a_busy_lock_is_no_hang_and_no_standstill_until_it_goes_stale(host):
    daemon = host.daemon("--threshold", "4s")
    host.python(LOADS_NCCL + BUSY_LOCK)
    host.python(LOADS_NCCL + RETRIED_LOCK)
    eventually(lambda: host.metrics("tracing_seconds_total")[0] > 0)
    time.sleep(10)
    assert host.incidents() == []
    (host.folder / "die").touch()
    assert "cache.lock" in daemon.log.until("stall in job")


@pytest.mark.parametrize("pause", ["pass", "time.sleep(0.002)"])
def test_a_fast_poll_is_found_beside_another_jobs_heartbeat(host, pause):
    daemon = host.daemon("--threshold", "2s")
    loop = LOADS_NCCL + "\n    import os, time\n    print('ready', flush=True)\n    while {}: {}\n"
    (host.folder / "build.lock").touch()
    host.python(loop.format("True", "time.sleep(1)"))
    eventually(lambda: host.metrics("tracing_seconds_total")[0] > 0)
    job = host.python(loop.format("os.path.exists('build.lock')", pause))
    assert "build.lock" in daemon.log.until(f"stall in job {job.inner}")


def test_a_frozen_job_is_suspended_and_not_stalled(cgroups, host):
    job = host.python(LOADS_NCCL + DEADLOCK)
    group = cgroups("job")
    (group / "cgroup.procs").write_text(str(job.outer))
    (group / "cgroup.freeze").write_text("1")
    eventually(lambda: "frozen 1" in (group / "cgroup.events").read_text())
    host.daemon("--threshold", "1s").log.until("watching job")
    shown = host.run(TORCHBPF, "watch", "--once", "--pid", job.inner, "--threshold", "1s", "--format", "json")
    assert {thread["state"] for thread in json.loads(shown.stdout)["progress"]["threads"]} == {"stopped"}
    time.sleep(4)
    assert host.incidents() == []


def test_one_bug_in_300_workers_is_one_incident(host):
    daemon = host.daemon("--threshold", "1m", "--on-finding", "echo $TORCHBPF_KIND >> calls")
    source = """
    import os, threading, time
    lock = threading.Lock()
    for _ in range(300):
        if os.fork() == 0:
            with lock, lock: pass
    print("ready", flush=True)
    time.sleep(600)
    """
    job = host.python(LOADS_NCCL + source)
    daemon.log.until(f"deadlock in job {job.inner}")
    eventually(lambda: sum(host.metrics("findings")) == 300 and (host.folder / "calls").exists())
    assert (len(host.incidents()), host.metrics("incidents_total")) == (1, [1])
    assert (host.folder / "calls").read_text() == "deadlock\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_no_hook_is_dropped_or_outlives_the_daemon(host, number):
    jobs = [host.python(LOADS_NCCL + DEADLOCK) for _ in range(18 if number == signal.SIGTERM else 1)]
    daemon = host.daemon("--on-finding", "sleep 600 & echo $TORCHBPF_JOB $! >> calls; sleep 1")
    calls = host.folder / "calls"
    eventually(lambda: calls.exists() and calls.read_text().count("\n") == len(jobs))
    started = dict(map(str.split, calls.read_text().splitlines()))
    assert set(started) == {str(job.inner) for job in jobs}
    os.kill(daemon.outer, number)
    eventually(lambda: not any(Path(f"/proc/{host.init}/root/proc/{pid}").exists() for pid in started.values()))


def test_a_process_whose_main_thread_has_exited_is_found(host):
    source = """
    import threading, time
    lock = threading.Lock()
    def work():
        with lock, lock: pass
    threading.Thread(target=work).start()
    print("ready", flush=True)
    ctypes.CDLL(None).pthread_exit(None)
    """
    job = host.python(LOADS_NCCL + source)
    eventually(lambda: "State:\tZ" in Path(f"/proc/{job.outer}/status").read_text())
    host.daemon().log.until(f"deadlock in job {job.inner}")


def test_slow_clients_take_few_descriptors_and_a_lack_of_them_is_survived(host):
    daemon = host.daemon()
    host.python(LOADS_NCCL + IDLE)
    daemon.log.until("watching job")

    def descriptors():
        return len(os.listdir(f"/proc/{daemon.outer}/fd"))

    before = descriptors()
    with host.network(), contextlib.ExitStack() as clients:
        for _ in range(200):
            clients.enter_context(socket.create_connection(("127.0.0.1", 9877))).send(b"G")
        assert host.metrics("jobs") == [1]
        assert descriptors() < before + 40
    usual = resource.prlimit(daemon.outer, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.outer, resource.RLIMIT_NOFILE, (3, usual[1]))
    daemon.log.until("Trying again")
    resource.prlimit(daemon.outer, resource.RLIMIT_NOFILE, usual)
    job = host.python(LOADS_NCCL + DEADLOCK)
    daemon.log.until(f"deadlock in job {job.inner}")
    assert host.metrics("look_failures_total")[0] > 0


@pytest.mark.parametrize("state", ["incidents", "/run/incidents"])
def test_equal_libraries_on_remote_mounts_share_a_copy_which_the_metric_counts_if_it_is_in_memory(host, state):
    host.shell("mount -o remount,size=64m /run")
    daemon = host.daemon("--threshold", "1s", state=state)
    copies = []
    for name in ("one", "two"):
        (host.folder / name).mkdir()
        host.command("bindfs", "-f", "-r", "--no-allow-other", NCCL.parent, name)
        eventually(lambda name=name: host.run("mountpoint", name).returncode == 0)
        job = host.python(LOADS_NCCL.replace(str(NCCL.parent), f"./{name}") + DEADLOCK)
        daemon.log.until(f"deadlock in job {job.inner}")
        held = [path for path in Path(f"/proc/{daemon.outer}/fd").iterdir() if "(deleted)" in link_of(path)]
        copies.append([(link_of(path), path.stat().st_blocks * 512) for path in held])
    ((first_link, first_size),), ((link, size),) = copies
    # A file system adds blocks of its own as it writes the file back.
    assert (link, size) == (first_link, pytest.approx(first_size, rel=0.01))
    on_disk = state == "incidents" and os.statvfs(host.folder).f_bavail * os.statvfs(host.folder).f_bsize > 3 << 30
    assert "memfd" not in link if on_disk else "memfd" in link or state == "incidents"
    heap = 1024 * int(Path(f"/proc/{daemon.outer}/status").read_text().split("RssAnon:")[1].split()[0])
    assert host.metrics("anonymous_memory_bytes")[0] > heap + size * ("memfd" in link)


def link_of(path):
    with contextlib.suppress(OSError):
        return os.readlink(path)
    return ""


@pytest.mark.parametrize("closed", ["2>&-", "<&- >&- 2>&-"])
def test_closed_standard_streams_put_nothing_into_a_snapshot(start, closed):
    job = start.python(DEADLOCK)
    subprocess.run(f"{TORCHBPF} dump --pid {job.pid} -o s.json {closed}", shell=True, check=True, cwd=start.folder)
    assert json.loads((start.folder / "s.json").read_text())["format"] == "torchbpf-snapshot"


def test_each_of_many_readers_of_one_pipe_has_its_writers(start):
    job = start.python("""
        import os, time
        reading, writing = os.pipe()
        for _ in range(40):
            if os.fork() == 0:
                os.read(reading, 1)
        print("ready", flush=True)
        time.sleep(600)
    """)

    def pipe():
        inspection = snapshot_files.last_inspection(
            torchbpf("dump", "--pid", job.pid, "--threshold", "1s", "-o", "-").stdout
        )
        waits = [
            inspection["resources"][thread["wait"]["resource"]] for thread in inspection["threads"] if "wait" in thread
        ]
        reads = [resource for resource in waits if resource["kind"] == "pipe_read"]
        return len(reads) == 40 and reads[0]

    assert {party["pid"] for party in eventually(pipe)["parties"]} == {job.pid, *runner.descendants(job.pid)}
