"""Jobs in containers, a tracer in one, and the capabilities that it needs."""

import os
import shutil
import subprocess

import pytest
import runner
from cluster import report_of
from hosts import Host
from support import CASES, DEADLOCK, NOBODY, TORCHBPF, eventually, once, torchbpf

LEAST = "+bpf,+perfmon,+sys_ptrace,+dac_read_search"


def function_of_culprit(report):
    return report["findings"][0]["culprits"][0]["location"]["function"]


@pytest.mark.parametrize("change", ["", "rm /program /lib/libc.so.6", "cp /bin/busybox /x; mv /x /program"])
def test_a_job_in_its_own_root_is_explained_from_the_host(start, tmp_path, change):
    """Its root is a file system in memory that exists nowhere else."""
    program = runner.command(CASES / "native_two_mutexes.cc", "")[0]
    libraries = [word for word in subprocess.check_output(["ldd", program], text=True).split() if word.startswith("/")]
    setup = f"""
        mkdir root; mount -t tmpfs none root; cd root; mkdir bin lib lib64 old; touch marks; export HANG_MARKS=/marks
        cp {program} program; cp {shutil.which("busybox")} bin; cp {" ".join(libraries)} lib; cp lib/ld-* lib64
        exec busybox sh -c 'busybox pivot_root . old; busybox umount -l /old; echo ready; exec /program'
    """
    job = start.command("unshare", "--pid", "--mount", "--net", "--fork", "sh", "-ec", setup)
    job.out.until("ready")
    (pid,) = runner.descendants(job.pid)
    eventually(lambda: len(os.listdir(f"/proc/{pid}/task")) == 3)
    subprocess.run(
        [
            "nsenter",
            "--target",
            str(pid),
            "--mount",
            "/bin/busybox",
            "sh",
            "-ec",
            "; ".join(f"busybox {c}" for c in change.split("; ") if c),
        ],
        check=True,
    )
    report = eventually(lambda: (report := once(pid))["findings"] and report)
    culprit = report["findings"][0]["culprits"][0]
    assert (function_of_culprit(report), culprit["pid"], culprit["container_pid"]) == ("Borrow", pid, 1)
    assert f"pid {pid} (1 in its container)" in torchbpf("watch", "--once", "--pid", pid).stdout


@pytest.mark.shipped
def test_from_a_privileged_container_that_has_nothing_but_the_program(start, tmp_path):
    """As the DaemonSet does, it shares the host's pids."""
    host = Host(start, tmp_path)
    job = host.python(DEADLOCK)
    setup = f"""
        mkdir root; mount -t tmpfs none root; cd root; mkdir proc sys; cp {TORCHBPF} .
        mount -t proc proc proc; mount --rbind /sys sys
        exec /usr/sbin/chroot . /torchbpf watch --once --format json --pid {job.inner}
    """
    report = report_of(host.run("unshare", "--mount", "--net", "sh", "-ec", setup))
    assert report["findings"][0]["culprits"][0]["location"]["source"] == "with theirs: pass"


def test_the_least_capabilities_suffice_and_each_is_needed(start, public_folder):
    script = shutil.copy(start.script(DEADLOCK), public_folder)
    job = start.command("/usr/bin/python3", script, user=NOBODY, group=NOBODY, cwd=public_folder)
    job.out.until("ready")
    program = shutil.copy(TORCHBPF, public_folder)

    def watch(kept):
        command = ["setpriv", f"--bounding-set=-all,{kept}", program, "watch", "--once", "--format", "json"]
        return subprocess.run([*command, "--pid", str(job.pid)], capture_output=True, text=True, check=False)

    needed = [*LEAST.split(","), "+checkpoint_restore"]
    report = report_of(watch(",".join(needed)))
    assert (report["findings"][0]["kind"], function_of_culprit(report)) == ("deadlock", "take")
    for capability in needed:
        assert watch(",".join(set(needed) - {capability})).returncode in (2, 3), capability
