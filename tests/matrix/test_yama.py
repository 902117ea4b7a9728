"""The Python package and the plugin for an ordinary user, on Debian's kernel with kernel.yama.ptrace_scope=1."""

import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import installed
import pytest
from support import ROOT

PYTHON = Path("/usr/bin/python3")
PYTEST = ["pytest", "_pytest", "pluggy*", "iniconfig", "packaging", "pygments", "py.py"]
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t devtmpfs dev /dev; mkdir -m 777 /dev/shm /tmp
echo 1 >/proc/sys/kernel/yama/ptrace_scope
echo user:x:1000:1000::/tmp:/bin/sh >/etc/passwd
su user -c '
  export PYTHONPATH=/packages:/site; cd /tmp
  /usr/bin/python3 /work/job.py
  /usr/bin/python3 -m pytest -p no:cacheprovider --color no --torchbpf-timeout 15 /work/test_it.py
' >/dev/ttyS1 2>&1
sleep 1; poweroff -f
"""
FILES = {
    "site/sitecustomize.py": "import sys; sys.customized = True",
    "work/hangs.py": """
import multiprocessing, subprocess, sys, threading, time
def relock(ready=None):
    assert sys.customized
    with (lock := threading.Lock()):
        print("ready", flush=True) if ready is None else ready.set()
        lock.acquire()
def program():
    child = subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE)
    child.stdout.readline()
    return child
def process(method):
    context = multiprocessing.get_context(method)
    child = context.Process(target=relock, args=(ready := context.Event(),))
    child.start(); ready.wait()
    return child
if __name__ == "__main__": relock()
""",
    "work/job.py": """
import hangs, os, time, torchbpf
if __name__ == "__main__":
    child = hangs.program()
    try:
        torchbpf.inspect(child.pid)
    except torchbpf.Error as error:
        print("refused:", error)
    child.kill(); child.wait()
    os.dup2(os.open("said", os.O_CREAT | os.O_WRONLY), 2)
    with torchbpf.watch(threshold=2):
        children = [hangs.program(), *map(hangs.process, ["fork", "spawn", "forkserver"])]
        while open("said").read().rpartition("watching pid")[2].count("<- start here") < 4: time.sleep(1)
        print("watched:", len(children))
    report = torchbpf.inspect(os.getpid())
    culprits = {culprit.pid for finding in report.findings for culprit in finding.culprits}
    print("inspected:", culprits == {child.pid for child in children}, report.hiding_gaps)
    for child in children: child.kill()
""",
    "work/test_it.py": """
import hangs
def test_hangs(): hangs.program().wait()
def test_next(): pass
""",
}


def copy_python(root):
    library = Path(sysconfig.get_path("stdlib"))
    shutil.copytree(library, root / library.relative_to("/"), ignore=shutil.ignore_patterns("test", "config-*"))
    (root / library.relative_to("/") / "sitecustomize.py").unlink(missing_ok=True)
    needed = subprocess.check_output(["ldd", PYTHON, *library.glob("lib-dynload/*.so")], text=True)
    for path in [PYTHON, *map(Path, set(re.findall(r"(/\S+) \(0x", needed)))]:
        (root / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path.relative_to("/"))
    for name in PYTEST:
        packages = Path(sysconfig.get_path("purelib"))
        subprocess.run(["cp", "-a", *packages.glob(name), root / "packages"], check=True)


@pytest.mark.long
def test_forked_spawned_and_new_processes_are_read_under_yama(tmp_path):
    root = tmp_path / "root"
    for name in ("bin", "proc", "dev", "etc", "work", "site"):
        (root / name).mkdir(parents=True)
    installed.install_in_folder(root / "packages")
    copy_python(root)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for name, text in (FILES | {"init": INIT}).items():
        (root / name).write_text(text)
    pack = "chmod -R a+rX . && chmod +x init && find . | cpio --quiet -o -H newc > ../initrd"
    subprocess.run(pack, shell=True, cwd=root, check=True)
    machine = "qemu-system-x86_64 -accel tcg -m 1024 -nodefaults -display none -no-reboot"
    machine += " -serial file:console -serial file:said"
    boot = ["-kernel", ROOT / "build-kernels/bookworm", "-initrd", "initrd", "-append", "console=ttyS0 quiet panic=-1"]
    subprocess.run([*machine.split(), *boot], cwd=tmp_path, check=True, timeout=900)

    said = (tmp_path / "said").read_text()
    print((tmp_path / "console").read_text(errors="replace"), said)
    assert re.search("refused: .*ptrace_scope=1", said)
    assert "watched: 4\ninspected: True []\n" in said
    assert "lock.acquire()    <- start here" in said and "1 failed, 1 passed" in said
