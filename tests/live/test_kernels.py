"""Another kernel, booted for real, and this one with each of its features taken away."""

import json
import os
import shutil
import subprocess

import pytest
import runner
import score
from support import CASES, DEADLOCK, PYTHON, ROOT, TORCHBPF, torchbpf

HELPERS = ["task_pt_regs", "attach_cookie", "task_storage"]
PROGRAMS = {"lifecycle": "forks and exits", "syscalls": "syscall programs", "uprobes": "uprobes", "sampler": "sampler"}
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
} >/dev/ttyS1
sleep 1; poweroff -f
"""


@pytest.mark.kernel
@pytest.mark.shipped
def test_the_shipped_program_explains_a_deadlock_on_debians_kernel(tmp_path):
    release = os.environ.get("TORCHBPF_TEST_KERNEL", "bookworm")
    root, case = tmp_path / "root", CASES / "native_two_mutexes.cc"
    for name in ("bin", "proc", "sys", "dev"):
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin")
    subprocess.run(["strip", "-o", root / "torchbpf", TORCHBPF], check=True)
    subprocess.run(
        ["g++", "-std=c++20", "-O2", "-g", "-static", f"-I{runner.HERE}", case, "-o", root / "program"], check=True
    )
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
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


@pytest.mark.parametrize(
    ("helper", "case"),
    [
        ("task_pt_regs", "python_gil_held_by_spin.py"),
        ("attach_cookie", "nccl_sizes_differ.cc"),
        ("task_storage", "python_stale_build_lock.py"),
    ],
)
def test_each_fallback_gives_the_same_verdict(monkeypatch, helper, case):
    monkeypatch.setenv("TORCHBPF_WITHOUT", helper)
    result = torchbpf("doctor")
    assert [line.split()[1] for line in result.stdout.splitlines() if line.startswith("fallback")] == [helper]
    assert result.returncode == 0
    score.judge(CASES / case, PYTHON, TORCHBPF, "live", runner.runs(CASES / case)[0][0])


@pytest.mark.parametrize("feature", PROGRAMS)
def test_without_a_kind_of_program_doctor_says_so_and_a_deadlock_is_still_found(start, monkeypatch, feature):
    job = start.python(DEADLOCK)
    monkeypatch.setenv("TORCHBPF_WITHOUT", feature)
    result = torchbpf("doctor")
    assert (result.returncode, result.stdout.count("limited ")) == (
        3,
        1,
    ) and f"limited  {PROGRAMS[feature]}" in result.stdout
    tracer = start.watch(job.pid)
    assert (tracer.first["findings"] or tracer.report()["findings"])[0]["kind"] == "deadlock"
