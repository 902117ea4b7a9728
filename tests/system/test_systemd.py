"""The shipped unit, under a real systemd that is the first process of a container and knows no other unit."""

import json
import shutil
import subprocess
import sys

import runner
from hosts import LOADS_NCCL, become
from support import DEADLOCK, NOBODY, PATIENCE_S, ROOT, TORCHBPF, eventually

BOOT = """
    echo $$ > {group}/cgroup.procs
    exec unshare --pid --fork --mount-proc --net --uts --ipc --cgroup sh -ec '
        ip link set lo up
        for folder in /run /var/lib /var/log /var/tmp /etc/default /usr/local/bin; do mount -t tmpfs none $folder; done
        chmod 755 /run /usr/local/bin
        mkdir /run/units /run/job; cp *.service *.target /run/units; cp torchbpf /usr/local/bin; cp *.py /run/job
        cp options /etc/default/torchbpf; mkdir /run/venv; mount --bind {venv} /run/venv
        mkdir /run/dev; mount -t tmpfs none /run/dev; mknod -m 666 /run/dev/fuse c 10 229
        mount --bind /run/dev/fuse /dev/fuse; mkdir -m 777 /run/root
        mount --bind -o ro /proc/sys /proc/sys
        mount -t sysfs -o ro none /sys; mount -t cgroup2 none /sys/fs/cgroup
        mount -t tmpfs none /tmp
        cd /; exec env -i container=test SYSTEMD_UNIT_PATH=/run/units /lib/systemd/systemd --unit=multi-user.target'
"""
# As a rootless container has its files.
ON_FUSE = ["unshare", "-Urm", "sh", "-ec", 'bindfs -r /usr /run/root; mount --bind /run/root /usr; exec "$@"', "sh"]
SPINS = """
    import threading, time
    lock = threading.Lock()
    def spin():
        with lock:
            while True: pass
    threading.Thread(target=spin).start()
    time.sleep(0.1)
    with lock: pass
"""


def test_the_unit_saves_hangs_runs_its_hook_and_answers_users(cgroups, start):
    folder = start.folder
    shutil.copy(TORCHBPF, folder / "torchbpf")
    shutil.copy(ROOT / "packaging/torchbpf.service", folder)
    for target in ("sysinit", "basic", "shutdown", "local-fs"):
        (folder / f"{target}.target").write_text("[Unit]\nDefaultDependencies=no\n")
    (folder / "multi-user.target").write_text("[Unit]\nDefaultDependencies=no\nWants=torchbpf.service\n")
    (folder / "options").write_text("TORCHBPF_OPTIONS=--threshold 2s --on-finding 'cat > $STATE_DIRECTORY/hook'\n")
    for source in (SPINS, DEADLOCK):
        start.script(LOADS_NCCL.replace(sys.prefix, "/run/venv") + source)
    container = start.command("sh", "-ec", BOOT.format(group=cgroups("container"), venv=sys.prefix))
    (init, *_) = eventually(lambda: runner.descendants(container.pid))
    enter = ["nsenter", "--target", str(init), "--pid", "--mount", "--net", "--uts"]

    def run(*command, user=None):
        words = [*enter, *become(user), *command]
        return subprocess.run(words, capture_output=True, text=True, check=False, timeout=PATIENCE_S).stdout

    def incidents():
        return json.loads(run("/usr/local/bin/torchbpf", "incidents", "--format=json", user=NOBODY) or "{}")

    eventually(incidents)
    run("hostname", "renamed")
    for number, kind, root in ((1, "stall", []), (2, "deadlock", ON_FUSE)):
        start.command(*enter, *become(NOBODY), *root, "/usr/bin/python3", f"/run/job/job{number}.py")
        eventually(lambda kind=kind: [row["kind"] for row in incidents()["incidents"]][:1] == [kind])
        report = json.loads(run("/usr/local/bin/torchbpf", "incidents", "--last", "--format=json", user=NOBODY))
        culprit = report["findings"][0]["culprits"][0]
        assert (culprit["host"], culprit["location"]["source"][-4:], report["gaps"]) == ("renamed", "pass", [])
    eventually(lambda: '"deadlock"' in run("cat", "/var/lib/torchbpf/hook"))
    assert run("systemctl", "show", "--value", "-p", "NRestarts", "torchbpf") == "0\n"
    run("rm", "-r", "/var/lib/torchbpf")
    eventually(lambda: "deadlock" in run("ls", "/var/lib/torchbpf"))
    run("systemctl", "stop", "torchbpf")
    assert run("systemctl", "show", "--value", "-p", "Result", "torchbpf") == "success\n"
