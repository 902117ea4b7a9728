"""Each command as a user meets it, and the ways in which it can fail on a real process."""

import json
import os
import re
import shutil
import subprocess

import pytest
import snapshot_files
from support import DEADLOCK, IDLE, NOBODY, PYTHON, TORCHBPF, assert_refused, eventually, once, torchbpf

AS_SUDO = os.environ | {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}


@pytest.fixture
def as_nobody(public_folder):
    binary = shutil.copy(TORCHBPF, public_folder)
    return lambda *arguments: torchbpf(*arguments, executable=binary, user=NOBODY, group=NOBODY, extra_groups=[])


def test_a_thread_id_stands_for_its_process(start):
    job = start.python(DEADLOCK)
    tid = max(set(map(int, os.listdir(f"/proc/{job.pid}/task"))) - {job.pid})
    assert once(tid)["findings"][0]["culprits"][0]["pid"] == job.pid


def test_a_zombie(start):
    job = start.python(IDLE)
    job.kill()
    os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
    assert_refused(torchbpf("watch", "--pid", job.pid), "already ended")


def without_bpf(*command):
    """Why a deadlock, which has to be found all the same, was seen without BPF."""
    report = json.loads(subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False).stdout)
    assert report["findings"][0]["kind"] == "deadlock"
    (gap,) = report["gaps"]
    return gap["message"]


def test_root_of_a_user_namespace_does_without_bpf(start):
    job = start.python(DEADLOCK, prefix=["unshare", "--map-root-user"])
    enter = ["nsenter", "--user", "--preserve-credentials", "--target", job.pid]
    assert "user namespace" in without_bpf(*enter, TORCHBPF, "watch", "--once", "--format=json", "--pid", job.pid)


def test_a_kernel_without_btf_is_read_without_bpf(start):
    watch = f"{TORCHBPF} watch --once --format json --pid {start.python(DEADLOCK).pid}"
    hidden = f"mount -t tmpfs none /sys/kernel/btf && exec {watch}"
    assert "CONFIG_DEBUG_INFO_BTF" in without_bpf("unshare", "--mount", "sh", "-c", hidden)


def test_an_unreadable_process_is_a_gap(start):
    job = start.python(f"import os; os.setuid({NOBODY}); print('ready', flush=True); input()")
    command = ["setpriv", "--bounding-set=-sys_ptrace", TORCHBPF, "watch", "--once", "--pid", str(job.pid)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, "CAP_SYS_PTRACE" in result.stdout) == (3, True)


def test_a_dump_is_judged_without_privileges_after_the_job_has_gone(start, public_folder, as_nobody):
    job, path = start.python(DEADLOCK), public_folder / "hang.json"
    live = eventually(lambda: once(job.pid)["findings"])[0]
    assert torchbpf("dump", "--pid", job.pid, "-o", path, env=AS_SUDO).returncode == 0
    job.kill()
    assert (path.stat().st_mode & 0o777, path.stat().st_uid) == (0o600, NOBODY)
    result = as_nobody("analyze", path, "--format", "json")
    saved = json.loads(result.stdout)["findings"][0]
    assert (result.returncode, saved["summary"]) == (1, live["summary"])
    assert [entry["stack"] for entry in saved["culprits"]] == [entry["stack"] for entry in live["culprits"]]


def test_a_dump_through_a_pipe_and_a_damaged_one(start):
    text = torchbpf("dump", "--pid", start.python(DEADLOCK).pid, "-o", "-").stdout
    assert "DEADLOCK" in torchbpf("analyze", "-", input=text).stdout
    assert_refused(torchbpf("analyze", "-", input=text[: len(text) // 2]), "cut short")


def test_a_failed_dump_keeps_the_earlier_file_and_a_link_is_not_followed(start, tmp_path):
    earlier, link = tmp_path / "out/earlier.json", tmp_path / "out/link.json"
    earlier.parent.mkdir()
    earlier.write_text("kept")
    link.symlink_to(earlier)
    assert_refused(torchbpf("dump", "--pid", 4194305, "-o", earlier), "no process")
    assert torchbpf("dump", "--pid", start.python(IDLE).pid, "-o", link).returncode == 0
    assert (earlier.read_text(), link.is_symlink(), len(list(earlier.parent.iterdir()))) == ("kept", False, 2)


@pytest.mark.torch
def test_dump_all_takes_the_pytorch_processes(start):
    """In a PID namespace of its own, where no one else's process can be seen."""
    with_torch, without = start.script("import torch\n" + IDLE.replace("    ", "")), start.script(IDLE)
    jobs = f"mkfifo a b; {PYTHON} {with_torch} >a & echo $!; {PYTHON} {without} >b & read x <a; read x <b"
    script = f"{jobs}; {TORCHBPF} dump --all -o -"
    shell = start.command("unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script)
    pid = int(shell.out.next())
    assert [process["pid"] for process in snapshot_files.last_inspection(shell.out.next())["processes"]] == [pid]


def test_doctor(start):
    result = torchbpf("doctor", "--pid", start.python(IDLE).pid)
    assert result.returncode == 0, result.stdout
    assert re.search(r"ok +pid \d+ +Python 3", result.stdout)


@pytest.mark.torch
def test_demo():
    result = torchbpf("demo", "--python", PYTHON)
    assert result.returncode == 0, result.stderr
    assert re.search("DEADLOCK.*with metrics_lock:.*loss.backward.*autograd node", result.stdout, re.DOTALL)
