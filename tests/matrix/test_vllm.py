"""A whole vLLM server on the CPU, with a small model. Each has a host of its own, whose network leads nowhere."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import runner
from hosts import Host
from support import PATIENCE_S, PYTHON, TORCHBPF, Processes, eventually, once, stop, torchbpf

PREFIX = Path(PYTHON).parents[1]
PIPELINE = ("--pipeline-parallel-size", "2")
# PyPI has no Triton for the CPU, so the few kernels that prepare a batch run in Triton's interpreter.
ON_THE_CPU = {"VLLM_TARGET_DEVICE": "cpu", "TRITON_INTERPRET": "1", "CUDA_VISIBLE_DEVICES": ""}
ONE_THREAD = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
OPTIONS = """
    --host 127.0.0.1 --port 8000 --enforce-eager --dtype float32 --max-model-len 256 --max-num-seqs 4
    --kv-cache-memory-bytes 100000000 --compilation-config {"custom_ops":["none"]} --worker-cls troubled.Worker
"""


class Server:
    def __init__(self, start, folder, options, prefix=()):
        self.host, self.folder = Host(start, folder), folder
        os.mkfifo(folder / "gate")
        env = os.environ | ON_THE_CPU | ONE_THREAD | OFFLINE
        env |= {"PYTHONPATH": str(Path(__file__).with_name("serving")), "VLLM_CACHE_ROOT": str(folder)}
        command = [*prefix, PREFIX / "bin/vllm", "serve", PREFIX / "model", *OPTIONS.split(), *options]
        self.process = self.host.command(*command, env=env, stderr=subprocess.STDOUT)
        self.process.out.until("startup complete")
        self.pid = self.process.outer
        names = {pid: Path(f"/proc/{pid}/comm").read_text() for pid in sorted(runner.descendants(self.pid))}
        (self.engine,) = [pid for pid, name in names.items() if "Engine" in name]
        self.workers = [pid for pid, name in names.items() if "Worker" in name]
        eventually(self.is_healthy)  # It listens only after it has logged that.
        assert "Paris" in self.ask()

    def is_healthy(self):
        with contextlib.suppress(OSError):
            return self.host.get(8000, "/health") == ""

    def ask(self, tokens=2):
        body = {"prompt": "The capital of France is", "temperature": 0, "max_tokens": tokens, "ignore_eos": True}
        url, headers = "http://127.0.0.1:8000/v1/completions", {"Content-Type": "application/json"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        with self.host.network(), opener.open(request, timeout=10 * PATIENCE_S) as response:
            return json.load(response)["choices"][0]["text"]

    @contextlib.contextmanager
    def flag(self, name):
        (self.folder / name).touch()
        try:
            yield
        finally:
            (self.folder / name).unlink()
            os.close(os.open(self.folder / "gate", os.O_RDWR))

    def finding_for_a_request(self, trouble):
        """The one finding while `trouble` holds a request up, which is answered afterwards."""
        with ThreadPoolExecutor() as client:
            with trouble:
                answer = client.submit(self.ask)
                eventually(lambda: once(self.pid, "--threshold", "3s")["findings"])
                assert self.is_healthy()
                report = once(self.pid, "--threshold", "3s")
                assert not answer.done()
            assert "Paris" in answer.result()
        (finding,) = report["findings"]
        assert (report["status"], finding["kind"]) == (1, "stall")
        assert {self.pid} <= {waiter["pid"] for waiter in finding["waiters"]}
        return finding


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """A server is slow to start, so the tests share those that are still alive."""
    servers = {}
    with Processes(tmp_path_factory.mktemp("vllm")) as start:

        def running(*options):
            if options not in servers or servers[options].process.poll() is not None:
                servers[options] = Server(start, tmp_path_factory.mktemp("server"), options)
            return servers[options]

        yield running


@contextlib.contextmanager
def stopped(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def reports_over(server, seconds, threshold):
    """All that `watch` prints in that time."""
    tracer = server.host.start.watch(server.pid, "--threshold", threshold)
    time.sleep(seconds)
    status, said = stop(tracer)
    assert status == 0, said
    return [tracer.first, *map(json.loads, iter(tracer.out.next, ""))]


def assert_idle(server):
    report = once(server.pid, "--threshold", "3s")
    assert (report["status"], report["findings"], report["progress"]["state"]) == (0, [], "idle")


def test_a_server_without_requests_is_idle(serve):
    server = serve()
    assert not any(report["findings"] for report in reports_over(server, 15, "3s"))
    assert_idle(server)


@pytest.mark.parametrize("flag", ["old", "transfers"])
def test_a_worker_that_reads_its_next_order_in_another_way_is_idle(serve, flag):
    server = serve()
    with server.flag(flag):
        server.ask()
        report = once(server.pid, "--threshold", "3s")
    (wait,) = [thread["wait"] for thread in report["progress"]["threads"] if thread["tid"] == server.workers[0]]
    assert (report["status"], report["findings"]) == (0, [])
    assert "vLLM's shared-memory queue" in wait["what"]


@contextlib.contextmanager
def under_load(server):
    """There are more requests than a batch takes, so some wait in the queue for longer than the threshold."""
    enough = threading.Event()

    def keep_asking():
        while not enough.is_set():
            server.ask(tokens=30)

    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(keep_asking) for _ in range(6)]
        try:
            yield
        finally:
            enough.set()
    assert [client.exception() for client in clients] == [None] * 6


@pytest.mark.parametrize("options", [(), PIPELINE], ids=["one worker", "pipeline"])
def test_slow_on_a_server_under_load_blames_neither_itself_nor_one_cause_twice(serve, options):
    server = serve(*options)
    with under_load(server):
        result = torchbpf("slow", "--pid", server.pid, "--format", "json")
    report = json.loads(result.stdout)
    causes = [finding["cause"] for finding in report["findings"]]
    assert len(causes) == len(set(causes))
    assert not [one for finding in report["findings"] for one in finding["culprits"] if "torchbpf" in one["state"]]
    assert report["phases"]["forward"] > 0 and report["lines"]


@pytest.mark.parametrize("options", [(), PIPELINE], ids=["one worker", "pipeline"])
def test_a_server_under_load_raises_no_alarm(serve, options):
    server = serve(*options)
    with under_load(server):
        reports = [*reports_over(server, 30, "5s"), once(server.pid, "--threshold", "5s")]
    assert [report["findings"] for report in reports] == [[]] * len(reports)
    assert reports[-1]["progress"]["state"] == "moving"


@pytest.mark.parametrize(("options", "rank"), [((), 0), (PIPELINE, 1)], ids=["one worker", "pipeline"])
def test_a_stuck_worker_is_named_although_health_answers(serve, options, rank):
    """With a pipeline, the engine polls for the last stage's reply, and no other rank waits for that stage."""
    server = serve(*options)
    finding = server.finding_for_a_request(server.flag(f"stuck{rank}"))
    (culprit,) = finding["culprits"]
    assert (culprit["pid"], culprit["location"]["function"]) == (server.workers[rank], "execute_model")
    assert server.engine in {waiter["tid"] for waiter in finding["waiters"]}


@pytest.mark.parametrize("part", ["worker", "engine"])
def test_a_stopped_process_is_named_although_health_answers(serve, part):
    server = serve()
    pid = server.engine if part == "engine" else server.workers[0]
    assert [culprit["pid"] for culprit in server.finding_for_a_request(stopped(pid))["culprits"]] == [pid]


def test_healthz_fails_for_a_stuck_worker_and_not_for_a_busy_or_an_idle_server(start, tmp_path):
    server = Server(start, tmp_path, (), prefix=[TORCHBPF, "run", "--threshold", "5s", "--listen", "9877", "--"])

    def answers_over(seconds):
        answers = set()
        for _ in range(2 * seconds):
            answers.add(server.host.health())
            time.sleep(0.5)
        return answers

    assert answers_over(12) == {(200, "ok\n")}
    with ThreadPoolExecutor(6) as pool:
        clients = [pool.submit(server.ask, 30) for _ in range(6)]
        while not all(client.done() for client in clients):
            assert answers_over(1) == {(200, "ok\n")}
        with server.flag("stuck0"):
            answer = pool.submit(server.ask)
            eventually(lambda: server.host.health()[0] == 503)
            assert {status for status, _ in answers_over(3)} == {503}
            assert "waited" in server.host.health()[1] and server.is_healthy()
        assert "Paris" in answer.result()
    eventually(lambda: server.host.health() == (200, "ok\n"))


def test_the_daemon_saves_why_a_server_has_exited_with_0(serve):
    server = serve()
    daemon = server.host.daemon("--threshold", "3s")
    eventually(lambda: server.host.metrics("jobs") == [1])
    os.kill(server.workers[0], signal.SIGKILL)
    assert server.process.wait(PATIENCE_S) == 0
    daemon.log.until("died first")
    (incident,) = eventually(server.host.incidents)
    first = json.loads(torchbpf("analyze", "--format", "json", incident).stdout)["exits"][0]
    assert first["name"].startswith("VLLM::Worker") and first["signal"] == signal.SIGKILL
