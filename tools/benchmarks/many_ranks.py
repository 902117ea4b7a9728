"""Generated snapshots of a large job with tensor-, pipeline- and data-parallel groups, and the cost of judging them."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time
from enum import Enum
from pathlib import Path
from typing import Any

from bench_support import ROOT, TORCHBPF, row

Json = dict[str, Any]
TENSOR, PIPELINE, HISTORY, HELPERS, STEP, SECOND = 8, 4, 64, 11, 7699, 10**9
WORLD_GROUP = 3
# Its stacks stand for those of a launcher, of a rank that waits for its GPU, and of two kinds of library thread.
SAMPLE = json.loads((ROOT / "tests/data/v1/gpu_groups_in_opposite_order.json").read_text())


MAIN_FRAME = 12  # In the stack of a rank that waits.
BRANCH = {"file": "train.py", "function": "main", "line": 9, "next_line": 10, "source": "if lora_rank > 0:"}
VALUES = 300  # Of each rank. One more is its number, and another differs on the rank that is at fault.


def values_of(host: int) -> list[Json]:
    alike = [(f"self.config.option_{number}", number) for number in range(VALUES)]
    own = [("rank", host * TENSOR + local) for local in range(TENSOR)]
    pairs = [*alike, ("batches", 26), ("batches", 24), *own]
    return [{"frame": MAIN_FRAME, "path": path, "aspect": "value", "text": str(number)} for path, number in pairs]


class Shape(Enum):
    STRAGGLER = "one rank is late"
    MISMATCH = "one rank is in another call, and all are under one test"
    TEARDOWN = "no rank comes back from destroying its group"


def operation(sequence: int, name: str = "all_reduce") -> Json:
    return {"name": name, "sequence": sequence, "count": 1024 * (1 + sequence % 5), "dtype": "bfloat16"}


class Layout:
    """A host is one tensor-parallel group. A step is a collective in each of a rank's groups in turn."""

    def __init__(self, hosts: int, shape: Shape) -> None:
        self.shape = shape
        self.world = hosts * TENSOR
        self.late = self.world // 3

    def groups(self, rank: int) -> list[tuple[str, list[int]]]:
        """With their ranks as [first, count, step]."""
        stage = self.world // PIPELINE
        tensor, pipeline, data = rank - rank % TENSOR, rank % stage, rank - rank % stage + rank % TENSOR
        return [
            (f"tp{tensor}", [tensor, TENSOR, 1]),
            (f"pp{pipeline}", [pipeline, PIPELINE, stage]),
            (f"dp{data}", [data, stage // TENSOR, TENSOR]),
            ("0", [0, self.world, 1]),
        ]

    def waits_in(self, rank: int) -> int:
        """The first of its groups that has a rank which cannot come. -1 if it waits in no collective."""
        if self.shape != Shape.STRAGGLER:
            return WORLD_GROUP if self.shape == Shape.MISMATCH else -1
        stage = self.world // PIPELINE
        if rank // TENSOR == self.late // TENSOR:
            return 0 if rank != self.late else -1
        return 1 if rank % stage // TENSOR == self.late % stage // TENSOR else 2


def add_threads(inspection: Json, pid: int, waits: bool, shape: Shape) -> None:
    for tid in range(pid, pid + HELPERS + 1):
        thread: Json = {"pid": pid, "tid": tid, "start_ns": tid, "state": "sleeping", "asleep_ns": 60 * SECOND}
        thread |= {
            "name": "python",
            "in_place_ns": 60 * SECOND,
            "helper": tid > pid,
            "stack": 2 + tid % 2 if tid > pid else int(waits),
        }
        inspection["threads"].append(thread)
        if tid == pid and not waits:
            continue
        thread["wait"] = {
            "resource": len(inspection["resources"]),
            "must_end": tid == pid,
            "idle": tid > pid,
            "age_ns": 60 * SECOND,
        }
        resource: Json = {"key": f"futex:{tid}", "kind": "condition", "what": "condition variable 0x55d0c3a41e28"}
        if tid == pid:
            resource = {"key": f"gpu:{pid}", "kind": "gpu", "on_device": {"pid": pid, "call": "cudaStreamSynchronize"}}
            thread["branches"] = [BRANCH | {"frame": MAIN_FRAME}]
            if shape == Shape.TEARDOWN:
                resource |= {"kind": "nccl_destroy", "what": "ncclCommDestroy to return"}
                resource["on_device"] |= {"call": "ncclCommDestroy", "group": "0"}
        inspection["resources"].append(resource)


def inspection_of(layout: Layout, host: int) -> Json:
    inspection: Json = {key: [] for key in ("processes", "threads", "resources", "ranks", "devices")}
    groups: dict[str, Json] = {}
    for rank in range(host * TENSOR, (host + 1) * TENSOR):
        pid, waits_in = 1000 + 100 * (rank % TENSOR), layout.waits_in(rank)
        inspection["processes"].append(
            {"pid": pid, "local_pid": pid, "start_ns": pid, "name": "python", "host": f"gpu{host:04}"}
        )
        inspection["ranks"].append({"job": "tcp:gpu0000:29500", "rank": rank, "pid": pid})
        add_threads(inspection, pid, rank != layout.late or layout.shape != Shape.STRAGGLER, layout.shape)
        main = next(thread for thread in reversed(inspection["threads"]) if thread["tid"] == pid)
        main["values"] = [*range(VALUES), VALUES + (rank == layout.late), VALUES + 2 + rank % TENSOR]
        device: Json = {"pid": pid, "gpu": f"GPU {rank % TENSOR}, 0000:18:00.0", "queue": [], "communicators": []}
        inspection["devices"].append(device)
        for number, (name, ranks) in enumerate(layout.groups(rank)):
            empty = {
                "job": "tcp:gpu0000:29500",
                "name": name,
                "backend": "nccl",
                "on_device": True,
                "ranks": [ranks],
                "members": [],
            }
            issued = STEP + (number <= waits_in)
            last = operation(issued, "broadcast" if (rank, number) == (layout.late, waits_in) else "all_reduce")
            member = {
                "rank": rank,
                "issued": issued,
                "recent": [operation(issued - back) for back in range(1, HISTORY)[::-1]] + [last],
            }
            groups.setdefault(name, empty)["members"].append(member)
            device["communicators"].append({"id": name, "rank": (rank - ranks[0]) // ranks[2], "size": ranks[1]})
            if number == waits_in:
                member["pending"] = [last]
                device["queue"].append({"group": list(groups).index(name), "operation": last, "unfinished": True})
    return inspection | {"groups": list(groups.values())}


def generate(folder: Path, hosts: int, shape: Shape) -> Layout:
    layout = Layout(hosts, shape)
    for host in range(hosts):
        inspection = json.dumps(inspection_of(layout, host), separators=(",", ":"))[1:]
        inspections = ",".join(f'{{"time_ns":{(100 + host + number) * SECOND},{inspection}' for number in (0, 1))
        rest = {key: SAMPLE[key] for key in ("format", "version", "frames", "stacks", "threshold_ns", "unix_time")}
        text = json.dumps(rest | {"host": f"gpu{host:04}", "values": values_of(host)}, separators=(",", ":"))
        (folder / f"gpu{host:04}.json").write_text(f'{text[:-1]},"looks":[{inspections}]}}')
    return layout


def judge(hosts: int, shape: Shape) -> tuple[float, float, str]:
    """The best of five times, the most memory in GB, and the verdict."""
    with tempfile.TemporaryDirectory() as folder:
        layout = generate(Path(folder), hosts, shape)
        os.sync()  # Or writing them back competes with the larger run alone.
        times, memory, text = [], 0, ""
        for _ in range(5):
            start = time.monotonic()
            process = subprocess.Popen([TORCHBPF, "analyze", folder], stdout=subprocess.PIPE, text=True)
            text = process.stdout.read() if process.stdout else ""
            memory = max(memory, os.wait4(process.pid, 0)[2].ru_maxrss)
            times.append(time.monotonic() - start)
        blamed = [" ".join(line.split()[:2]) for line in text.splitlines() if "start here" in line]
        expected = f"ranks 0-{layout.world - 1}" if shape == Shape.TEARDOWN else f"rank {layout.late}"
        if blamed != [expected]:
            raise RuntimeError(f"{expected} should be blamed:\n{text}")
        if shape == Shape.MISMATCH and f"`batches` is 24 on rank {layout.late}," not in text:
            raise RuntimeError(f"the value that differs should be named:\n{text}")
        return min(times), memory / 2**20, text


def measure(shape: Shape) -> None:
    tenth_time, tenth_memory, _ = judge(204, shape)
    seconds, memory, text = judge(2048, shape)
    print(text)
    row(f"Judging 16,384 ranks on 2,048 hosts: {shape.value}", f"{seconds:.1f} s", "<= 10 s", seconds <= 10)
    row("  its memory", f"{memory:.2f} GB", "<= 2 GB", memory <= 2)
    ratios = seconds / tenth_time, memory / tenth_memory
    row("  against 204 hosts, in time and memory", f"{ratios[0]:.1f}x, {ratios[1]:.1f}x", "<= 12x", max(ratios) <= 12)
    lines = text.splitlines()
    row("  its text", f"{len(lines)} lines of at most {max(map(len, lines))}", "<= 40 lines", len(lines) <= 40)


def cluster() -> None:
    for shape in Shape:
        measure(shape)
