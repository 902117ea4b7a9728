"""Targets whose files never answer, change under us, or hold what is not ours to tell."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import runner
from cluster import report_of
from hosts import Host
from support import CASES, DEADLOCK, NOBODY, TORCHBPF, eventually, once, stop, torchbpf


class Remote:
    """A FUSE mount over another. When that one stops, requests are taken and never answered, so no signal ends them."""

    def __init__(self, host):
        self.folder, self.servers = host.folder / "remote", []
        for below, above in (("files", "middle"), ("middle", "remote")):
            host.shell(f"mkdir -p {below} {above}")
            self.servers.append(host.command("bindfs", "-f", "-o", "attr_timeout=0,entry_timeout=0", below, above))
            eventually(lambda above=above: f"/{above} " in host.shell("cat /proc/mounts"))

    def die(self):
        os.kill(self.servers[0].outer, signal.SIGSTOP)


@pytest.fixture
def host(public_folder, start):
    return Host(start, public_folder)


def verdict(host, job):
    return report_of(host.run(TORCHBPF, "watch", "--once", "--pid", job.inner, "--threshold", "1s", "--format", "json"))


def timed_out(report):
    return [gap["could_hide_finding"] for gap in report["gaps"] if gap["code"] == "read_timed_out"]


def test_a_source_file_on_a_dead_mount(host):
    remote = Remote(host)
    shutil.copy(host.start.script(DEADLOCK), host.folder / "files/train.py")
    job = host.command(sys.executable, remote.folder / "train.py")
    job.out.until("ready")
    report = verdict(host, job)
    assert (report["findings"][0]["culprits"][0]["location"]["source"], timed_out(report)) == ("with theirs: pass", [])
    remote.die()
    report = verdict(host, job)
    assert (report["findings"][0]["culprits"][0]["location"]["line"], timed_out(report)) == (6, [False])


def test_a_program_on_a_dead_mount(host):
    remote = Remote(host)
    shutil.copy(runner.command(CASES / "native_two_mutexes.cc", "")[0], host.folder / "files/program")
    job = host.command(remote.folder / "program")
    report = eventually(lambda: (report := verdict(host, job))["findings"] and report)
    assert (report["findings"][0]["culprits"][0]["location"]["function"], timed_out(report)) == ("Borrow", [])
    remote.die()
    report = verdict(host, job)
    assert report["status"] in (1, 3) and True in timed_out(report)


def test_a_job_that_is_stuck_in_a_page_of_a_dead_mount(host):
    remote = Remote(host)
    (host.folder / "files/data").write_bytes(bytes(1 << 20))
    job = host.python("""
        import ctypes, mmap, os, threading
        data = mmap.mmap(os.open("remote/data", os.O_RDWR), 0)
        address = ctypes.addressof(ctypes.c_char.from_buffer(data))
        print("ready", flush=True)
        input()
        ctypes.CDLL(None).access(ctypes.c_void_p(address), 0)
    """)
    remote.die()
    job.stdin.write("\n")
    eventually(lambda: "State:\tD" in Path(f"/proc/{job.outer}/status").read_text())
    (finding,) = verdict(host, job)["findings"]
    assert (finding["culprits"][0]["location"]["line"], finding["culprits"][0]["wait"]["kind"]) == (6, "io")


def test_a_library_that_is_cut_short_while_we_have_it_mapped(start, tmp_path):
    source = "#include <unistd.h>\nvoid first(void) { char c; read(0, &c, 1); }\nvoid second(void) { pause(); }"
    subprocess.run(["gcc", "-g", "-shared", "-xc", "-", "-o", tmp_path / "lib.so"], input=source, text=True, check=True)
    job = start.python("""
        import ctypes, time
        library = ctypes.CDLL("./lib.so")
        print("ready", flush=True)
        library.first()
    """)
    tracer = start.watch(job.pid, "--threshold", "200ms")
    os.truncate(tmp_path / "lib.so", 0)
    os.kill(job.pid, signal.SIGSTOP)
    os.kill(job.pid, signal.SIGCONT)
    with pytest.raises(subprocess.TimeoutExpired):
        tracer.wait(2)
    assert stop(tracer)[0] in (0, 3)


@pytest.mark.parametrize(("groups", "shown"), [([], None), ([4242], "ours")])
def test_a_source_file_is_read_with_the_targets_groups_and_none_of_our_capabilities(
    start, public_folder, groups, shown
):
    path = public_folder / "team.py"
    path.write_text("ours\n")
    os.chown(path, 0, 4242)
    path.chmod(0o640)
    job = start.python(f"""
        import os, time
        os.setgroups({groups}); os.setgid({NOBODY}); os.setuid({NOBODY})
        exec(compile("print('ready', flush=True); time.sleep(600)", "{path}", "exec"))
    """)
    kept = "+bpf,+perfmon,+sys_ptrace,+dac_read_search,+setuid,+setgid"
    command = [
        "setpriv",
        "--reuid=4243",
        "--regid=4243",
        "--clear-groups",
        f"--inh-caps={kept}",
        f"--ambient-caps={kept}",
    ]
    command += [
        shutil.copy(TORCHBPF, public_folder),
        "watch",
        "--once",
        "--all-threads",
        "--format",
        "json",
        f"--pid={job.pid}",
    ]
    report = report_of(subprocess.run(command, capture_output=True, text=True, check=False))
    assert report["idle"][0]["location"].get("source") == shown


def test_a_snapshot_holds_no_data_environment_or_secret(start):
    script = start.script("""
        import os, subprocess, torch
        weights = torch.frombuffer(bytearray(b"WEIG" + b"HTS!") * 1000, dtype=torch.uint8)
        print("ready", flush=True)
        subprocess.run(["sh", "-c", "sleep 600; :", "--password", "hunter2"])
    """)
    job = start.command(sys.executable, script, "--token=opensesame", env=os.environ | {"WANDB_API_KEY": "swordfish"})
    job.out.until("ready")
    eventually(lambda: runner.descendants(job.pid))
    text = torchbpf("dump", "--pid", job.pid, "-o", "-").stdout
    assert "--password" in text
    assert [word for word in ("WEIGHTS", "opensesame", "swordfish", "WANDB", "hunter2") if word in text] == []


def test_a_device_is_no_source_file(start):
    job = start.python(
        """exec(compile("import time; print('ready', flush=True); time.sleep(600)", "/dev/zero", "exec"))"""
    )
    location = once(job.pid, "--all-threads")["idle"][0]["location"]
    assert (location["file"], location.get("source")) == ("/dev/zero", None)


def test_root_follows_no_other_users_link_to_a_folder(host):
    job = host.python(DEADLOCK)
    host.shell(f"mkdir precious; ln -s precious ours; ln -s ours planted; mkfifo pipe; chown -h {NOBODY} planted pipe")
    for command in (
        ["dump", "--pid", job.inner, "-o", "planted/hang.json"],
        ["dump", "--pid", job.inner, "-o", "pipe"],
        ["daemon", "--state-dir", "planted/incidents"],
        ["gather", "--hosts", "a", "--shell", "false", "-o", "planted"],
    ):
        result = host.run(TORCHBPF, *command)
        assert result.returncode == 2 and " user" in result.stderr, result.stderr
    assert host.shell("ls -A precious") == ""
    assert host.shell(f"{TORCHBPF} dump --pid {job.inner} -o ours/hang.json; ls -A precious") == "hang.json"
