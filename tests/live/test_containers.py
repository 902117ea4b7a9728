"""Jobs in containers, a tracer in one, and the capabilities that it needs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import runner
from cluster import USER, report_of
from hosts import Host
from support import CASES, DEADLOCK, NOBODY, TORCHBPF, eventually, once, torchbpf
from user_mounts import allow_fuse, assert_deadlock, verdict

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
        result = watch(",".join(set(needed) - {capability}))
        assert result.returncode in (2, 3) or "without_bpf" in result.stdout, capability


# Each leaves Python, its libraries and the script where only the job sees them.
ROOTS = {
    "plain": "true",
    "chroot": "mount --rbind / root; set -- /usr/sbin/chroot root env -C $PWD",
    "fuse": "bindfs -r --no-allow-other /usr root; mount --bind root /usr; bindfs -r --no-allow-other files code",
    "fuse for others": "bindfs -r /usr root; mount --bind root /usr; bindfs -r files code",
    # A FUSE mount's top folder has no permissions until it is first looked at, and an overlay would keep that.
    "overlay": "bindfs -r /usr root; ls root; mount -t overlay -o lowerdir=root:files none /usr; umount -l root",
}


@pytest.mark.parametrize(
    ("root", "tracers"),
    [
        ("plain", ["owner", "confined", "old"]),
        ("chroot", ["owner"]),
        ("fuse", ["root", "confined", "old-root", "owner without BPF"]),
        ("fuse for others", ["root", "owner"]),
        ("overlay", ["root", "owner", "owner without BPF"]),
    ],
)
def test_a_users_own_mounts_are_read_by_root_and_by_that_user(host, root, tracers):
    allow_fuse(host)
    host.shell(f"mkdir root files code; cp {host.start.script(DEADLOCK)} files; chown {USER} root code")
    host.shell("ln -s /etc/../$PWD/code/job1.py link.py")
    spaces = [] if root == "plain" else ["unshare", "-Urm"]
    if "fuse" not in root:
        host.shell("cp files/* code")
    script = ROOTS[root] + '; exec "$@" /usr/bin/python3 link.py'
    job = host.command(*spaces, "sh", "-ec", script, user=USER)
    job.out.until("ready")
    for tracer in tracers:
        assert_deadlock(verdict(host, job.inner, tracer))
    if root == "fuse for others":  # It serves only those who can enter the job's user namespace.
        report = verdict(host, job.inner, "confined")
        assert report["status"] == 3 and "libc.so.6, which cannot be read" in report["gaps"][0]["message"]


def test_a_library_that_cannot_be_read_is_a_gap_and_no_clean_bill(host):
    """Python is in a library here, which an upgrade has replaced. Only root can still open that."""
    (library,) = Path("/usr/lib").glob("*/libpython3.*.so.1.0")
    main = "int Py_BytesMain(int, char**); int main(int n, char** words) { return Py_BytesMain(n, words); }"
    host.shell(f"cp {library} .; echo '{main}' | gcc -xc - -xnone {library.name} -Wl,-rpath,$PWD -o python")
    job = host.command("env", "PYTHONHOME=/usr", "./python", host.start.script(DEADLOCK), user=USER)
    job.out.until("ready")
    host.shell("rm python")
    assert_deadlock(verdict(host, job.inner, "owner"))

    host.shell(f"cp {library.name} other; mount --bind other {library.name}")
    hidden = verdict(host, job.inner, "owner")
    host.shell(f"umount {library.name}; mv other {library.name}")
    replaced = verdict(host, job.inner, "owner")
    for report in (hidden, replaced):
        (gap,) = [gap for gap in report["gaps"] if gap["code"] == "stack_unreadable"]
        assert report["status"] == 3 and library.name in gap["message"]
    assert_deadlock(verdict(host, job.inner, "root"))


def test_a_library_that_loses_its_pages_after_it_was_opened_is_a_gap(start, tmp_path):
    source = "#include <unistd.h>\nvoid rest(void) { pause(); }"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", tmp_path / "lib.so"], input=source, text=True, check=True)
    job = start.python("import ctypes; rest = ctypes.CDLL('./lib.so').rest; print('ready', flush=True); rest()")
    eventually(lambda: "pause" in Path(f"/proc/{job.pid}/wchan").read_text())
    tracer = start.watch(job.pid)
    assert tracer.first["gaps"] == []
    os.truncate(tmp_path / "lib.so", 0)
    (gap,) = eventually(lambda: tracer.report()["gaps"])
    assert gap["could_hide_finding"] and "lib.so, which cannot be read" in gap["message"]
