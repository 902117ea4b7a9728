"""A login host and three nodes on a network of their own, with a user who has no privileges."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import runner
import score
from hosts import Host
from support import ROOT, TORCHBPF, eventually

USER = 4242
RANKS = {"node1": [0, 1], "node2": [2], "node3": [3]}
SLURM = """
ClusterName=test
SlurmctldHost=login
SlurmUser=root
AuthInfo=socket={folder}/munge/socket,cred_expire=30
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd-%n.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
MessageTimeout=60
GresTypes=gpu
SchedulerParameters=bf_interval=1
NodeName=node[1-3] CPUs=2 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Cluster:
    def __init__(self, start, folder):
        self.folder = folder
        folder.chmod(0o1777)
        self.torchbpf, self.python = shutil.copy(TORCHBPF, folder), "/run/venv/bin/python"
        for source in (runner.HERE / "hang.py", runner.HERE / "many_hosts.py"):
            shutil.copy(source, folder)
        self.login, *nodes = hosts = [Host(start, folder, name) for name in ("login", *RANKS)]
        self.nodes = {node.name: node for node in nodes}
        names = "".join(f"10.77.0.{number + 1} {host.name}\n" for number, host in enumerate(hosts))
        (folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        (folder / "passwd").write_text(
            Path("/etc/passwd").read_text() + f"trainer:*:{USER}:{USER}::{folder}/home:/bin/sh\n"
        )
        self.login.shell("ip link add eth0 type bridge")
        for number, host in enumerate(hosts):
            if number > 0:
                host.plug_in(self.login, "eth0", f"to{number}")
            host.shell(f"""
                ip address add 10.77.0.{number + 1}/24 dev eth0; ip link set eth0 up
                mount --bind hosts /etc/hosts; mount --bind passwd /etc/passwd
                mount -t tmpfs -o mode=755 none /etc/sudoers.d
                chmod 755 /run; mkdir /run/venv /run/sshd; mount --bind {sys.prefix} /run/venv
            """)
        self.login.shell("mkdir home; touch marks", USER)
        self.settings = [
            f"HANG_MARKS={folder}/marks",
            "GLOO_SOCKET_IFNAME=eth0",
            "MASTER_ADDR=node1",
            "MASTER_PORT=29500",
        ]
        self.settings += [f"HOME={folder}/home", "PYTHONDONTWRITEBYTECODE=1", f"SLURM_CONF={folder}/slurm.conf"]

    def allow_sudo(self, name):
        self.nodes[name].shell(f"echo 'trainer ALL=NOPASSWD: {self.torchbpf} dump -o - *' > /etc/sudoers.d/torchbpf")

    def daemon(self, name, *options):
        return self.nodes[name].daemon("--listen", "0.0.0.0:9877", *options, state=f"incidents/{name}")

    def start_sshd(self):
        self.login.shell(
            """
            mkdir -m 700 home/.ssh; cd home/.ssh; ssh-keygen -q -t ed25519 -N '' -f id_ed25519
            cp id_ed25519.pub authorized_keys
            printf '%s\\n' 'StrictHostKeyChecking accept-new' 'KexAlgorithms curve25519-sha256' > config
            chmod 600 *
            """,
            USER,
        )
        self.login.shell("ssh-keygen -q -t ed25519 -N '' -f host_key")
        for node in self.nodes.values():
            options = [
                "-f",
                "/dev/null",
                "-h",
                self.folder / "host_key",
                "-o",
                "StrictModes=no",
                "-o",
                "MaxStartups=200",
            ]
            node.command("/usr/sbin/sshd", "-D", "-E", self.folder / "sshd.log", *options)
            eventually(lambda node=node: ":22 " in node.shell("ss -ltn"))

    def use_slurm_from(self, tree):
        """Lays an unpacked release, with its libraries, over the installed one on these hosts."""
        plugins = next(tree.glob("usr/lib/*/slurm-wlm")).relative_to(tree)
        for host in (self.login, *self.nodes.values()):
            host.shell(f"""
                mkdir -p /run/new/sbin
                for name in slurmctld slurmd slurmstepd; do ln -s $name-wlm /run/new/sbin/$name; done
                mount -t overlay -o lowerdir=/run/new:{tree}/usr:/usr none /usr
                mount --bind {tree / plugins} /{plugins}
            """)
        (self.folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n")

    def start_slurm(self, cgroup=None):
        config = self.folder / "slurm.conf"
        config.write_text(SLURM.format(folder=self.folder))
        # Slurm takes any device file for a GPU.
        (self.folder / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        self.login.shell("mkdir munge; head -c 128 /dev/urandom > munge/key; chmod 600 munge/key")
        files = [f"--{kind}-file={self.folder}/munge/{kind}" for kind in ("key", "pid", "seed", "log")]
        self.login.command(
            "/usr/sbin/munged", "-Ff", f"--socket={self.folder}/munge/socket", *files, stderr=subprocess.DEVNULL
        )
        eventually((self.folder / "munge/socket").exists)
        self.login.command("/usr/sbin/slurmctld", "-D", "-f", config, stderr=subprocess.DEVNULL)
        for node in self.nodes.values():
            node.shell("mkdir /run/spool")
            slurmd = node.command("/usr/sbin/slurmd", "-D", "-f", config, stderr=subprocess.DEVNULL)
            if cgroup:
                (cgroup / "cgroup.procs").write_text(str(slurmd.outer))
        eventually(lambda: self.as_user("sinfo", "-h", "-o", "%t %D").stdout == "idle 3\n")

    def as_user(self, *command):
        return self.login.run("env", *self.settings, *command, user=USER)

    def start_job(self, trouble):
        for name, ranks in RANKS.items():
            for rank in ranks:
                settings = [*self.settings, f"RANK={rank}", "WORLD_SIZE=4"]
                self.nodes[name].command("env", *settings, self.python, "many_hosts.py", trouble, user=USER)
        return self.marks()

    def torchrun(self, trouble):
        for number, (name, ranks) in enumerate(RANKS.items()):
            launch = f"-m torch.distributed.run --nnodes 3 --node-rank {number} --master-addr node1"
            launch += f" --nproc-per-node {len(ranks)}"
            self.nodes[name].command(
                "env", *self.settings, self.python, *launch.split(), "many_hosts.py", trouble, user=USER
            )
        return self.marks()

    def marks(self):
        eventually(lambda: (self.folder / "marks").read_text().count("\n") >= 4)
        return [json.loads(line) for line in (self.folder / "marks").read_text().splitlines()]

    def gather(self, *options, threshold="2s"):
        """As the user, on the login host."""
        return report_of(self.as_user(self.torchbpf, "gather", "--threshold", threshold, "--format", "json", *options))

    def gather_as_root(self, *options, hosts="node[1-3]", threshold="2s", before=""):
        """Through a command that takes its arguments as a list, as kubectl exec does."""
        cases = "".join(f'{name}) exec {" ".join(node.enter)} "$@";;\n' for name, node in self.nodes.items())
        script = self.folder / "enter"
        script.write_text(f'host=$1; shift 2; {before}\ncase $host in\n{cases}esac\necho "no pod $host" >&2; exit 1\n')
        command = [self.torchbpf, "gather", "--hosts", hosts, "--shell", "sh enter {} --", "--threshold", threshold]
        command += ["--format", "json", *map(str, options)]
        return report_of(subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False))

    def prometheus(self):
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(ROOT / "packaging/torchbpf.rules.yml")],
            "scrape_configs": [{"job_name": "torchbpf", "static_configs": [{"targets": [f"{n}:9877" for n in RANKS]}]}],
        }
        (self.folder / "prometheus.yml").write_text(json.dumps(config))
        options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:9090"]
        self.login.command("prometheus", *options, stderr=subprocess.DEVNULL, env={"PATH": os.environ["PATH"]})


def report_of(result):
    assert result.stdout, result.stderr
    assert "Sanitizer" not in result.stderr
    return json.loads(result.stdout) | {"status": result.returncode, "said": result.stderr}


def check(report, kind, marks, cause=None):
    """Ids are equal across hosts, so each must be on its mark's host too."""
    assert report["status"] == 1, (report["said"], report["gaps"], report["blocked"])
    for finding in report["findings"]:
        for entry in finding["culprits"] + finding["waiters"]:
            entry["tid"] = (entry["host"], entry["tid"])
    score.check_hang(report, [kind], [mark | {"tid": (mark["host"], mark["tid"])} for mark in marks], cause)
