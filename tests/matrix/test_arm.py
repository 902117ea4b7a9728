"""The program of `tools/package --arm64`, on Debian's arm64 kernels under QEMU. Each kernel is booted once."""

import collections
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import runner
import score
from support import CASES, ROOT, torchbpf

HERE = Path(__file__).resolve().parent / "arm"
WORK, DIST = ROOT / "build-matrix/arm64", ROOT / "build-arm64/dist"
PYTHON, TORCH = "3.11", "2.6.0"
# The guest's clock goes by its instructions, so the outcome does not depend on how fast or how busy the host is.
MACHINE = "qemu-system-aarch64 -M virt -cpu max,pauth-impdef=on,sve=off,lpa2=off -icount shift=1,sleep=off -m 4096"
INIT = f"""#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
mkdir /dev/shm; hostname node; echo 127.0.0.1 localhost node >/etc/hosts
PATH=/usr/bin:/bin PYTHONPATH={runner.HERE} python3 {HERE}/guest.py
poweroff -f
"""
FALLBACKS = "task_pt_regs,attach_cookie,task_storage"
# The second kernel also has shorter addresses, of 47 bits, and so longer signatures in its return addresses.
PAGE_SIZES = {"bookworm-arm64": 4096, "trixie-arm64-16k": 16384}
USUAL, LARGE_PAGES = PAGE_SIZES

HANGS = [
    "native_two_mutexes.cc",
    "native_lock_kinds.cc:robust",
    "native_lock_kinds.cc:read_behind_write",
    "native_lock_kinds.cc:stdio",
    "native_holder_elsewhere.cc:spins",
    "native_call_once.cc",
    "native_static_init_guard.cc",
    "native_lost_wakeup.cc",
    "native_owner_exited.cc",
    "native_mutex_over_fork.cc",
    "native_signal_handler_relocks.cc",
    "native_openmp_region_needs_lock.cc",
    "native_stripped_static.cc",
    "lock_order_python.py",
    "python_gil_vs_mutex.py",
    "python_rlock_owner_exited.py",
    "python_lock_over_fork.py",
    "process_polls_flock.py",
    "process_both_send_first.py",
    "asyncio_lock_order.py",
    "two_ranks.py",
]
HANGS_WITHOUT_BPF = [
    "native_two_mutexes.cc",
    "native_call_once.cc",
    "native_mutex_over_fork.cc",
    "lock_order_python.py",
    "process_both_send_first.py",
    "two_ranks.py",
]
DUMPS = ["native_two_mutexes.cc", "lock_order_python.py", "two_ranks.py"]


def check(name, *call, kernel=USUAL):
    return pytest.param(kernel, call, id=name if kernel == USUAL else f"{name}-{kernel}")


def find_case(file):
    return HERE / file if (HERE / file).exists() else CASES / file


def hang(name, without="", mode="", **options):
    file, _, variant = name.partition(":")
    case = find_case(file)
    variant = variant or runner.runs(case)[0][0]
    modes = mode or runner.header(case).get("modes", "late live")
    name = "-".join(filter(None, (name, without and "fallbacks", mode)))
    return check(name, "judge", str(case), variant, modes, without, **options)


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, cwd=ROOT, **options)


def system_files(with_torch):
    """Debian's Python, and PyTorch's wheel without its headers."""
    if not (WORK / "debian").exists():
        programs = ["python3", "busybox-static", "util-linux", "libstdc++6", "libgomp1"]
        run("tools/unpack", "bookworm", "arm64", WORK / "debian", *programs)
        run(sys.executable, "-m", "compileall", "-q", WORK / f"debian/usr/lib/python{PYTHON}")  # Or each job would.
    packages = WORK / f"torch-{TORCH}/usr/lib/python3/dist-packages"
    if with_torch and not packages.exists():
        # pip reads a wheel's conditions as this machine would, and would fetch CUDA for it.
        wheels = f"torch=={TORCH} numpy filelock typing-extensions sympy==1.13.1 mpmath==1.3.0 networkx fsspec"
        options = f"--python-version {PYTHON} --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64"
        run(
            sys.executable,
            "-m",
            "pip",
            "install",
            "-q",
            "--no-deps",
            "--target",
            packages,
            *f"{options} {wheels}".split(),
        )
        shutil.rmtree(packages / "torch/include")
    return [WORK / "debian", *[WORK / f"torch-{TORCH}"] * with_torch]


def cross_commands(cases, folder):
    """Builds them as the runner does, with pointer authentication, under WORK/cases."""
    (folder / "g++").write_text('#!/bin/sh\nexec aarch64-linux-gnu-g++ -mbranch-protection=standard "$@"\n')
    (folder / "g++").chmod(0o755)
    (WORK / "cases").mkdir(exist_ok=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
        patch.setattr("tempfile.tempdir", str(WORK / "cases"))
        return {
            case.name: runner.command(case, sys.executable if case.suffix == ".cc" else "/usr/bin/python3")
            for case in cases
        }


def boot(kernel, calls, folder):
    """The outcome of each call, by its JSON."""
    cases = {Path(call[1]) for call in calls if call[0] in ("judge", "run_on")}
    own = folder / "own"
    for name in ("proc", "sys", "dev", "tmp"):
        (own / name).mkdir(parents=True)
    trees = [*system_files(any("torch" in runner.header(case) for case in cases)), own]
    plan = {"commands": cross_commands(cases, folder), "checks": {json.dumps(call): call for call in calls}}
    (own / "plan.json").write_text(json.dumps(plan))
    (own / "init").write_text(INIT)
    (own / "init").chmod(0o755)
    shutil.copy(DIST / "torchbpf", own)
    shutil.copy(ROOT / "docs/install.md", own)
    for shared in (runner.HERE, HERE, WORK / "cases"):
        shutil.copytree(shared, own / shared.relative_to("/"))
    for tree in trees:
        run("sh", "-c", f"cd '{tree}' && find . | cpio --quiet -o -H newc >> '{folder}/initrd'")

    run("tools/kernel", *kernel.split("-", 1))
    files = [
        "-kernel",
        ROOT / "build-kernels" / kernel,
        "-initrd",
        folder / "initrd",
        "-serial",
        f"file:{folder}/console",
    ]
    options = ["-nodefaults", "-display", "none", "-no-reboot", "-append", "console=ttyAMA0 quiet panic=-1"]
    run(*MACHINE.split(), *files, *options, timeout=3600)
    (folder / "initrd").unlink()
    lines = (folder / "console").read_text(errors="replace").splitlines()
    print(*(line for line in lines if not line.startswith("outcome ")), sep="\n")
    return dict(json.loads(line.split(" ", 1)[1]) for line in lines if line.startswith("outcome "))


@pytest.fixture(scope="module")
def packages():
    run("tools/package", "--arm64")


@pytest.fixture(scope="module")
def guest(request, tmp_path_factory, packages):
    """Gives what a function of arm/guest.py has returned. The first call for a kernel makes those of all its tests."""
    run("bash", "-c", "source tools/common.sh && install_packages qemu-system-arm cpio")
    calls, outcomes = collections.defaultdict(list), {}
    for item in request.session.items:
        if item.module is request.module and "guest" in item.fixturenames:
            calls[item.callspec.params["kernel"]].append(item.callspec.params["call"])

    def result(kernel, call):
        if kernel not in outcomes:
            outcomes[kernel] = {}
            outcomes[kernel] = boot(kernel, calls[kernel], tmp_path_factory.mktemp(kernel))
        outcome = outcomes[kernel].get(json.dumps(call), {"error": "the machine did not get that far"})
        assert "error" not in outcome, outcome["error"]
        return outcome["value"]

    return result


def test_the_wheel_and_the_deb_hold_the_program_that_the_other_tests_run(packages, tmp_path):
    (wheel,), (deb,) = DIST.glob("*manylinux_2_17_aarch64*.whl"), DIST.glob("*.deb")
    assert subprocess.check_output(["dpkg-deb", "--field", deb, "Architecture"]) == b"arm64\n"
    run("dpkg-deb", "--extract", deb, tmp_path / "deb")
    zipfile.ZipFile(wheel).extractall(tmp_path / "wheel")
    copies = [path for path in tmp_path.rglob("torchbpf") if path.parent.name in ("bin", "scripts")]
    assert [path.read_bytes() == (DIST / "torchbpf").read_bytes() for path in copies] == [True, True]


@pytest.mark.parametrize(("kernel", "call"), [check("doctor", "doctor", kernel=kernel) for kernel in PAGE_SIZES])
def test_doctor_finds_that_everything_works(guest, kernel, call):
    seen = guest(kernel, call)
    assert (seen["machine"], seen["page"]) == ("aarch64", PAGE_SIZES[kernel])
    assert "breakpoints" in seen["text"]
    assert [line for line in seen["text"].splitlines() if line.startswith(("limited", "FAILED", "fallback"))] == []


@pytest.mark.parametrize(
    ("kernel", "call"),
    [
        *map(hang, HANGS),
        hang("native_two_mutexes.cc", FALLBACKS),
        *(hang(name, mode="unprivileged") for name in HANGS_WITHOUT_BPF),
        hang("native_two_mutexes.cc", kernel=LARGE_PAGES),
        hang("lock_order_python.py", kernel=LARGE_PAGES),
    ],
)
def test_a_hang_gets_the_same_answer_as_on_x86(guest, kernel, call):
    assert guest(kernel, call) == "right"


@pytest.mark.parametrize(
    ("kernel", "call"), [check(name, "run_on", str(find_case(name)), "dump", "-o", "-") for name in DUMPS]
)
def test_a_snapshot_from_arm_is_judged_on_this_machine(guest, kernel, call):
    seen = guest(kernel, call)
    (saved := WORK / f"arm_{Path(call[1]).stem}.json").write_text(seen["text"])  # tools/snapshots.py can keep it.
    report = json.loads(torchbpf("analyze", "--format", "json", saved).stdout)
    score.check_hang(report, ["deadlock"], seen["marks"])


@pytest.mark.parametrize(
    ("kernel", "call"),
    [
        check(
            "flamegraph",
            "run_on",
            str(HERE / "hard_stacks.cc"),
            "flamegraph",
            "--duration=2s",
            "-o",
            "-",
            kernel=kernel,
        )
        for kernel in PAGE_SIZES
    ],
)
def test_stacks_are_whole_where_there_are_no_unwind_rules(guest, kernel, call):
    stacks = [line.rsplit(" ", 1)[0] for line in guest(kernel, call)["text"].splitlines()]
    print(*stacks, sep="\n")
    for stack in stacks:
        assert re.search(r";main\b.*;Outer\b.*;Leaf\b.*;Handler\b", stack)
    for side in ("Left", "Right"):
        assert any(re.search(rf";{side}\b.*;Spin\b.*;__kernel_clock_gettime", stack) for stack in stacks)


@pytest.mark.parametrize(("kernel", "call"), [check("yama", "attach_under_yama")])
def test_the_manuals_lines_allow_a_late_attach_under_yama(guest, kernel, call):
    """It is here because this machine has both Python and a kernel whose settings a test may change."""
    seen = guest(kernel, call)
    assert seen["without"]["status"] == 2 and "ptrace_scope=1" in seen["without"]["text"]
    assert seen["with"]["status"] == 1 and "DEADLOCK" in seen["with"]["text"]
