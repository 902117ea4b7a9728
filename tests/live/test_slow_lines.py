"""Where `torchbpf slow` says that the time goes, in jobs without a finding, and how it compares two recordings."""

import json
import signal
import subprocess

import pytest
import snapshot_files
from report_schema import read_report
from support import IDLE, TORCHBPF, assert_refused, torchbpf

pytestmark = pytest.mark.alone


def slow(pid, *arguments):
    result = torchbpf("slow", "--pid", pid, "--duration", "1.5s", "--format", "json", *arguments)
    assert result.stdout.count("\n") == 1, result.stderr
    return read_report(result.stdout) | {"status": result.returncode}


def sources(lines):
    """A line in a library has none."""
    return [line["location"].get("source") for line in lines]


@pytest.mark.torch
def test_a_baseline_names_what_has_grown_and_two_recordings_are_not_merged(start, tmp_path):
    job = start.python("""
        import os, time, torch
        torch.set_num_threads(1)
        class Model(torch.nn.Linear):
            def forward(self, batch):
                time.sleep(0.02)
                if os.path.exists("slower"):
                    time.sleep(0.04)
                return super().forward(batch)
        model = Model(8, 8)
        for step in range(10**9):
            model(torch.ones(8)).sum().backward()
            if step == 1: print("ready", flush=True)
    """)
    good, bad = tmp_path / "good.json.gz", tmp_path / "bad.json"
    before = slow(job.pid, "-o", good)
    (start.folder / "slower").touch()
    now = slow(job.pid, "--baseline", good, "-o", bad)
    assert (now["status"], now["findings"]) == (0, [])
    assert sources(now["lines"])[:2] == ["time.sleep(0.04)", "time.sleep(0.02)"]
    assert sources(now["baseline"]["lines"]) == ["time.sleep(0.04)"]
    assert [grown["phase"] for grown in now["baseline"]["phases"]] == ["forward"]
    assert "These have grown" in torchbpf("analyze", bad, "--baseline", good).stdout
    assert "No phase and no line has grown" in torchbpf("analyze", good, "--baseline", good).stdout
    page = torchbpf("analyze", bad, "--baseline", good, "--format", "html").stdout
    assert "These have grown" in page and page.count("<svg") >= 2

    both = torchbpf("analyze", good, bad, "--format", "json")
    assert json.loads(both.stdout)["ranks"] == now["ranks"] != before["ranks"]
    assert "earlier recording" in both.stdout + both.stderr and good.name in both.stdout + both.stderr


@pytest.mark.torch
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_backward_pass_that_the_compiler_traces_is_no_step(start, recent_torch, tmp_path, backend):
    job = start.python(f"""
        import sys, time, torch
        layer = torch.nn.Linear(8, 8)
        model = torch.compile(lambda batch: layer(batch).sin().sum(), dynamic=False, backend="{backend}")
        model(torch.ones(2, 8)).backward()
        print("ready", flush=True); sys.stdin.readline()
        for size in (3, 4, 5, 5):
            model(torch.ones(size, 8)).backward()
        print("done", flush=True); time.sleep(600)
    """)
    command = [TORCHBPF, "slow", "--pid", str(job.pid), "--duration", "1h", "-o", tmp_path / "recording.json"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as tracer:
        try:
            assert any("recording for" in line for line in tracer.stderr)
            job.stdin.write("\n")
            job.out.until("done")
        finally:
            tracer.send_signal(signal.SIGINT)
            tracer.communicate()
    (timeline,) = snapshot_files.last_inspection((tmp_path / "recording.json").read_text())["timelines"]
    assert (timeline["steps"], timeline["recompilation"]["while_recording"]) == (4, 3)


@pytest.mark.torch
@pytest.mark.parametrize("backward", ["loss.backward()", "torch.autograd.grad(loss, batch)"])
def test_a_backward_pass_inside_another_is_no_step(start, backward):
    job = start.python(f"""
        import time, torch, torch.utils.checkpoint
        def layer(hidden):
            hidden = hidden.sin()
            if hidden.requires_grad:
                hidden.register_hook(lambda _: time.sleep(0.01))
            return hidden
        for step in range(10**9):
            hidden = batch = torch.ones(8, requires_grad=True)
            for _ in range(5):
                hidden = torch.utils.checkpoint.checkpoint(layer, hidden, use_reentrant={"grad" not in backward})
            time.sleep(0.05)
            loss = hidden.sum()
            {backward}
            if step == 1: print("ready", flush=True)
    """)
    report = slow(job.pid)
    # Its sleeps allow ten steps a second at most, with six backward passes in each where those are nested.
    assert 0 < report["steps_per_second"] < 11
    assert report["phases"]["backward"] > 0.3


def test_a_baseline_that_is_no_recording_is_refused_before_anything_is_recorded(start, tmp_path):
    job, snapshot = start.python(IDLE), tmp_path / "snapshot.json"
    assert torchbpf("dump", "--pid", job.pid, "-o", snapshot).returncode == 0
    for baseline, remedy in ((snapshot, "torchbpf slow -o FILE"), (tmp_path / "missing.json", "missing.json")):
        assert_refused(torchbpf("slow", "--pid", job.pid, "--duration", "1h", "--baseline", baseline), remedy)


@pytest.mark.python
def test_a_line_is_found_below_a_deep_stack_of_a_library(start):
    report = slow(
        start.python("""
            import copy
            nested = list(range(2000))
            for _ in range(120): nested = [nested]
            print("ready", flush=True)
            for step in range(10**9):
                copy.deepcopy(nested)
        """).pid
    )
    assert sources(report["lines"])[0] == "copy.deepcopy(nested)" and report["lines"][0]["share"] > 0.9


@pytest.mark.python
def test_a_line_is_found_around_generated_code_that_is_gone_when_its_sample_is_read(start):
    report = slow(
        start.python("""
            source = "sum(range(1_000_000))" + "; x = 1" * 50
            print("ready", flush=True)
            kept = []
            for step in range(10**9):
                exec(source)
                kept = [*kept[-2000:], *(bytes(size) for size in range(100, 900, 8))]
        """).pid
    )
    assert sum(line["share"] for line in report["lines"] if line["location"].get("source") == "exec(source)") > 0.8


@pytest.mark.python
def test_a_line_is_found_in_threads_that_live_for_a_moment(start):
    report = slow(
        start.python("""
            import threading
            def handle():
                sum(range(1_000_000))
            print("ready", flush=True)
            for step in range(10**9):
                thread = threading.Thread(target=handle)
                thread.start()
                thread.join()
        """).pid
    )
    # The scheduler decides how much of it falls while the main thread waits for the GIL, which is among `lines`.
    every = report["lines"] + report["other_lines"]
    assert sum(line["share"] for line in every if line["location"].get("source") == "sum(range(1_000_000))") > 0.5


def test_a_thread_that_keeps_yielding_takes_no_more_than_its_cpu(start):
    source = """
        import os, time
        if os.fork() == 0:
            os.fork()
            while True: os.sched_yield()
        print("ready", flush=True)
        for step in range(10**9):
            time.sleep(0.001)
    """
    report = slow(start.python(source, prefix=("taskset", "-c", "0")).pid)
    assert 0 < sum(line["share"] for line in report["other_lines"]) <= 1.05


def test_the_work_of_a_command_counts_for_the_line_that_runs_it(start, tmp_path):
    job = start.python("""
        import subprocess, threading
        def convert():
            subprocess.run(["sh", "-c", "head -c 3000000 /dev/zero | md5sum"], capture_output=True)
        print("ready", flush=True)
        for step in range(10**9):
            thread = threading.Thread(target=convert)
            thread.start()
            thread.join()
    """)
    first = slow(job.pid, "-o", tmp_path / "slow.json")["lines"][0]
    assert first["location"]["function"] == "convert" and first["share"] > 0.5
    (timeline,) = snapshot_files.last_inspection((tmp_path / "slow.json").read_text())["timelines"]
    assert timeline["demand"].get("threads", 0) < 4, "a process wants no CPU before it begins"


def test_slow_does_not_blame_itself_for_the_cpu_that_it_takes(start):
    """Both share one CPU, on which the job has to give way to everything else."""
    source = """
        import time
        print("ready", flush=True)
        for step in range(10**9):
            sum(range(100_000))
    """
    job = start.python(source, prefix=("taskset", "-c", "0", "chrt", "--idle", "0"))
    command = ["taskset", "-c", "0", TORCHBPF, "slow", "--pid", str(job.pid), "--duration", "1s", "-o", "-"]
    for prefix in ([], ["setpriv", "--bounding-set=-bpf,-sys_admin,-perfmon"]):
        saved = subprocess.run([*prefix, *command], capture_output=True, check=True).stdout
        occupations = snapshot_files.last_inspection(saved)["timelines"][0]["occupations"]
        assert occupations and not [one for one in occupations if "torchbpf" in one.get("rival", "")]


def test_a_server_that_waits_for_requests_loses_nothing(start):
    server = start.python("""
        import http.server
        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                total = sum(range(500_000))
                self.send_response(204)
                self.end_headers()
            def log_message(self, *_): pass
        server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
        print("ready", server.server_port, sep="\\n", flush=True)
        server.serve_forever()
    """)
    start.python(f"""
        import http.client, time
        print("ready", flush=True)
        while True:
            connection = http.client.HTTPConnection("127.0.0.1", {server.out.next().strip()})
            connection.request("GET", "/")
            connection.getresponse().read()
            time.sleep(0.03)
    """)
    report = slow(server.pid)
    assert report["findings"] == []
    assert set(sources(report["lines"])[:2]) == {"server.serve_forever()", "total = sum(range(500_000))"}
