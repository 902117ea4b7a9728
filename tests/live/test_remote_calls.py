"""Calls from one host to another. Each host is dumped by itself, and only the merged snapshots show both ends."""

import json
import secrets
import subprocess

import pytest
from cluster import Cluster, check, report_of
from support import PYTHON, TORCHBPF, eventually, torchbpf

RPC_JOB = """
    import itertools, os, sys, threading, time
    import hang
    import torch.distributed.rpc as rpc

    lock = threading.Lock()

    def work():
        hang.steady()
        for step in itertools.count():
            if os.path.exists("enough"): return
            time.sleep(0.05)

    def stall():
        hang.culprit()
        time.sleep(3600)

    def call_back():
        hang.culprit()
        rpc.rpc_sync(0, take_lock)

    def take_lock():
        hang.culprit()
        with lock: pass

    rank, trouble = int(sys.argv[1]), sys.argv[2]
    options = rpc.TensorPipeRpcBackendOptions(rpc_timeout=3600, _transports=["uv"], _channels=["basic"])
    rpc.init_rpc(("trainer", "server")[rank], rank=rank, world_size=2, rpc_backend_options=options)
    if rank == 0 and trouble == "deadlock":
        with lock:
            hang.culprit()
            rpc.rpc_sync("server", call_back)
    elif rank == 0:
        rpc.rpc_async("server", work).wait()
        hang.waiter()
        rpc.rpc_sync("server", stall)
    rpc.shutdown()
"""

RAY_JOB = """
    import itertools, os, sys, time
    import hang
    import ray

    @ray.remote(resources={"node2": 1})
    def work():
        hang.steady()
        for step in itertools.count():
            if os.path.exists("enough"): return
            time.sleep(0.05)

    @ray.remote(resources={"node2": 1})
    def stall():
        hang.culprit()
        time.sleep(3600)

    @ray.remote(num_cpus=0)
    class Actor:
        def ask(self, me, other):
            hang.culprit()
            ray.get(other.ask.remote(other, me))

    ray.init("10.77.0.2:6379")
    if sys.argv[1] == "deadlock":
        first, second = (Actor.options(resources={node: 1}).remote() for node in ("node1", "node2"))
        hang.waiter()
        ray.get(first.ask.remote(first, second))
    ray.get(work.remote())
    hang.waiter()
    ray.get(stall.remote())
"""


class TwoHosts(Cluster):
    ray_token = secrets.token_hex()

    def python_on(self, name, *arguments):
        settings = [*self.settings, f"PYTHONPATH={self.folder}", "TP_SOCKET_IFNAME=eth0", "RAY_USAGE_STATS_ENABLED=0"]
        settings.append(f"RAY_AUTH_TOKEN={self.ray_token}")
        return self.nodes[name].command("env", *settings, PYTHON, *arguments)

    def take_marks(self, count):
        file = self.folder / "marks"
        eventually(lambda: file.read_text().count("\n") >= count)
        marks = [json.loads(line) for line in file.read_text().splitlines()]
        file.write_text("")
        return marks

    def dump(self, first, second):
        """The report on both hosts, and that on the first alone."""
        files = [self.folder / "node1.json", self.folder / "node2.json"]
        dumps = [
            self.nodes[file.stem].command(TORCHBPF, "dump", "--threshold", "2s", "--pid", job.inner, "-o", file)
            for file, job in zip(files, (first, second), strict=True)
        ]
        assert all(dump.wait() in (0, 1, 3) for dump in dumps)
        return [report_of(torchbpf("analyze", "--format", "json", *some)) for some in (files, files[:1])]

    def assert_moves(self, first, second):
        self.take_marks(1)

        def waits_past_the_threshold():
            both, alone = self.dump(first, second)
            assert (both["findings"], alone["findings"]) == ([], [])
            waits = [thread["wait"] for thread in both["progress"]["threads"] if thread.get("wait")]
            return any(wait["kind"] == "remote_call" and wait["seconds"] > 2 for wait in waits) and (both, alone)

        both, alone = eventually(waits_past_the_threshold)
        assert (both["status"], both["progress"]["state"]) == (0, "moving"), both["gaps"]
        assert (alone["status"], is_unseen(alone)) == (3, True)
        (self.folder / "enough").touch()

    def assert_hangs(self, first, second, kind, count):
        marks = self.take_marks(count)

        # A cycle of waits that can time out is a stall until the last of them has passed the threshold.
        def has_finding():
            both, alone = self.dump(first, second)
            return [finding["kind"] for finding in both["findings"]] == [kind] and (both, alone)

        both, alone = eventually(has_finding)
        check(both, kind, marks)
        assert (is_unseen(both), is_unseen(alone)) == (False, True)


def is_unseen(report):
    return "remote_call_unseen" in [gap["code"] for gap in report["gaps"]]


@pytest.fixture
def hosts(start, public_folder):
    start.folder = public_folder
    return TwoHosts(start, public_folder)


def start_rpc(start, hosts, trouble):
    script = start.script(RPC_JOB)
    return [hosts.python_on(name, script, rank, trouble) for rank, name in enumerate(("node1", "node2"))]


@pytest.mark.torch
def test_an_rpc_leads_to_its_thread_on_another_host(start, hosts):
    workers = start_rpc(start, hosts, "stall")
    hosts.assert_moves(*workers)
    hosts.assert_hangs(*workers, "stall", 2)


@pytest.mark.torch
def test_a_cycle_of_rpcs_between_hosts_is_a_deadlock(start, hosts):
    hosts.assert_hangs(*start_rpc(start, hosts, "deadlock"), "deadlock", 3)


@pytest.mark.long
def test_ray_tasks_and_actors_are_followed_to_another_host(start, hosts):
    def start_node(name, address, *options):
        options += (f"--node-ip-address={address}", f'--resources={{"{name}": 1}}', "--object-store-memory=80000000")
        command = ["-u", "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats", "--num-cpus=1"]
        node = hosts.python_on(name, *command, *options)
        node.out.until("--block")
        return node

    start_node("node1", "10.77.0.2", "--head", "--include-dashboard=false", "--temp-dir=/run/ray")
    remote = start_node("node2", "10.77.0.3", "--address=10.77.0.2:6379")
    script = start.script(RAY_JOB)
    driver = hosts.python_on("node1", script, "stall")
    hosts.assert_moves(driver, remote)
    hosts.assert_hangs(driver, remote, "stall", 2)
    subprocess.run(["kill", str(driver.outer)], check=True)
    hosts.assert_hangs(hosts.python_on("node1", script, "deadlock"), remote, "deadlock", 3)
