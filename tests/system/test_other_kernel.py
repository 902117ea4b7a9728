"""Another kernel, booted for real."""

import json
import os
import shutil
import subprocess

import pytest
import runner
import score
from support import CASES, ROOT, TORCHBPF

HELPERS = ["task_pt_regs", "attach_cookie", "task_storage"]
INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
HANG_MARKS=/marks /program &
job=$!
: >>/marks; until [ "$(wc -l </marks)" = 3 ]; do sleep 0.1; done; sleep 1
say() { sed "s/^/$1 /"; }
{
  uname -r | say release
  cat /marks | say mark
  /torchbpf doctor 2>&1 | say doctor
  /torchbpf watch --once --pid $job --format json 2>&1 | say report
  /torchbpf flamegraph --pid $job --duration 500ms --mode wall -o - 2>&1 | say flame

  echo user:x:1000:1000::/:/bin/sh >/etc/passwd
  as_user() { su user -c "exec $*" 2>&1; }
  mkdir /own; : >/own/marks; chown user /own/marks
  su user -c 'HANG_MARKS=/own/marks exec /program' &
  own=$!
  until [ "$(wc -l </own/marks)" = 3 ]; do sleep 0.1; done; sleep 1
  echo 1 >/proc/sys/kernel/yama/ptrace_scope
  as_user /torchbpf watch --once --pid $own | say refused
  as_user /torchbpf doctor | say yama
  su user -c 'exec /torchbpf run --format json -- /program' >/ran &
  until grep -q '"deadlock"' /ran; do sleep 0.2; done; kill $!
  grep '"deadlock"' /ran | say ran
  echo 0 >/proc/sys/kernel/yama/ptrace_scope
  cat /own/marks | say own_mark
  as_user /torchbpf watch --once --pid $own --format json | say own_report

  mount -t securityfs none /sys/kernel/security; echo confidentiality >/sys/kernel/security/lockdown
  /torchbpf watch --once --pid $job --format json 2>&1 | say locked_down
} >/dev/ttyS1
sleep 1; poweroff -f
"""


@pytest.mark.kernel
@pytest.mark.shipped
def test_the_shipped_program_explains_a_deadlock_on_debians_kernel(tmp_path):
    release = os.environ.get("TORCHBPF_TEST_KERNEL", "bookworm")
    root, case = tmp_path / "root", CASES / "native_two_mutexes.cc"
    for name in ("bin", "proc", "sys", "dev", "etc"):
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    subprocess.run(["strip", "-o", root / "torchbpf", TORCHBPF], check=True)
    subprocess.run(
        ["g++", "-std=c++20", "-O2", "-g", "-static", f"-I{runner.HERE}", case, "-o", root / "program"], check=True
    )
    (root / "init").write_text(INIT)
    for path in (root, *root.iterdir()):
        path.chmod(0o755)
    subprocess.run("find . | cpio --quiet -o -H newc > ../initrd", shell=True, cwd=root, check=True)
    machine = "qemu-system-x86_64 -accel tcg -m 512 -nodefaults -display none -no-reboot"
    machine += " -serial file:console -serial file:said"
    boot = ["-kernel", ROOT / "build-kernels" / release, "-initrd", "initrd", "-append", "console=ttyS0 quiet panic=-1"]
    subprocess.run([*machine.split(), *boot], cwd=tmp_path, check=True, timeout=400)

    said = (tmp_path / "said").read_text()
    print((tmp_path / "console").read_text(errors="replace"), said)

    def lines(kind):
        return [line.split(" ", 1)[1] for line in said.splitlines() if line.startswith(kind + " ")]

    assert lines("release")[0].startswith({"bullseye": "5.10.", "bookworm": "6.1.", "trixie": "6.12."}[release])
    score.check_hang(json.loads(lines("report")[0]), ["deadlock"], list(map(json.loads, lines("mark"))))
    assert [line.split()[1] for line in lines("doctor") if line.startswith("fallback")] == (
        HELPERS if release == "bullseye" else []
    )
    assert [
        line for line in lines("doctor") if line.startswith(("limited", "FAILED")) and "breakpoints" not in line
    ] == []
    assert any("Borrow" in line and "[mutex]" in line for line in lines("flame"))

    assert "ptrace_scope=1" in lines("refused")[0] and "torchbpf run --" in lines("refused")[0]
    assert any(line.startswith("limited  late attach") for line in lines("yama"))
    assert json.loads(lines("ran")[0])["gaps"][0]["code"] == "without_bpf"
    score.check_hang(json.loads(lines("own_report")[0]), ["deadlock"], list(map(json.loads, lines("own_mark"))))
    locked_down = json.loads(lines("locked_down")[0])
    score.check_hang(locked_down, ["deadlock"], list(map(json.loads, lines("mark"))))
    assert "locked down" in locked_down["gaps"][0]["message"]
