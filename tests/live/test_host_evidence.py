"""What a host knows of its GPUs and adapters. The kernel log and /sys are the test's, mounted for the tracer alone."""

import json
import socket
import struct
import subprocess
import sys
import time

import pytest
import runner
from support import CASES, TORCHBPF, once, torchbpf

XID = "NVRM: Xid (PCI:0000:1d:00): 79, GPU has fallen off the bus."
OOM = "Out of memory: Killed process 77 (python)"
AER = "nvidia 0000:1e:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer"
ADAPTER = "mlx5_core 0000:5e:00.0 ib0: Link down"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())


def add_gpu_behind_acs(folder, bus_id):
    """The bridge's second extended capability is ACS, which redirects requests."""
    config = bytes(256) + struct.pack("<I12xIHH", 0x110 << 20 | 0x1, 0xD, 0x5F, 0x1D)
    write(folder, {"bus/0000:17:00.0/config": config, f"bus/0000:17:00.0/{bus_id}/iommu_group/type": "DMA-FQ"})
    (folder / "bus/pci/devices").mkdir(parents=True)
    (folder / "bus/pci/devices" / bus_id).symlink_to(f"../../0000:17:00.0/{bus_id}")


def finding_of(start, job, meanwhile=lambda: None):
    (start.folder / "log").touch()
    (start.folder / "class").mkdir(exist_ok=True)
    mounts = "mount --bind log /dev/kmsg && mount --bind class /sys/class && mount --bind bus /sys/bus"
    dump = [TORCHBPF, "dump", "--pid", job.process.pid, "--threshold", "2s", "-o", "hang.json"]
    tracer = start.command("unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh", *dump)
    while tracer.poll() is None:
        meanwhile()
        time.sleep(0.1)
    (finding,) = json.loads(torchbpf("analyze", "--format", "json", start.folder / "hang.json").stdout)["findings"]
    return finding


def events_of(finding):
    return [(event["kind"], event["text"]) for event in finding["host_events"]]


def test_an_xid_picks_the_gpu_among_those_that_did_not_finish(start, monkeypatch):
    ports = start.folder / "class/infiniband/mlx5_0/ports"
    write(ports, {"1/state": "4: ACTIVE", "1/counters/symbol_error": 9, "1/counters/link_downed": 0})
    write(ports, {"2/state": "1: DOWN", "2/phys_state": "2: Polling"})
    add_gpu_behind_acs(start.folder, "0000:1d:00.0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")

    def flap():
        write(ports, {"new": time.monotonic_ns()})
        (ports / "new").rename(ports / "1/counters/link_downed")

    with runner.started(CASES / "nccl_collective_never_ends.cc", sys.executable) as job:
        job.release()
        job.marks()
        now = time.monotonic_ns() // 1000
        lines = [
            (3, OOM),
            (4, XID),
            (6, "eth0: up"),
            (6, "mlx5_core 0000:5e:00.0: firmware 28"),
            (3, AER),
            (6, ADAPTER),
        ]
        records = [f"{priority},2,{now},-;{text}" for priority, text in lines]
        write(start.folder, {"log": "\n".join(["4,1,5,-;NVRM: Xid (PCI:0000:1e:00): 13, before the job", *records])})
        finding = finding_of(start, job, flap)
    host = socket.gethostname()
    assert finding["unfinished_ranks"] == [1, 2]
    assert finding["suspect_gpus"] == [
        {"rank": 1, "host": host, "gpu": "GPU 5, 0000:1d:00.0", "bus_id": "0000:1d:00.0"}
    ]
    *logged, (kind, errors), down = events_of(finding)
    assert logged == [("xid", XID), ("oom", OOM), ("aer", AER), ("adapter", ADAPTER)]
    assert kind == "port_errors" and "mlx5_0:1" in errors and "link_downed +" in errors and "symbol" not in errors
    assert down == ("port_down", "InfiniBand port mlx5_0:2 is DOWN (Polling)")
    assert XID in torchbpf("analyze", start.folder / "hang.json").stdout


def test_acs_and_the_iommu_are_named_where_nothing_has_ever_finished(start):
    add_gpu_behind_acs(start.folder, "0000:19:00.0")
    with runner.started(CASES / "gpu_first_collective_never_ends.py", sys.executable) as job:
        job.release()
        job.marks()
        finding = finding_of(start, job)
    assert "suspect_gpus" not in finding
    assert events_of(finding) == [
        ("acs", "ACS is on above GPU 0000:19:00.0, in 0000:17:00.0"),
        ("iommu", "The IOMMU translates the addresses of GPU 0000:19:00.0"),
    ]


def test_the_jobs_own_shared_memory_is_full(host):
    host.shell("mount -t tmpfs -o size=256m none /dev/shm")
    job = host.case("nccl_collective_never_ends.cc")
    host.run("dd", "if=/dev/zero", "of=/dev/shm/filler", "bs=1M")
    (finding,) = once(job.outer, "--threshold", "1s")["findings"]
    assert ("shm_full", "The job's /dev/shm has 0 of 256 MB free") in events_of(finding)


@pytest.mark.parametrize("library", ["libtpu.so", "libze_intel_gpu.so.1"])
def test_a_job_on_another_accelerator_is_not_called_healthy(start, library):
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", start.folder / library], input=b"void f() {}", check=True)
    job = start.python(f"""
        import ctypes, itertools, time
        ctypes.CDLL("./{library}")
        print("ready", flush=True)
        for step in itertools.count(): time.sleep(0.01)
    """)
    report = once(job.pid)
    assert (report["status"], [gap["code"] for gap in report["gaps"]]) == (3, ["unknown_accelerator"])
    assert library in report["gaps"][0]["message"]


@pytest.mark.parametrize("wait", ["for (;;) {}", "pause();"], ids=["spins", "sleeps"])
def test_a_wait_in_hip_that_never_ends_is_a_stall(start, wait):
    source = f"#include <unistd.h>\nvoid hipStreamSynchronize() {{ {wait} }}"
    library = start.folder / "libamdhip64.so.6"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", library], input=source, text=True, check=True)
    job = start.python("""
        import ctypes
        hip = ctypes.CDLL("./libamdhip64.so.6")
        print("ready", flush=True)
        hip.hipStreamSynchronize()
    """)
    report = once(job.pid, "--threshold", "1s")
    (finding,) = report["findings"]
    (entry,) = finding["culprits"] + finding["waiters"]
    assert (report["status"], finding["kind"], entry["wait"]["kind"]) == (1, "stall", "gpu")
    assert entry["location"]["line"] == 4
