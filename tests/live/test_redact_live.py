"""What is posted of a real job has none of its names."""

import gzip
import json
import os
import shutil
import sys

import pytest
import snapshot_files
from hosts import Host
from support import IDLE, NOBODY, TORCHBPF, eventually

CANARY = "kanarie"
JOB = """
import fcntl, os, socket, threading, time, urllib.request
import kanarie_package

class KanarieError(Exception): pass

def kanarie_fetch():
    kanarie_url = "http://localhost:%d/kanarie_page?user=kanarie" % server.getsockname()[1]
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(kanarie_url)

def kanarie_retry():
    while True:
        try:
            raise KanarieError("kanarie has no shard")
        except KanarieError:
            time.sleep(0.05)

def kanarie_lock_file():
    fcntl.flock(open("kanarie.lock"), fcntl.LOCK_EX)

def kanarie_poll():
    while not os.path.exists("kanarie.ready"): time.sleep(0.05)

def kanarie_take(kanarie_mine, kanarie_theirs, kanarie_step=8675309):
    with kanarie_mine:
        both.wait()
        kanarie_package.kanarie_acquire(kanarie_theirs)

server = socket.create_server(("127.0.0.1", 0))
held = open("kanarie.lock", "w")
fcntl.flock(held, fcntl.LOCK_EX)
kanarie_first, kanarie_second = threading.Lock(), threading.Lock()
both = threading.Barrier(2, lambda: print("ready", flush=True))
for target in (kanarie_fetch, kanarie_retry, kanarie_lock_file, kanarie_poll):
    threading.Thread(target=target).start()
threading.Thread(target=kanarie_take, args=(kanarie_second, kanarie_first), name="kanarie_thread").start()
kanarie_take(kanarie_first, kanarie_second)
"""
SHOWN = ["--stacks", "--all-threads"]


@pytest.fixture
def host(start, public_folder):
    (folder := public_folder / "kanarie_home").mkdir()
    start.folder = folder
    return Host(start, folder, name="kanarie-host")


def start_job(host):
    (installed := host.folder / "kanarie_env/site-packages").mkdir(parents=True)
    (installed / "kanarie_package.py").write_text("def kanarie_acquire(lock):\n    with lock: pass\n")
    (script := host.folder / "kanarie_train.py").write_text(JOB)
    job = host.command(sys.executable, script, env=os.environ | {"PYTHONPATH": str(installed)})
    job.out.until("ready")
    return job


def output(host, *arguments):
    result = host.run(TORCHBPF, *arguments)
    assert result.returncode != 2 and "names other threads" not in result.stderr, result.stderr
    return result.stdout


def assert_public(text):
    assert CANARY not in text.lower() and str(sys.prefix) + "/lib/python" not in text.replace("/usr/lib/", "")


def deadlocked(report):
    findings = json.loads(report)["findings"]
    return {culprit["tid"] for one in findings if one["kind"] == "deadlock" for culprit in one["culprits"]}


def test_no_command_lets_a_name_of_the_job_through(host):
    job = ["--pid", start_job(host).inner]
    quick = [*job, "--threshold", "1s"]
    plain = output(host, "dump", "-o", "-", *quick)
    for planted in ("home", "train.py", "package", "fetch", "thread", "theirs"):
        assert f"kanarie_{planted}" in plain
    assert "kanarie-host" in plain and "kanarie.lock" in plain
    (host.folder / "plain.json").write_text(plain)
    culprits = deadlocked(output(host, "analyze", "plain.json", "--format", "json"))
    assert len(culprits) == 2

    output(host, "dump", "--redact", "-o", "public.json", *quick)
    snapshot = (host.folder / "public.json").read_text()
    assert_public(snapshot)
    assert "values" not in snapshot_files.load(snapshot) and "/urllib/request.py" in snapshot
    assert deadlocked(output(host, "analyze", "public.json", "--format", "json")) == culprits
    for form in ("text", "json", "html", "dot"):
        assert_public(output(host, "analyze", "plain.json", "--redact", "--format", form, *SHOWN))

    report = output(
        host, "watch", "--once", "--redact", "--format", "json", "--flamegraph", "waits.svg", *quick, *SHOWN
    )
    assert deadlocked(report) == culprits
    assert_public(report + (host.folder / "waits.svg").read_text())

    page = output(host, "slow", "--redact", "--duration", "1s", "--format", "html", "-o", "slow.json.gz", *job)
    recording = gzip.decompress((host.folder / "slow.json.gz").read_bytes()).decode()
    assert "traceEvents" in recording
    assert_public(page + recording)


def test_an_incident_is_redacted_as_a_report_and_as_a_file(host):
    job = start_job(host)
    host.daemon("--pid", job.inner, "--threshold", "1s")
    eventually(host.incidents)
    last = ["incidents", "--last", "--state-dir", "incidents"]
    assert CANARY in output(host, *last)
    report = output(host, *last, "--redact", "--format", "json", *SHOWN)
    assert json.loads(report)["findings"]
    assert_public(
        report + output(host, *last, "--redact", "--format", "html") + output(host, *last, "--redact", "-o", "-")
    )
    assert "--last" in host.run(TORCHBPF, "incidents", "--redact", "--state-dir", "incidents").stderr


def test_with_locals_the_daemon_is_not_asked(host):
    daemon = host.daemon("--pid", (job := host.python(IDLE, user=NOBODY)).inner)
    daemon.log.until("watching job")
    watch = [shutil.copy(TORCHBPF, host.folder), "watch", "--once", "--threshold", "1s", "--pid", job.inner]
    eventually(lambda: "from the daemon" in host.run(*watch, user=NOBODY).stderr)
    direct = host.run(*watch, "--locals", user=NOBODY)
    assert direct.returncode != 2 and "from the daemon" not in direct.stderr, direct.stderr
