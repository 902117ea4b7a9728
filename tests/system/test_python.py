"""`import torchbpf`, as pip installs it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time

import pytest
import python_manual
from report_schema import check_report
from support import DEADLOCK, NOBODY, PATIENCE_S, PYTHON, ROOT, Lines, eventually, torchbpf
from test_pictures import opened

pytestmark = pytest.mark.shipped
MISMATCH = ROOT / "tests/data/v1/dist_reduce_on_rank0_only.json"
HOLDS_THE_GIL = """
    import ctypes, os, time, torchbpf
    libc, mutex = ctypes.PyDLL(None), (ctypes.c_int * 16)()
    with torchbpf.watch(threshold=1):
        if os.fork() == 0:
            time.sleep(600)  # It outlives the caller, and has all its descriptors.
        libc.pthread_mutex_lock(mutex)
        libc.pthread_mutex_lock(mutex)
"""


@pytest.fixture
def python(host, package):
    """Starts a script that can import the package. Its `err` is its standard error."""

    def start(source, *arguments, user=None, python=PYTHON):
        words = ["env", f"PYTHONPATH={package}", python, host.start.script(source), *arguments]
        job = host.command(*words, user=user, stderr=subprocess.PIPE)
        job.err = Lines(job.stderr)
        return job

    return start


def rest(lines):
    return "".join(iter(lines.next, ""))


def output_of(job):
    """Of a script that ends well, and says nothing on standard error."""
    assert (rest(job.err), job.wait(PATIENCE_S)) == ("", 0)
    return rest(job.out)


def ours_on(host):
    names = host.shell("cat /proc/[0-9]*/stat 2>/dev/null || true").splitlines()
    return [line for line in names if "(torchbpf" in line and ") Z " not in line]


@pytest.mark.python
def test_a_report_is_that_of_the_program_in_each_format(python):
    source = """
        import json, pathlib, sys, torchbpf
        report = torchbpf.analyze(pathlib.Path(sys.argv[1]))
        (finding,) = report.findings
        assert (finding.kind, finding.culprits[0].rank) == ("mismatch", 0)
        assert finding.edges[0].from_ and finding.related == [] and finding.cause is None
        assert (report.status, report.healthy, repr(report)) == (1, False, "<torchbpf.Report: mismatch>")
        print(json.dumps([report.to_dict(), f"{report}\\n", report.html]))
    """
    data, text, page = json.loads(output_of(python(source, MISMATCH)))
    printed = [torchbpf("analyze", MISMATCH, "--format", name).stdout for name in ("json", "text", "html")]
    assert [data, text, page] == [json.loads(printed[0]), *printed[1:]]
    check_report(json.loads(torchbpf("analyze", MISMATCH, "--format", "json", "--rendered").stdout))


def test_a_recording_is_compared_with_a_baseline(python):
    source = """
        import sys, torchbpf
        print(torchbpf.analyze(sys.argv[1], baseline=sys.argv[2]).baseline.phases[0].phase)
    """
    recordings = (MISMATCH.with_name(f"slow_{name}.json") for name in ("checkpoints", "statistics"))
    assert output_of(python(source, *recordings)) == "checkpoint\n"


def test_bad_input_gets_one_error_with_the_programs_message(python):
    source = """
        import signal, sys, torchbpf
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        for call in [
            lambda: torchbpf.inspect(4000000),
            lambda: torchbpf.inspect([]),
            lambda: next(torchbpf.reports(1, threshold="2:00")),
            lambda: torchbpf.slow(1, duration=-1),
            lambda: torchbpf.analyze("--help"),
            lambda: torchbpf.analyze(sys.argv[1]).save("hang.json"),
            lambda: torchbpf.analyze(sys.argv[1]).save("no/hang.txt"),
        ]:
            try:
                call()
            except torchbpf.Error as error:
                print(error)
    """
    causes = ["there is no process 4000000", "is empty", "could be hours or minutes", "is not a duration"]
    causes += ["cannot read --help", "NAME.html", "cannot write no/hang.txt"]
    for line, cause in zip(output_of(python(source, MISMATCH)).splitlines(), causes, strict=True):
        assert cause in line


def test_a_job_that_cannot_be_seen_is_not_healthy(host, python):
    source = """
        import ctypes, os, time, torchbpf
        if os.fork() == 0:
            ctypes.CDLL(None).prctl(4, 0)  # PR_SET_DUMPABLE
            os.closerange(0, 3)
            time.sleep(600)
        report = torchbpf.inspect(os.getpid(), threshold=1)
        assert (report.findings, report.healthy, report.status) == ([], False, 3), report
        print(repr(report))
        try:
            assert report
        except TypeError as error:
            print(error)
    """
    output = output_of(python(source, user=NOBODY, python="/usr/bin/python3"))
    assert "could not see: process_unreadable" in output and "`healthy`" in output


@pytest.mark.parametrize("user", [None, NOBODY])
def test_a_process_inspects_itself_and_its_child(host, python, user):
    source = """
        import datetime, os, subprocess, sys, torchbpf
        report = torchbpf.inspect(os.getpid(), threshold=datetime.timedelta(milliseconds=500))
        assert report.healthy and report.processes == 1, report
        child = subprocess.Popen([sys.executable, sys.argv[1]], stdout=subprocess.PIPE)
        child.stdout.readline()
        for pid in (child.pid, os.getpid()):
            (finding,) = torchbpf.inspect(pid).findings
            assert {entry.pid for entry in finding.culprits + finding.waiters} == {child.pid}
        torchbpf.inspect(child.pid, redact=True).save("/dev/shm/hang.json.gz")
        print(torchbpf.analyze("/dev/shm/hang.json.gz"))
        child.kill()
    """
    output = output_of(python(source, host.start.script(DEADLOCK), user=user, python="/usr/bin/python3"))
    assert output.startswith("DEADLOCK") and "theirs" not in output


def test_reports_follow_a_hang_until_it_clears(host, python):
    job = host.python("""
        import sys, threading
        lock = threading.Lock()
        def hold():
            with lock:
                held.set(); sys.stdin.readline()
        held = threading.Event()
        print("ready", flush=True); sys.stdin.readline()
        threading.Thread(target=hold).start(); held.wait()
        with lock: sys.stdin.readline()
    """)
    source = """
        import sys, torchbpf
        for report in torchbpf.reports(int(sys.argv[1]), threshold=0.5):
            assert ('class="kind stall"' in report.html) == bool(report.findings)
            print([finding.kind for finding in report.findings], report.text.split()[0], flush=True)
    """
    reader = python(source, job.inner)
    reader.out.until("[]")
    job.stdin.write("\n")
    reader.out.until("['stall'] STALL")
    job.stdin.write("\n")
    reader.out.until("[]")
    job.stdin.write("\n")
    output_of(reader)


@pytest.mark.parametrize("user", [None, NOBODY])
def test_watch_reports_a_stuck_gil_and_ends_with_a_killed_caller(host, python, user):
    job = python(HOLDS_THE_GIL, user=user, python="/usr/bin/python3")
    job.err.until("DEADLOCK")
    job.err.until("libc.pthread_mutex_lock(mutex)    <- start here")
    os.kill(job.outer, signal.SIGKILL)
    eventually(lambda: not ours_on(host))


@pytest.mark.python
def test_watch_leaves_a_healthy_job_as_it_was(host, python):
    job = python("""
        import os, signal, sys, threading, time, torchbpf
        before = os.listdir("/proc/self/fd"), dict(os.environ)
        os.setpgid(0, 0)
        with torchbpf.watch(threshold=0.5):
            assert threading.active_count() == 1
            if (child := os.fork()) != 0:
                assert os.wait() == (child, 0)
                try:
                    os.wait()
                except ChildProcessError:
                    print("no other child")
                try:
                    os.killpg(0, signal.SIGINT)
                    time.sleep(600)
                except KeyboardInterrupt:
                    print("interrupted", flush=True)
                # The watcher sees this wait for another torchbpf, which lasts many thresholds.
                torchbpf.slow(os.getpid(), duration=3)
                print("ready", flush=True); sys.stdin.readline()
        if child:
            assert before == (os.listdir("/proc/self/fd"), dict(os.environ))
            print("left", flush=True); sys.stdin.readline()
    """)
    assert [job.out.next() for _ in range(3)] == ["no other child\n", "interrupted\n", "ready\n"]
    assert len(ours_on(host)) == 2
    job.stdin.write("\n")
    job.out.until("left")
    assert ours_on(host) == []
    job.stdin.write("\n")
    output_of(job)


def test_the_first_process_of_a_container_watches_itself(start, package):
    source = """
        import os, torchbpf
        with torchbpf.watch(threshold=0.5):
            report = torchbpf.inspect(os.getpid(), threshold=0.5)
        assert report.healthy and report.processes == 1, report
        try:
            os.wait()
        except ChildProcessError:
            print("no child", flush=True)
    """
    script = start.script(textwrap.dedent(source) + textwrap.dedent(HOLDS_THE_GIL))
    container = ["unshare", "--pid", "--fork", "--mount-proc", "env", f"PYTHONPATH={package}"]
    job = start.command(*container, PYTHON, script, stderr=subprocess.STDOUT)
    assert job.out.next() == "no child\n"
    job.out.until("DEADLOCK")


@pytest.mark.torch
def test_ranks_that_all_watch_print_a_hang_once(host, python):
    job = python("""
        import os, torch, torch.distributed as dist, torchbpf
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", WORLD_SIZE="3", GLOO_SOCKET_IFNAME="lo")
        def worker(rank):
            os.environ["RANK"] = str(rank)
            dist.init_process_group("gloo")
            with torchbpf.watch(threshold=3):
                if rank == 1:
                    open("go").read()
                dist.all_reduce(torch.ones(1))
        os.mkfifo("go")
        torch.multiprocessing.start_processes(worker, nprocs=3, start_method="fork")
    """)
    culprit = 'open("go").read()    <- start here'
    job.err.until(culprit)
    time.sleep(3)  # In which the other watchers would print it too.
    assert len(ours_on(host)) == 6
    (host.folder / "go").write_text("")
    assert culprit not in rest(job.err) and job.wait(PATIENCE_S) == 0


@pytest.mark.parametrize(
    ("before", "threshold", "cause"),
    [("", "'soon'", "'soon' is not a duration"), ("sys.executable = '/bin/false'", "1", "helper process has ended")],
)
def test_a_failure_to_watch_is_a_warning(python, before, threshold, cause):
    job = python(f"import sys, torchbpf\n{before}\nwith torchbpf.watch(threshold={threshold}): print('ran')")
    warning = job.err.next()
    assert ".py:3: WatchWarning: the job goes on unwatched" in warning and cause in warning
    assert (rest(job.out), job.wait(PATIENCE_S)) == ("ran\n", 0)


def test_another_installations_program_is_never_run(package, tmp_path):
    shutil.copytree(package, copy := tmp_path / "a/packages", ignore=shutil.ignore_patterns("bin"))
    for folder in (tmp_path, copy):
        (folder / "bin").mkdir()
        (folder / "bin/torchbpf").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran")
        (folder / "bin/torchbpf").chmod(0o755)
    env = {"PYTHONPATH": str(copy), "PATH": str(tmp_path / "bin")}
    command = [PYTHON, "-c", f"import torchbpf; torchbpf.analyze('{MISMATCH}')"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert "torchbpf.Error: the program that came with" in result.stderr and not (tmp_path / "ran").exists()


def test_the_manuals_examples_pass_mypy_and_a_wrong_field_does_not(package, tmp_path):
    (tmp_path / "user.py").write_text(python_manual.script() + "report.findings[0].culprit\n")
    command = [sys.executable, "-m", "mypy", "--strict", "--no-error-summary", "user.py"]
    result = subprocess.run(command, cwd=tmp_path, env={"PYTHONPATH": str(package)}, capture_output=True, text=True)
    (error,) = result.stdout.splitlines()
    assert '"Finding" has no attribute "culprit"' in error


def test_a_notebook_shows_the_page_and_keeps_its_own_inspections(host, python):
    hostile = '</iframe><img src=x onerror=alert(1)>&amp;"'
    job = host.python(DEADLOCK.replace('"other"', repr(hostile)))
    frame = output_of(python(f"import torchbpf; print(torchbpf.inspect({job.inner})._repr_html_())"))
    (notebook := host.folder / "notebook.html").write_text(f"<meta charset=utf-8><h1>Cell</h1>{frame}")
    with opened(notebook) as page:
        assert page.locator("body > *").count() == 2
        assert page.evaluate("getComputedStyle(document.querySelector('h1')).fontSize") == "32px"
        assert page.evaluate("document.querySelector('iframe').contentDocument") is None
        shown = page.frame_locator("iframe")
        assert hostile in shown.locator("body").text_content()
        shown.locator("[data-panel]").last.click()
        assert "chosen" in shown.locator("[data-panel]").last.get_attribute("class")
