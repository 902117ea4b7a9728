import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import runner
import snapshot_files
from hosts import LOADS_NCCL
from support import DEADLOCK, IDLE, NOBODY, ROOT, TORCHBPF, eventually, torchbpf

CHECKPOINT = """
    import os, tempfile, torch, torch.distributed as dist
    store, rank = tempfile.mktemp(dir="."), int(os.fork() == 0)
    dist.init_process_group("gloo", "file://" + os.path.abspath(store), rank=rank, world_size=2)
    dist.barrier()
    if rank == 0:
        print("ready", flush=True)
        while True:
            torch.save(torch.ones(1 << 16), "checkpoint.pt"); __import__("time").sleep(0.05)
    dist.barrier()
"""


def verdict(path):
    return json.loads(torchbpf("analyze", "--format", "json", path).stdout)


def kill_job(job):
    for pid in [job.outer, *runner.descendants(job.outer)]:
        os.kill(pid, signal.SIGKILL)


def test_prometheus_pages_for_the_hung_job_alone(host):
    daemon = host.daemon("--threshold", "3s", "--on-finding", "cat > report-$TORCHBPF_JOB.json")
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(ROOT / "packaging/torchbpf.rules.yml")],
        "scrape_configs": [{"job_name": "torchbpf", "static_configs": [{"targets": ["127.0.0.1:9877"]}]}],
    }
    (host.folder / "prometheus.yml").write_text(json.dumps(config))
    host.command(
        "prometheus",
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:9090",
        stderr=subprocess.DEVNULL,
    )
    healthy = host.case("healthy_dist_slow_rank.py")
    saving = host.python(CHECKPOINT, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    hung = host.case("dist_reduce_on_rank0_only.py")

    def states():
        return {
            (alert["labels"]["alertname"], int(alert["labels"]["job_id"]), alert["state"]) for alert in host.alerts()
        }

    wanted = {("TorchJobHung", hung.inner, "firing"), ("TorchJobHeldUp", saving.inner, "pending")}
    try:
        eventually(lambda: states() >= wanted)
    except AssertionError:
        log = "".join(daemon.log.lines.queue)
        pytest.fail(f"Prometheus has {states()}, and not {wanted}.\n{log}{host.get(9877, '/metrics')}")
    assert [state for state in states() if state[2] == "firing"] == [("TorchJobHung", hung.inner, "firing")]
    assert host.metrics("findings", job_id=healthy.inner, kind="mismatch") == [0]
    assert host.metrics("longest_wait_seconds", job_id=saving.inner)[0] >= 3
    issued = host.metrics("collectives_total", job_id=healthy.inner, rank=1)
    eventually(lambda: host.metrics("collectives_total", job_id=healthy.inner, rank=1) > issued)

    hooked = host.folder / f"report-{hung.inner}.json"
    kill_job(hung)
    daemon.log.until(f"job {hung.inner} died hung, in the ")
    eventually(lambda: host.metrics("findings", job_id=hung.inner) == [])
    (incident,) = [path for path in host.incidents() if f"-job{hung.inner}-mismatch" in path.name]
    report = verdict(incident)
    assert (report["job"]["user"], report["processes"], incident.stat().st_mode & 0o777) == ("root", 4, 0o600)
    assert [(culprit["rank"], culprit["location"]["source"][:11]) for culprit in report["findings"][0]["culprits"]] == [
        (0, "dist.reduce")
    ]
    assert json.loads(hooked.read_text())["findings"][0]["summary"] == report["findings"][0]["summary"]


def test_the_log_tells_a_job_that_died_hung_from_one_that_got_through(host):
    daemon = host.daemon("--threshold", "1s")
    killed = host.python(LOADS_NCCL + DEADLOCK)
    daemon.log.until(f"deadlock in job {killed.inner}")
    kill_job(killed)
    assert f"job {killed.inner} died hung, in the deadlock" in daemon.log.until("the deadlock")
    released = host.python(
        LOADS_NCCL
        + """
    import os, threading
    lock = threading.Lock(); lock.acquire()
    threading.Thread(target=lambda: lock.acquire()).start()
    print("ready", flush=True)
    input(); os._exit(0)
    """
    )
    daemon.log.until(f"stall in job {released.inner}")
    released.stdin.write("\n")
    assert f"cleared: the stall in job {released.inner}" in daemon.log.until("the stall")


def test_the_shipped_rules_keep_their_delays():
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/data/alerts.yml"], check=True)


def test_it_finds_jobs_old_and_new_and_in_containers_with_the_units_capabilities(host):
    unit = (ROOT / "packaging/torchbpf.service").read_text()
    kept = ",".join(
        "+" + name.lower() for name in re.findall(r"CAP_(\w+)", re.search("CapabilityBoundingSet=.*", unit)[0])
    )
    old, bystander = host.python(LOADS_NCCL + DEADLOCK), host.python(DEADLOCK)
    daemon = host.daemon(prefix=("setpriv", "--no-new-privs", f"--bounding-set=-all,{kept}"))
    daemon.log.until(f"deadlock in job {old.inner} of root")
    script = host.start.script("\n    import time; time.sleep(3)" + LOADS_NCCL + DEADLOCK)
    host.command("unshare", "--pid", "--fork", "--mount-proc", "--net", sys.executable, script)
    daemon.log.until("deadlock in job")
    reports = [verdict(path) for path in host.incidents()]
    assert [culprit["location"]["source"] for report in reports for culprit in report["findings"][0]["culprits"]] == [
        "with theirs: pass"
    ] * 4
    assert host.metrics("jobs") == [2] and host.metrics("job_info", job_id=bystander.inner) == []
    assert host.metrics("tracing_seconds_total") == [0]


@pytest.mark.parametrize(
    "loop", ["while not lock.acquire(timeout=0.2): pass", "while os.path.exists('build.lock'): time.sleep(0.2)"]
)
def test_a_wait_that_keeps_waking_gets_one_incident_and_is_then_left_in_peace(host, loop):
    daemon = host.daemon("--threshold", "2s")
    host.python(
        LOADS_NCCL
        + f"""
    import os, threading, time
    lock = threading.Lock(); lock.acquire(); open("build.lock", "w")
    print("ready", flush=True)
    {loop}
    """
    )
    daemon.log.until("stall in job")

    def at_rest():
        before = host.metrics("tracing_seconds_total")
        time.sleep(2.5)
        return before == host.metrics("tracing_seconds_total")

    eventually(at_rest)
    # Any job that keeps waking is traced just before it would stand still, but only a lock file needs that.
    assert host.metrics("tracing_seconds_total")[0] > 0 or "build.lock" not in loop
    assert (sum(host.metrics("findings")), len(host.incidents())) == (1, 1)


def test_an_owner_gets_their_own_processes_and_no_one_elses(host):
    program, library = shutil.copy(TORCHBPF, host.folder), host.folder / "libnccl.so.2"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", library], input="int f() { return 0; }", text=True, check=True)
    jobs = {}
    for user, name, extra in (
        (NOBODY, "mine", ""),
        (NOBODY - 1, "theirs", ""),
        (NOBODY, "undumpable", "; ctypes.CDLL(None).prctl(4, 0)"),
    ):
        script = host.start.script(f"\n    import ctypes; ctypes.CDLL('{library}'){extra}" + DEADLOCK).rename(
            host.folder / f"{name}_job.py"
        )
        jobs[name] = host.command("/usr/bin/python3", script, user=user)
        jobs[name].out.until("ready")
    host.daemon().log.until("deadlock in job")
    with socket.socket(socket.AF_UNIX) as never_reads:
        never_reads.connect(f"/proc/{host.init}/root/run/torchbpf/socket")
        everything = host.run(program, "dump", "--all", "-o", "-", user=NOBODY)
    assert [process["pid"] for process in snapshot_files.last_inspection(everything.stdout)["processes"]] == [
        jobs["mine"].inner
    ]
    assert "theirs_job" not in everything.stdout and "undumpable_job" not in everything.stdout
    mine = host.run(program, "watch", "--once", "--pid", jobs["mine"].inner, user=NOBODY)
    assert (mine.returncode, mine.stdout[:8]) == (1, "DEADLOCK")
    theirs = host.run(program, "watch", "--once", "--pid", jobs["theirs"].inner, user=NOBODY)
    assert (theirs.returncode, theirs.stdout) == (2, "") and "it belongs to" in theirs.stderr


def test_a_full_disk_loses_no_incident_and_the_cap_drops_the_oldest(host):
    (host.folder / "small").mkdir()
    filled = host.run("sh", "-c", "mount -t tmpfs -o size=256k none small && head -c 256k /dev/zero > small/other")
    assert filled.returncode == 0
    daemon = host.daemon("--threshold", "3s", "--max-disk", "10kB", state="small")
    first = host.python(LOADS_NCCL + DEADLOCK)
    assert "No space left" in daemon.log.until("could not be saved")
    assert [path.name for path in host.incidents("small")] == ["other"] and first.poll() is None
    host.run("truncate", "--size=100k", "small/other")
    daemon.log.until("saved the deadlock")
    for _ in range(3):
        last = host.python(LOADS_NCCL + DEADLOCK)
        daemon.log.until(f"deadlock in job {last.inner}")
    *saved, other = host.incidents("small")
    assert [verdict(path)["job"]["id"] for path in saved][-1] == str(last.inner) and other.name == "other"
    assert f"job{first.inner}-" not in saved[0].name and sum(path.stat().st_size for path in saved) <= 10 * 1024


def test_a_folder_that_was_removed_is_made_again(host):
    daemon = host.daemon()
    host.shell("rm -r incidents")
    daemon.log.until(f"deadlock in job {host.python(LOADS_NCCL + DEADLOCK).inner}")
    assert len(host.incidents()) == 1


def test_a_storm_of_exits_and_kill_9_leave_the_job_unharmed_and_nothing_behind(host):
    daemon = host.daemon()
    job = host.python(
        LOADS_NCCL
        + """
    import sys, threading
    print("ready", flush=True)
    for line in sys.stdin:
        for _ in range(int(line)):
            thread = threading.Thread(); thread.start(); thread.join()
        print("done", flush=True)
    """
    )
    daemon.log.until("watching job")
    os.kill(daemon.outer, signal.SIGSTOP)
    job.stdin.write("6000\n")
    job.out.until("done")
    for pid in (daemon.outer, daemon.pid):
        os.kill(pid, signal.SIGCONT)
    eventually(lambda: host.metrics("lost_events_total")[0] > 0)

    details = "".join(path.read_text() for path in Path(f"/proc/{daemon.outer}/fdinfo").iterdir())
    objects = set(re.findall(r"^(prog|map|link)_id:\s*(\d+)", details, re.MULTILINE))
    assert {kind for kind, _ in objects} == {"prog", "map", "link"}
    os.kill(daemon.outer, signal.SIGKILL)
    for kind, number in objects:
        command = [shutil.which("bpftool", path="/usr/sbin:/usr/bin"), kind, "show", "id", number]
        eventually(lambda command=command: subprocess.run(command, capture_output=True, check=False).returncode != 0)
    job.stdin.write("10\n")
    job.out.until("done")
    assert host.incidents() == []
    host.daemon().log.until("watching job")


def test_bad_options_and_a_second_daemon_are_refused(host):
    host.python(IDLE)
    daemon = host.daemon()
    for options, advice in (
        (["--state-dir", "incidents"], "another daemon uses"),
        ([], "the port is free"),
        (["--listen", "node:http"], "ADDRESS:PORT"),
        (["--max-disk", "lots"], "--max-disk"),
        (["--state-dir", "/proc/x"], "a folder that can be written"),
    ):
        result = host.run(TORCHBPF, "daemon", *([] if "--state-dir" in options else ["--state-dir", "other"]), *options)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1) and advice in result.stderr
    os.kill(daemon.outer, signal.SIGTERM)
    assert daemon.wait() == 0
