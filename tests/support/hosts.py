"""A host of the test's own: its own name, pids and network, so that a daemon on it sees only what the test starts."""

import contextlib
import json
import os
import re
import subprocess
import sys
import sysconfig
import urllib.error
import urllib.request
from pathlib import Path

import runner
from support import CASES, PATIENCE_S, TORCHBPF, Lines, eventually

# The daemon finds a job by this library's name, and it loads far faster than PyTorch.
NCCL = Path(sysconfig.get_path("platlib"), "nvidia/nccl/lib/libnccl.so.2")
LOADS_NCCL = f"""
    import ctypes; ctypes.CDLL("{NCCL}")"""


def become(user):
    return [] if user is None else ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]


class Host:
    def __init__(self, start, folder, name="node"):
        self.start, self.folder, self.name, self.jobs = start, Path(folder), name, 0
        setup = f"ip link set lo up && mount -t tmpfs none /run && mount -t tmpfs none /dev/shm && hostname {name}"
        # The shell stays, to reap orphans as init does.
        spaces = ["--pid", "--net", "--uts"]
        script = f"{setup} && echo ready && sleep 3600; exit"
        holder = start.command("unshare", *spaces, "--fork", "--mount-proc", "sh", "-c", script)
        holder.out.until("ready")
        self.init = runner.descendants(holder.pid)[0]
        self.enter = ["nsenter", "--target", str(self.init), *spaces, "--mount", "env", f"--chdir={folder}"]

    def command(self, *command, user=None, **options):
        """Its `inner` is the pid on this host, and its `outer` the same process's pid for the test."""
        process = self.start.command(
            *self.enter, "sh", "-c", 'echo $$; exec "$@"', "sh", *become(user), *command, **options
        )
        process.inner = int(process.out.next())
        process.outer = runner.descendants(process.pid)[0]
        return process

    def run(self, *command, user=None):
        words = [*self.enter, *become(user), *map(str, command)]
        return subprocess.run(words, capture_output=True, text=True, check=False, timeout=PATIENCE_S)

    def shell(self, script, user=None):
        result = self.run("sh", "-ec", script, user=user)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def plug_in(self, switch, bridge, port):
        """Gives this host a device with the bridge's name, whose other end is `port` of that bridge on `switch`."""
        with switch.network():
            link = f"ip link add {port} up master {bridge} type veth peer name {bridge} netns {self.init}"
            subprocess.run(link.split(), check=True)

    def case(self, name):
        """Returns when the hang has begun."""
        self.jobs += 1
        case, marks = CASES / name, self.folder / f"marks{self.jobs}"
        marks.touch()
        env = {
            "HANG_MARKS": str(marks),
            "PYTHONPATH": str(runner.HERE),
            "GLOO_SOCKET_IFNAME": "lo",
            "TMPDIR": str(self.folder),
        }
        job = self.command(*runner.command(case, sys.executable), env=os.environ | env)
        eventually(lambda: marks.read_text().count("\n") >= int(runner.header(case)["marks"]))
        return job

    def python(self, source, **options):
        job = self.command(sys.executable, self.start.script(source), **options)
        job.out.until("ready")
        return job

    def daemon(self, *options, prefix=(), state="incidents"):
        daemon = self.command(
            *prefix, TORCHBPF, "daemon", "--state-dir", self.folder / state, *options, stderr=subprocess.PIPE
        )
        daemon.log = Lines(daemon.stderr)
        daemon.log.until("serving")
        return daemon

    def incidents(self, state="incidents"):
        files = Path(f"/proc/{self.init}/root{self.folder}", state).iterdir()
        return sorted(path for path in files if not path.name.startswith("."))

    @contextlib.contextmanager
    def network(self):
        """Puts the calling thread on this host's loopback."""
        with open("/proc/thread-self/ns/net") as own, open(f"/proc/{self.init}/ns/net") as theirs:
            runner.enter_network(theirs.fileno())
            try:
                yield
            finally:
                runner.enter_network(own.fileno())

    def get(self, port, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with self.network(), opener.open(f"http://127.0.0.1:{port}{path}", timeout=30) as response:
            return response.read().decode()

    def health(self):
        """The status and the body of /healthz."""
        try:
            return 200, self.get(9877, "/healthz")
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def metrics(self, name, **wanted):
        """The values of the series that have these labels."""
        series = re.findall(rf"^torchbpf_{name}(\{{.*\}})? (\S+)$", self.get(9877, "/metrics"), re.MULTILINE)
        return [
            float(value) for labels, value in series if all(f'{key}="{text}"' in labels for key, text in wanted.items())
        ]

    def alerts(self):
        with contextlib.suppress(OSError):
            return json.loads(self.get(9090, "/api/v1/alerts"))["data"]["alerts"]
        return []
