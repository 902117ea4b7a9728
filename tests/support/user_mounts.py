"""An ordinary user who mounts FUSE file systems, and a torchbpf that has no more rights to files than they have."""

import shutil

from cluster import USER, report_of
from hosts import become
from support import TORCHBPF

# It can load BPF programs, but neither follow /proc/PID/map_files nor change its ids.
AS_OWNER = [*become(USER), "--inh-caps=+bpf,+perfmon", "--ambient-caps=+bpf,+perfmon"]

# Runs the rest of its arguments with some syscalls refused: the first is the errno, and the second their names.
REFUSING = """
import ctypes, errno, os, sys
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
ALLOW, FAIL = 0x7FFF0000, 0x50000
rules = ctypes.c_void_p(seccomp.seccomp_init(ALLOW))
for name in sys.argv[2].split(","):
    number = seccomp.seccomp_syscall_resolve_name(name.encode())
    assert seccomp.seccomp_rule_add(rules, FAIL | getattr(errno, sys.argv[1]), number, 0) == 0
assert seccomp.seccomp_load(rules) == 0
os.execvp(sys.argv[3], sys.argv[3:])
"""


def refusing(error, calls):
    return ["/usr/bin/python3", "-c", REFUSING, error, calls]


TRACERS = {
    "root": [],
    "owner": AS_OWNER,
    "owner without BPF": become(USER),
    "confined": [*AS_OWNER, *refusing("EPERM", "setfsuid,setfsgid,setgroups,capset,setns")],
    "old": [*refusing("ENOSYS", "openat2,close_range"), *AS_OWNER],
    "old-root": refusing("ENOSYS", "openat2,close_range"),
}


def allow_fuse(host):
    """Distributions let everyone open /dev/fuse. This host gets such a device whatever the machine has."""
    host.shell("""
        chmod 755 /run; mkdir /run/dev; mount -t tmpfs none /run/dev
        mknod -m 666 /run/dev/fuse c 10 229; mount --bind /run/dev/fuse /dev/fuse
    """)


def verdict(host, pid, tracer="root"):
    program = host.folder / "torchbpf"
    if not program.exists():
        shutil.copy(TORCHBPF, program)
    watch = [program, "watch", "--once", "--pid", pid, "--threshold", "1s", "--format", "json"]
    return report_of(host.run(*TRACERS[tracer], *watch))


def assert_deadlock(report):
    """That of support.DEADLOCK, seen in full."""
    found = [(finding["kind"], finding["culprits"][0]["location"].get("source")) for finding in report["findings"]]
    assert found == [("deadlock", "with theirs: pass")], report
    assert not any(gap["could_hide_finding"] for gap in report["gaps"]), report["gaps"]
