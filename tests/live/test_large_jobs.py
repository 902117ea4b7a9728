"""No job can blind the daemon, and no daemon can hold up its clients."""

import json
import os
import shutil
import signal
import sys

import runner
import snapshot_files
from hosts import LOADS_NCCL, NCCL
from support import DEADLOCK, NOBODY, PATIENCE_S, ROOT, TORCHBPF, eventually


def many_waiters(host, kind, count):
    script = ROOT / "tests/workloads/many_waiters.py"
    job = host.command("env", f"LD_PRELOAD={NCCL}", "prlimit", "--nofile=8192", sys.executable, script, kind, count)
    job.out.until("ready")
    return job


def test_a_deadlock_is_found_beside_3000_waiting_requests_all_of_which_are_followed(host):
    server = many_waiters(host, "own_event", 3000)
    daemon = host.daemon()
    daemon.log.until(f"watching job {server.inner}")
    daemon.log.until(f"deadlock in job {host.python(LOADS_NCCL + DEADLOCK).inner}")
    inspection = snapshot_files.last_inspection(
        host.run(TORCHBPF, "dump", "--pid", server.inner, "--threshold=1s", "-o", "-").stdout
    )
    providers = [
        [party["tid"] for party in one.get("parties", [])] for one in inspection["resources"] if one["kind"] == "event"
    ]
    assert (len(providers), [gap["code"] for gap in inspection.get("gaps", [])]) == (3000, [])
    assert [server.inner] in providers


def test_a_job_past_its_budget_has_a_gap_and_another_job_has_none(host):
    large = host.python(
        LOADS_NCCL
        + """
    import os, resource, time
    resource.setrlimit(resource.RLIMIT_NOFILE, (8192, 8192))
    pipes = [os.pipe() for _ in range(4000)]
    for _ in range(20):
        if not os.fork(): os.read(pipes[0][0], 1)
    print("ready", flush=True); time.sleep(600)
    """
    )
    small = host.python(
        LOADS_NCCL + "\n    import subprocess; print('ready', flush=True); subprocess.check_output(['sleep', '600'])"
    )
    host.daemon("--threshold", "1s").log.until(f"stall in job {small.inner}")
    assert host.metrics("blind_spots", job_id=large.inner, code="inspection_cut_short")
    assert sum(host.metrics("blind_spots", job_id=small.inner)) == 0


def test_the_death_of_thousands_of_threads_at_once_has_every_process(host):
    job = host.python(
        LOADS_NCCL
        + """
    import os, threading, time
    os.setsid(); threading.stack_size(64 << 10)
    for _ in range(3): os.fork()
    for _ in range(600): threading.Thread(target=time.sleep, args=(600,)).start()
    os.write(1, b"ready\\n")
    """
    )
    daemon = host.daemon()
    eventually(lambda: host.metrics("threads") == [8 * 601])
    pids = [job.outer, *runner.descendants(job.outer)]
    os.kill(daemon.outer, signal.SIGSTOP)
    os.killpg(job.outer, signal.SIGKILL)
    eventually(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in pids[1:]))
    for pid in (daemon.outer, daemon.pid):
        os.kill(pid, signal.SIGCONT)
    daemon.log.until("died first")
    assert len(json.loads(host.incidents()[0].read_text())["exits"]) == 8


def test_a_client_of_a_stuck_daemon_does_without_it(host):
    program = shutil.copy(TORCHBPF, host.folder)
    daemon = host.daemon()
    job = host.command("/usr/bin/python3", host.start.script(DEADLOCK), user=NOBODY)
    job.out.until("ready")
    os.kill(daemon.outer, signal.SIGSTOP)
    watch, incidents = (
        host.command(program, *command, user=NOBODY)
        for command in (("watch", "--once", "--pid", job.inner), ("incidents",))
    )
    assert (watch.wait(PATIENCE_S), incidents.wait(PATIENCE_S)) == (1, 2)
