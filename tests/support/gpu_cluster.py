"""Four hosts with two pretend GPUs each, and the real NCCL. Its store is on `eth0`, and its data on `ib0`."""

import contextlib
import json
import os
import signal
from pathlib import Path

import runner
import stand_in
from cluster import report_of
from hosts import Host
from support import PATIENCE_S, PYTHON, TORCHBPF, eventually, torchbpf

SIZE, NETWORKS = 8, {"eth0": "10.78.0", "ib0": "10.79.0"}


class GpuCluster:
    def __init__(self, start, folder):
        self.start, self.folder, self.jobs = start, folder, 0
        self.switch, *self.nodes = (Host(start, folder, name) for name in ("switch", "gpu0", "gpu1", "gpu2", "gpu3"))
        for name, network in NETWORKS.items():
            self.switch.shell(f"ip link add {name} up type bridge")
            for number, node in enumerate(self.nodes):
                node.plug_in(self.switch, name, f"{name}-{number}")
                node.shell(f"ip address add {network}.{number + 1}/24 dev {name}; ip link set {name} up")
        program, env = [*stand_in.prefix(PYTHON), PYTHON, runner.HERE / "gpu_hosts.py"], os.environ.copy()
        self.launchers = [node.command(*program, 2 * number, env=env) for number, node in enumerate(self.nodes)]
        for launcher in self.launchers:
            launcher.out.until("ready")

    @contextlib.contextmanager
    def job(self, collective="all_reduce", elements=1 << 18, runs=True, files=(), **environment):
        """Yields the job's folder once all ranks have finished two steps or, unless it `runs`, have begun to join."""
        self.jobs += 1
        (folder := self.folder / f"job{self.jobs}").mkdir()
        for name in ("marks", *files):
            (folder / name).touch()
        marks = folder / "marks"
        environment = {"HANG_MARKS": str(marks), "NCCL_SOCKET_IFNAME": "ib0"} | environment
        order = {"folder": str(folder), "collective": collective, "elements": elements, "environment": environment}
        for launcher in self.launchers:
            print(json.dumps(order | {"store": f"tcp://10.78.0.1:{29500 + self.jobs}"}), file=launcher.stdin)
        eventually(lambda: marks.read_text().count("\n") >= SIZE * (1 + runs))
        yield folder
        ranks = [pid for launcher in self.launchers for pid in runner.descendants(launcher.outer)]
        for pid in ranks:
            os.kill(pid, signal.SIGKILL)
        eventually(lambda: not any(map(is_alive, ranks)))
        self.switch.shell("nft flush ruleset")
        for node in self.nodes:
            node.shell("rm -f /dev/shm/nccl-*")

    def drop(self, *rules):
        """In the switch, so that no host has an error."""
        chain = "add table bridge cut; add chain bridge cut wire { type filter hook forward priority 0; }"
        self.switch.shell(f"nft '{chain}" + "".join(f"; add rule bridge cut wire {rule} drop" for rule in rules) + "'")

    def verdict(self, threshold="2s"):
        """From a snapshot of each host."""
        files = [self.folder / f"job{self.jobs}/{node.name}.json" for node in self.nodes]
        dumps = [
            node.command(TORCHBPF, "dump", "--pid", launcher.inner, "--threshold", threshold, "-o", file)
            for node, launcher, file in zip(self.nodes, self.launchers, files)
        ]
        assert [dump.wait(PATIENCE_S) for dump in dumps] == [0] * len(dumps)
        return report_of(torchbpf("analyze", "--format", "json", *files))

    def findings(self):
        return eventually(lambda: self.verdict()["findings"])


def is_alive(pid):
    with contextlib.suppress(OSError):
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    return False
