"""Each command as a user meets it, and the ways in which it can be misused."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest
from support import DEADLOCK, IDLE, NOBODY, PYTHON, TORCHBPF, eventually, once, torchbpf

COMMANDS = ["watch", "run", "dump", "analyze", "gather", "flamegraph", "daemon", "doctor", "demo", "manual"]
AS_SUDO = os.environ | {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY)}


def assert_refused(result, remedy):
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1), result.stderr
    assert remedy in result.stderr


@pytest.fixture
def as_nobody(public_folder):
    binary = shutil.copy(TORCHBPF, public_folder)
    return lambda *arguments: torchbpf(*arguments, executable=binary, user=NOBODY, group=NOBODY, extra_groups=[])


def test_version():
    assert re.fullmatch(r"torchbpf \d+\.\d+\.\d+\n", torchbpf("--version").stdout)


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples(command):
    result = torchbpf(*command.split(), "--help")
    assert result.returncode == 0
    assert f"torchbpf {command}" in result.stdout.split("Examples:")[1]


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("watch --pid 4194305", "pgrep"),
        ("watch --pid python", "not a process id"),
        ("watch --pid 0", "not a process id"),
        ("watch --pid 99999999999", "not a process id"),
        ("watch", "--pid is required"),
        ("watch --pid 4194305 --threshold soon", "10s"),
        ("watch --pid 4194305 --threshold=-5s", "10s"),
        ("watch --pid 4194305 --threshold 0", "10s"),
        ("watch --pid 4194305 --threshold inf", "10s"),
        ("watch --pid 4194305 --overhead-budget nan", "0.5%"),
        ("watch --pid 4194305 --format yaml", "json"),
        ("dump -o x", "--pid N, --slurm-job ID or --all"),
        ("dump --pid 4194305 -o /no/such/folder/x", "another file"),
        ("analyze /no/such/file", "torchbpf dump"),
        ("analyze /proc/sys/kernel", "torchbpf dump"),
        ("analyze /dev/null", "empty"),
        ("analyze /dev/zero", "over 256 MB"),
        ("explain", "torchbpf --help"),
    ],
)
def test_bad_arguments(arguments, remedy):
    assert_refused(torchbpf(*arguments.split()), remedy)


def test_a_thread_id_stands_for_its_process(start):
    job = start.python(DEADLOCK)
    tid = max(set(map(int, os.listdir(f"/proc/{job.pid}/task"))) - {job.pid})
    assert once(tid)["findings"][0]["culprits"][0]["pid"] == job.pid


def test_a_second_output_cannot_get_round_a_rule_of_sudoers():
    assert_refused(torchbpf("dump", "-o", "-", "--all", "--output", "/proc/other"), "--output")


def test_a_zombie(start):
    job = start.python(IDLE)
    job.kill()
    os.waitid(os.P_PID, job.pid, os.WEXITED | os.WNOWAIT)
    assert_refused(torchbpf("watch", "--pid", job.pid), "already ended")


def test_no_privilege(start, as_nobody):
    pid = start.python(IDLE).pid
    for arguments in (["watch", "--pid", pid], ["run", "--", "true"], ["dump", "--pid", pid, "-o", "-"], ["demo"]):
        assert_refused(as_nobody(*arguments), "sudo")
    doctor = as_nobody("doctor")
    assert doctor.returncode == 2
    assert re.search("FAILED +privileges.*sudo", doctor.stdout)


def test_root_of_a_user_namespace_gets_no_verifier_log(start):
    command = ["unshare", "--map-root-user", TORCHBPF, "watch", "--pid", str(start.python(IDLE).pid)]
    assert_refused(subprocess.run(command, capture_output=True, text=True, check=False), "user namespace")


def test_no_btf(start):
    hidden = f"mount -t tmpfs none /sys/kernel/btf && exec {TORCHBPF} watch --pid {start.python(IDLE).pid}"
    result = subprocess.run(["unshare", "--mount", "sh", "-c", hidden], capture_output=True, text=True, check=False)
    assert_refused(result, "CONFIG_DEBUG_INFO_BTF")


def test_an_unreadable_process_is_a_blind_spot(start):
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
    assert [process["pid"] for process in json.loads(shell.out.next())["looks"][-1]["processes"]] == [pid]


def test_run_starts_the_job_as_the_invoking_user_and_passes_on_its_status():
    result = torchbpf("run", "--", "sh", "-c", "id -u; exit 7", env=AS_SUDO)
    assert (result.returncode, result.stdout) == (7, f"{NOBODY}\n")


def test_run_of_a_missing_program():
    result = torchbpf("run", "--", "no-such-program")
    assert (result.returncode, "full path" in result.stderr) == (127, True)


def test_run_reports_a_hang_and_leaves_the_job_alive(start):
    tracer = start.command(TORCHBPF, "run", "--format", "json", "--", PYTHON, start.script(DEADLOCK))
    assert json.loads(tracer.out.next())["findings"] == []
    pid = json.loads(tracer.out.next())["findings"][0]["culprits"][0]["pid"]
    tracer.send_signal(signal.SIGTERM)
    assert tracer.wait() == 1
    assert once(pid)["status"] == 1


def test_doctor(start):
    result = torchbpf("doctor", "--pid", start.python(IDLE).pid)
    assert result.returncode == 0, result.stdout
    assert re.search(r"ok +pid \d+ +Python 3", result.stdout)


@pytest.mark.torch
def test_demo():
    result = torchbpf("demo", "--python", PYTHON)
    assert result.returncode == 0, result.stderr
    assert re.search("DEADLOCK.*with metrics_lock:.*loss.backward.*autograd node", result.stdout, re.DOTALL)
