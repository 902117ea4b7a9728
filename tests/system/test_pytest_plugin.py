"""`pytest --torchbpf-timeout`, as pip installs it."""

import os
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import pytest
from support import PATIENCE_S

pytestmark = pytest.mark.shipped
COMMON = """
    import ctypes, multiprocessing, os, subprocess, sys, threading, time, unittest, pytest
    def relock():
        lock = threading.Lock()
        with lock:
            lock.acquire()
    def relock_natively():
        libc, mutex = ctypes.PyDLL(None), (ctypes.c_int * 16)()
        libc.pthread_mutex_lock(mutex)
        libc.pthread_mutex_lock(mutex)
"""
RELOCKS = "lock.acquire()    <- start here"
RELOCKS_NATIVELY = "libc.pthread_mutex_lock(mutex)    <- start here"
TWO_TESTS = """
    def test_hangs(): {}()
    def test_next(): pass
"""


@pytest.fixture
def run(host, package):
    """Returns only when every process that holds pytest's output has ended, as a CI service does."""

    def run(source, *options, ini="", prefix=(), keys=""):
        (host.folder / "test_it.py").write_text(textwrap.dedent(COMMON) + textwrap.dedent(source))
        (host.folder / "pytest.ini").write_text(f"[pytest]\n{ini}")
        paths = ":".join(filter(None, [str(package), os.environ.get("PYTHONPATH")]))
        command = [*host.enter, f"PYTHONPATH={paths}", *prefix, sys.executable, "-m", "pytest", "--junitxml=report.xml"]
        result = subprocess.run([*command, *options], input=keys, capture_output=True, text=True, timeout=PATIENCE_S)
        print(result.stdout, result.stderr)
        if (xml := host.folder / "report.xml").exists():
            cases = ElementTree.parse(xml).iter("testcase")
            result.tests = {case.get("name"): "".join(case.itertext()) for case in cases}
        return result

    return run


def test_hung_tests_fail_with_their_reports_and_the_rest_run(run):
    result = run(
        """
        from concurrent.futures import ThreadPoolExecutor
        @pytest.fixture
        def hangs_first(): relock()
        @pytest.fixture
        def hangs_last():
            yield
            relock()
        def test_setup(hangs_first): pass
        def test_teardown(hangs_last): pass
        def test_swallows():
            try: relock()
            except BaseException: pass
        class TestOld(unittest.TestCase):
            def test_unittest(self): relock()
        def test_leaves_threads():
            threading.Thread(target=time.sleep, args=(600,)).start()
            with ThreadPoolExecutor() as pool: pool.submit(relock).result()
        def test_sleeps(): time.sleep(600)
        @pytest.mark.torchbpf_timeout(0)
        def test_has_no_limit(): time.sleep(1.5)
        @pytest.mark.torchbpf_timeout("soon")
        def test_bad_marker(): pass
        """,
        ini="torchbpf_timeout = 1",
    )
    assert result.returncode == 1 and result.tests.pop("test_has_no_limit") == ""
    assert "'soon' is not a duration" in result.tests.pop("test_bad_marker")
    sleeps = result.tests.pop("test_sleeps")
    assert "time.sleep(600)" in sleeps and "DEADLOCK" not in sleeps
    assert len(result.tests) == 5 and all(RELOCKS in text for text in result.tests.values())
    assert result.tests["test_setup"].startswith("Timeout: the test's setup took longer than 1s.\n\n")
    assert RELOCKS in result.stdout and "exiting without the threads" in result.stderr


def test_only_the_hung_tests_own_processes_are_ended(run):
    result = run("""
        import signal
        sleepers = {}
        def sleep(name): sleepers[name] = subprocess.Popen(["sleep", "600"])
        @pytest.fixture(scope="module")
        def server():
            sleep("server")
            yield
            sleepers["server"].wait()
        def stubborn():
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            subprocess.Popen(["sleep", "600"])
            relock()
        pytestmark = pytest.mark.torchbpf_timeout(2)
        def test_earlier(): sleep("earlier")
        def test_hangs(server):
            sleep("own")
            child = multiprocessing.get_context("fork").Process(target=stubborn)
            child.start(); child.join()
        def test_next():
            assert {name: one.poll() for name, one in sleepers.items()} == {"earlier": None, "server": None, "own": -15}
            assert multiprocessing.active_children() == []
            sleepers["earlier"].kill()
        def test_last(): pass
    """)
    assert RELOCKS in result.tests["test_hangs"] and result.tests["test_next"] == ""
    assert "teardown took longer" in result.tests["test_last"]


@pytest.mark.torch
def test_a_collective_is_released_and_a_dataloaders_handler_loses_no_report(run):
    result = run("""
        import torch, torch.distributed as dist
        def join(rank):
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            dist.init_process_group("gloo", init_method="tcp://127.0.0.1:29500", rank=rank, world_size=2)
            dist.all_reduce(torch.ones(1)) if rank == 0 else relock()
        @pytest.mark.torchbpf_timeout("5s")
        def test_hangs():
            multiprocessing.get_context("fork").Process(target=join, args=(1,)).start()
            join(0)
        @pytest.mark.torchbpf_timeout("2s")
        def test_loads():
            batches = iter(torch.utils.data.DataLoader([0], num_workers=1, collate_fn=lambda batch: relock()))
            next(batches)
        def test_next(): pass
    """)
    assert RELOCKS in result.tests["test_loads"]
    assert RELOCKS in result.tests["test_hangs"] and "all_reduce" in result.tests["test_hangs"]
    assert result.tests["test_next"] == ""


@pytest.mark.parametrize(("prefix", "status"), [((), -9), (("unshare", "--pid", "--fork", "--mount-proc"), 42)])
def test_a_test_that_holds_the_gil_is_reported_before_pytest_is_ended(run, prefix, status):
    source = """
        @pytest.fixture(scope="session")
        def server(): multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,)).start()
        def test_hangs(server): relock_natively()
    """
    result = run(source, "--torchbpf-timeout", "1", prefix=prefix)
    assert result.returncode == status
    assert "test_it.py::test_hangs" in result.stderr and RELOCKS_NATIVELY in result.stderr


@pytest.mark.parametrize(("hang", "line"), [("relock", RELOCKS), ("relock_natively", RELOCKS_NATIVELY)])
def test_under_xdist_the_report_reaches_the_controller(run, hang, line):
    result = run(TWO_TESTS.format(hang), "--torchbpf-timeout=1s", "-n1")
    assert result.returncode == 1 and line in result.tests["test_hangs"] and result.tests["test_next"] == ""


@pytest.mark.parametrize(("method", "ours"), [("signal", "1"), ("thread", "1"), ("thread", "1m30s")])
def test_pytest_timeout_does_not_cut_the_report_short(run, method, ours):
    source = TWO_TESTS.format("relock") + "    @pytest.mark.timeout(30)\n    def test_long(): time.sleep(1.5)"
    result = run(source, "--timeout=1", f"--timeout-method={method}", "--torchbpf-timeout", ours)
    assert RELOCKS in result.tests["test_hangs"] and result.tests["test_next"] == result.tests["test_long"] == ""


def test_a_test_that_ends_late_by_itself_keeps_its_own_error(run):
    source = """
        def test_late():
            while "torchbpf" not in subprocess.getoutput("cat /proc/[0-9]*/comm").split(): pass
            raise KeyError("its own")
    """
    text = run(source, "--torchbpf-timeout=1").tests["test_late"]
    assert text.startswith("Timeout: the test took longer than 1s.") and "KeyError: 'its own'" in text


def test_time_in_pdb_does_not_count(run):
    result = run("def test_stops(): breakpoint(); pass", "--torchbpf-timeout=1", keys="time.sleep(3)\ncontinue\n")
    assert result.returncode == 0 and "(Pdb)" in result.stdout


def test_it_does_nothing_unless_asked_and_inspects_no_test_that_is_in_time(run):
    source = """
        def test_it(request):
            names = subprocess.getoutput("cat /proc/[0-9]*/comm").split()
            print("running:", [name for name in names if "torchbpf" in name], threading.active_count())
            print("loaded:", sorted(name for name in sys.modules if name.startswith("torchbpf")))
    """
    assert "running: [] 1\nloaded: ['torchbpf', 'torchbpf._plugin']\n" in run(source, "-s").stdout
    assert "running: ['torchbpf-helper'] 1\n" in run(source, "-s", "--torchbpf-timeout=60").stdout
    result = run(source, "--torchbpf-timeout=2:00")
    assert result.returncode == 4 and "'2:00' is not a duration" in result.stderr
