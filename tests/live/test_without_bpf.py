"""An ordinary user, on a host where no daemon runs and sudo is not theirs."""

import json
import re
import shutil
import signal
import subprocess

import pytest
from hosts import become
from support import DEADLOCK, IDLE, NOBODY, TORCHBPF, eventually

SYSTEM_PYTHON = "/usr/bin/python3"
SPINS = """
    print("ready", flush=True)
    def spin():
        while True: pass
    spin()
"""


class User:
    def __init__(self, host):
        self.host, self.program = host, shutil.copy(TORCHBPF, host.folder)
        # Jobs are found by this library's name.
        self.library = host.folder / "libnccl.so.2"
        subprocess.run(["cc", "-shared", "-xc", "-", "-o", self.library], input=b"int f() { return 0; }", check=True)

    def job(self, source, user=NOBODY):
        script = self.host.start.script(f"\n    import ctypes; ctypes.CDLL('{self.library}')" + source)
        job = self.host.command(SYSTEM_PYTHON, script, user=user)
        job.out.until("ready")
        return job

    def run(self, *arguments, without=""):
        return self.host.run("env", f"TORCHBPF_WITHOUT={without}", self.program, *arguments, user=NOBODY)

    def once(self, *arguments, **options):
        result = self.run("watch", "--once", "--format=json", *arguments, **options)
        assert result.stdout, result.stderr
        return json.loads(result.stdout) | {"status": result.returncode}


@pytest.fixture
def user(host):
    return User(host)


def hidden(report):
    return " ".join(gap["message"] for gap in report["gaps"] if gap["could_hide_finding"])


def test_watch_finds_the_only_job_and_says_in_one_line_that_it_had_no_bpf(user):
    assert "--pid N" in user.run("watch", "--once").stderr
    user.job(DEADLOCK, user=NOBODY - 1)
    job = user.job(DEADLOCK)
    result = user.run("watch", "--once")
    assert (result.returncode, result.stdout[:8]) == (1, "DEADLOCK"), result.stderr
    assert f"pid {job.inner}" in result.stderr and "with theirs: pass" in result.stdout
    (gap,) = user.once()["gaps"]
    assert gap["code"] == "without_bpf" and f"sudo {user.program}" in gap["message"]


def test_ps_lists_the_jobs_that_may_be_seen_and_watch_asks_which(user):
    assert user.run("ps").stdout == "No PyTorch job of yours runs on this host.\n"
    theirs, hung, idle = user.job(SPINS, user=NOBODY - 1), user.job(DEADLOCK), user.job(IDLE)

    def states(result):
        return {job["pids"][0]: job["state"] for job in json.loads(result.stdout)["jobs"]}

    mine = {hung.inner: "deadlock", idle.inner: "idle"}
    assert states(user.run("ps", "--format=json")) == mine
    assert states(user.host.run(TORCHBPF, "ps", "--format=json")) == mine | {theirs.inner: "still"}
    result = user.run("watch", "--once")
    assert (result.returncode, result.stdout) == (2, "") and "there are 2 jobs" in result.stderr
    assert re.search(rf"^{hung.inner} +nobody +- +- +\S+ +deadlock +job2.py$", result.stderr, re.MULTILINE)


@pytest.mark.torch
def test_ranks_under_a_shell_are_one_job(host):
    host.case("dist_crashed_rank_cannot_exit.py")
    (job,) = json.loads(host.run(TORCHBPF, "ps", "--format=json").stdout)["jobs"]
    assert (job["ranks"], job["user"]) == ([0, 1], "root")


def test_what_may_not_be_read_is_refused_with_the_reason(user):
    for job, reason in (
        (user.job(IDLE, user=None), "it belongs to root"),
        (user.job("; ctypes.CDLL(None).prctl(4, 0)" + IDLE), "undumpable"),
    ):
        result = user.run("watch", "--once", "--pid", job.inner)
        assert (result.returncode, result.stdout) == (2, "")
        assert reason in result.stderr and f"sudo {user.program}" in result.stderr


def test_a_child_that_may_not_be_read_is_a_gap(user):
    source = """
    import os, time
    if os.fork() == 0: ctypes.CDLL(None).prctl(4, 0); print("ready", flush=True)
    time.sleep(600)
    """
    report = user.once("--pid", user.job(source).inner)
    assert report["status"] == 3 and "undumpable" in hidden(report)


def test_a_loop_that_may_poll_for_a_lock_is_a_gap(user):
    source = """
    import os, time
    print("ready", flush=True)
    while os.path.exists("/proc"): time.sleep(0.05)
    """
    report = user.once("--pid", user.job(source).inner)
    assert report["status"] == 3 and "checking for a file" in hidden(report)


def test_without_perf_events_a_running_thread_has_its_line_and_is_a_gap(user):
    report = user.once("--pid", user.job(SPINS).inner, without="sampler")
    assert report["status"] == 3 and "spinning for a GPU" in hidden(report)
    assert report["progress"]["threads"][0]["location"]["function"] == "spin"


@pytest.mark.parametrize("network", [[], ["unshare", "--net"]], ids=["shared", "apart"])
@pytest.mark.parametrize(
    "connect",
    [
        "ends = socket.socketpair()",
        "server = socket.create_server(('127.0.0.1', 0)); "
        "ends = socket.create_connection(server.getsockname()), server.accept()[0]",
    ],
    ids=["unix", "tcp"],
)
def test_the_other_end_of_a_socket_is_found(user, network, connect):
    job = user.job(f"""
    import os, socket
    {connect}
    own, other = ends if os.fork() else ends[::-1]
    other.close()
    print("ready", flush=True)
    own.sendall(bytes(1 << 27))
    """)
    watch = [*network, *become(NOBODY), user.program, "watch", "--once", "--threshold=1s", "--format=json"]
    (finding,) = eventually(lambda: json.loads(user.host.run(*watch, "--pid", job.inner).stdout)["findings"])
    assert (finding["kind"], len({culprit["pid"] for culprit in finding["culprits"]})) == ("deadlock", 2)


def test_a_dump_and_a_flame_graph(user):
    job = user.job(DEADLOCK)
    saved = user.run("dump", "-o", "-")
    judged = subprocess.run([TORCHBPF, "analyze", "-"], input=saved.stdout, capture_output=True, text=True, check=False)
    assert (judged.returncode, "without BPF" in judged.stdout) == (1, True), saved.stderr
    folded = user.run("flamegraph", "--pid", job.inner, "--duration=1s", "-o", "-").stdout.splitlines()
    assert [int(line.rpartition(" ")[2]) >= 900_000 for line in folded if "take (" in line] == [True, True]


def test_run_reports_a_hang_and_passes_a_signal_on(user):
    script = user.host.start.script(DEADLOCK)
    tracer = user.host.command(user.program, "run", "--format=json", "--", SYSTEM_PYTHON, script, user=NOBODY)
    (finding,) = eventually(lambda: json.loads(tracer.out.next())["findings"])
    user.host.shell(f"kill -{signal.SIGTERM.value} {tracer.inner}")
    assert (finding["kind"], tracer.wait()) == ("deadlock", 128 + signal.SIGTERM)


def test_doctor_and_demo_work_and_the_daemon_does_not(user):
    doctor = user.run("doctor")
    assert doctor.returncode == 3 and re.search("limited +BPF.*sudo.*ok +reading memory", doctor.stdout, re.DOTALL)
    demo = user.run("demo", "--python", SYSTEM_PYTHON)
    assert (demo.returncode, "DEADLOCK" in demo.stdout) == (0, True), demo.stderr
    daemon = user.run("daemon")
    assert (daemon.returncode, "needs root" in daemon.stderr) == (2, True)
