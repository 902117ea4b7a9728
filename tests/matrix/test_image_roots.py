"""Jobs that an ordinary user starts from an image, with the real Apptainer and with the mounts that enroot makes."""

import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import installs
import pytest
import runner
from cluster import USER, check
from hosts import become
from support import DEADLOCK, eventually
from user_mounts import allow_fuse, assert_deadlock, verdict

# Python with its libraries, in places where the machine has none.
IMAGE = """
    mkdir -p image/bin image/image/lib image/lib64 image/tmp image/proc image/dev image/etc
    cp /bin/sh image/bin; cp -L /usr/bin/python3 image/image; cp job1.py image/image/train.py
    for library in $(ldd /usr/bin/python3 /bin/sh | grep -o '/.*so[^ ]*'); do cp --parents -L $library image; done
    cp -r $(/usr/bin/python3 -c 'import os; print(os.path.dirname(os.__file__))') image/image/lib
    rm -rf image/image/lib/*/test image/image/lib/*/config-*
"""
JOB = "/image/python3 /image/train.py"
APPTAINER = "/run/apptainer/bin/apptainer"
# It needs a mount namespace of its own, or the FUSE servers would get the new root too.
ENTER = "mount --rbind /dev root/dev; cd root; /usr/sbin/pivot_root . tmp"
STARTS = {
    "apptainer": f"exec {APPTAINER} exec --userns image.sif {JOB}",
    "apptainer with an overlay": f"exec {APPTAINER} exec --userns --writable-tmpfs --containall image.sif {JOB}",
    "apptainer as root": f"exec unshare -Ur {APPTAINER} exec --userns image.sif {JOB}",
    "enroot": f"""exec unshare -Urm sh -ec '
        squashfuse image.sqsh lower; fuse-overlayfs -o lowerdir=lower,upperdir=upper,workdir=work root
        exec unshare -m sh -ec "{ENTER}; exec {JOB}"'""",
}


@pytest.fixture
def node(host):
    tools = installs.from_conda("apptainer", "apptainer")
    allow_fuse(host)
    host.shell(f"""
        mkdir /run/apptainer home; mount --bind {tools} /run/apptainer; chown {USER} . home
        {{ cat /etc/passwd; echo trainer:*:{USER}:{USER}::$PWD/home:/bin/sh; }} > passwd
        mount --bind passwd /etc/passwd
        {{ cat /etc/group; echo trainer:*:{USER}:; }} > group; mount --bind group /etc/group
    """)
    host.as_user = [*become(USER), "env", "-i", "PATH=/run/apptainer/bin:/usr/bin:/bin", f"HOME={host.folder}/home"]
    return host


def name_of(pid):
    return Path(f"/proc/{pid}/comm").read_text()


def start_in_image(node, how):
    node.start.script(DEADLOCK)
    pack = "mksquashfs image image.sqsh -no-progress -noI -noD -noF; mkdir lower upper work root"
    if how != "enroot":
        pack = f"{APPTAINER} build --mksquashfs-args '-noI -noD -noF' image.sif image"
    made = node.run(*node.as_user, "sh", "-ec", IMAGE + pack)
    assert made.returncode == 0, made.stderr
    job = node.command(*node.as_user, "PYTHONHOME=/image", "sh", "-ec", STARTS[how])
    job.out.until("ready")
    pid = int(node.shell("pgrep -x python3"))
    assert "fuse" in node.shell("cat /proc/[0-9]*/mounts") and node.shell(f"readlink /proc/{pid}/exe") == JOB.split()[0]
    return job


@pytest.mark.parametrize("how", STARTS)
def test_a_deadlock_in_an_image_is_explained_to_root_and_to_its_owner(node, how):
    job = start_in_image(node, how)
    for tracer in ("root", "owner", "owner without BPF"):
        assert_deadlock(verdict(node, job.inner, tracer))


def test_an_image_whose_server_has_stopped_is_a_gap(node):
    job = start_in_image(node, "apptainer")
    os.kill(next(pid for pid in runner.descendants(job.pid) if "squashfuse" in name_of(pid)), signal.SIGSTOP)
    for tracer in ("root", "owner"):
        report = verdict(node, job.inner, tracer)
        assert report["status"] in (1, 3) and "read_timed_out" in {gap["code"] for gap in report["gaps"]}


@pytest.mark.parametrize("options", ["-r", "-r --no-allow-other"])
def test_pytorch_on_a_users_mount_gets_the_verdict_that_it_gets_on_a_disk(host, options):
    """Its groups are read by offsets that come from its code, which a copy of a library lacks."""
    allow_fuse(host)
    shutil.copy(runner.HERE / "hang.py", host.folder)
    shutil.copy(runner.HERE / "many_hosts.py", host.folder)
    host.shell(f"mkdir /run/venv venv; mount --bind {sys.prefix} /run/venv; touch marks; chown {USER} . venv marks")
    script = f"""
        bindfs {options} /run/venv venv
        export HANG_MARKS=marks GLOO_SOCKET_IFNAME=lo MASTER_ADDR=127.0.0.1 MASTER_PORT=29500 WORLD_SIZE=4
        for rank in 0 1 2 3; do RANK=$rank venv/bin/python -B many_hosts.py mismatch & done; wait
    """
    job = host.command("unshare", "-Urm", "sh", "-ec", script, user=USER)
    deadline = time.monotonic() + 600  # Importing PyTorch through FUSE is slow.
    while (host.folder / "marks").read_text().count("\n") < 4:
        assert time.monotonic() < deadline and job.poll() is None
        time.sleep(0.2)
    marks = [json.loads(line) for line in (host.folder / "marks").read_text().splitlines()]
    for tracer in ("root", "owner"):
        report = eventually(lambda tracer=tracer: (report := verdict(host, job.inner, tracer))["findings"] and report)
        check(report, "mismatch", marks)
        assert (report["findings"][0]["certainty"], report["gaps"]) == ("proven", [])
