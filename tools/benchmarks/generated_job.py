"""Generated snapshots, in format 1, of a large hung job with tensor-, pipeline- and data-parallel groups."""

from __future__ import annotations

import functools
import json
import random
from enum import Enum
from typing import Any

from bench_support import ROOT

Json = dict[str, Any]
TENSOR, PIPELINE, HISTORY, HELPERS, STEP, SECOND = 8, 4, 64, 11, 7699, 10**9
WORLD_GROUP, JOB = 3, "tcp:gpu00000:29500"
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
    START_UP = "one rank never joins"
    BROKEN_LINK = "one link delivers nothing"
    TEARDOWN = "no rank comes back from destroying its group"


@functools.cache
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
            return WORLD_GROUP if self.shape in (Shape.MISMATCH, Shape.BROKEN_LINK) else -1
        stage = self.world // PIPELINE
        if rank // TENSOR == self.late // TENSOR:
            return 0 if rank != self.late else -1
        return 1 if rank % stage // TENSOR == self.late % stage // TENSOR else 2


def own_wait(layout: Layout, rank: int, pid: int) -> Json | None:
    if rank == layout.late and layout.shape in (Shape.STRAGGLER, Shape.START_UP):
        return None
    if layout.shape == Shape.START_UP:
        joining = {"group": 0, "rank": rank, "operation": {"name": "init_process_group"}, "joining": True}
        belief = {"rank": rank, "size": layout.world, "store": JOB}
        what = "the other ranks to call init_process_group"
        return {"key": f"group:{pid}:0:init", "kind": "store", "what": what, "in_group": joining, "belief": belief}
    if layout.shape == Shape.TEARDOWN:
        call = {"pid": pid, "call": "ncclCommDestroy", "group": "0"}
        return {"key": f"gpu:{pid}", "kind": "nccl_destroy", "what": "ncclCommDestroy to return", "on_device": call}
    return {"key": f"gpu:{pid}", "kind": "gpu", "on_device": {"pid": pid, "call": "cudaStreamSynchronize"}}


def add_threads(inspection: Json, layout: Layout, rank: int, pid: int) -> None:
    """Times and addresses differ from thread to thread, as real ones do."""
    noise, awaited = random.Random(rank).getrandbits, own_wait(layout, rank, pid)
    for tid in range(pid, pid + HELPERS + 1):
        age = 60 * SECOND + noise(28)
        thread: Json = {"pid": pid, "tid": tid, "start_ns": noise(32), "state": "sleeping", "asleep_ns": age}
        thread |= {"name": "python", "in_place_ns": age, "cpu_ns": noise(24), "helper": tid > pid}
        thread["stack"] = 2 + tid % 2 if tid > pid else int(bool(awaited))
        inspection["threads"].append(thread)
        if tid == pid:
            thread["values"] = [*range(VALUES), VALUES + (rank == layout.late), VALUES + 2 + rank % TENSOR]
            if not awaited:
                continue
            thread["branches"] = [BRANCH | {"frame": MAIN_FRAME}]
        place = len(inspection["resources"])
        thread["wait"] = {"resource": place, "must_end": tid == pid, "idle": tid > pid, "age_ns": age}
        address = hex(0x55D000000000 + noise(32))
        idle = {"key": f"futex:{pid}:{address}", "kind": "condition", "what": f"condition variable {address}"}
        inspection["resources"].append(idle if tid > pid else awaited)


def connections_of(layout: Layout, rank: int, pid: int) -> list[Json]:
    """To its two neighbours in a ring across the hosts."""

    def end(owner: int, port: int) -> str:
        host = owner % layout.world // TENSOR
        return f"10.{host >> 8}.{host & 255}.1:{port + owner % TENSOR}"

    common = {"pid": pid, "use": "ranks", "sent": 4096, "received": 4096}
    broken = {"unanswered": True, "sent": 8192} if (layout.shape, rank) == (Shape.BROKEN_LINK, layout.late) else {}
    return [
        common | {"local": end(rank, 40000), "remote": end(rank + TENSOR, 50000)} | broken,
        common | {"local": end(rank, 50000), "remote": end(rank - TENSOR, 40000)},
    ]


@functools.cache
def history(issued: int, last: str) -> str:
    return json.dumps(
        [operation(issued - back) for back in range(1, HISTORY)[::-1]] + [operation(issued, last)],
        separators=(",", ":"),
    )


def add_groups(inspection: Json, groups: dict[str, Json], layout: Layout, rank: int, pid: int) -> None:
    if layout.shape == Shape.START_UP:
        world = groups.setdefault("0", {"job": JOB, "name": "0", "ranks": [[0, layout.world, 1]], "members": []})
        world["members"].append({"rank": rank, "issuer_tid": pid, "pending": [{"name": "init_process_group"}]})
        return
    waits_in = layout.waits_in(rank)
    device: Json = {"pid": pid, "gpu": f"GPU {rank % TENSOR}, 0000:18:00.0", "queue": [], "communicators": []}
    inspection["devices"].append(device)
    inspection["connections"] += connections_of(layout, rank, pid)
    for number, (name, ranks) in enumerate(layout.groups(rank)):
        empty = {"job": JOB, "name": name, "backend": "nccl", "on_device": True, "ranks": [ranks], "members": []}
        issued = STEP + (number <= waits_in)
        odd = (layout.shape, rank, number) == (Shape.MISMATCH, layout.late, waits_in)
        last = "broadcast" if odd else "all_reduce"
        # Spelling out every history anew would take most of the time.
        member = {"rank": rank, "issued": issued, "recent": f"\0{issued} {last}\0"}
        groups.setdefault(name, empty)["members"].append(member)
        device["communicators"].append({"id": name, "rank": (rank - ranks[0]) // ranks[2], "size": ranks[1]})
        if number == waits_in:
            member["pending"] = [operation(issued, last)]
            queued = {"group": list(groups).index(name), "operation": operation(issued, last), "unfinished": True}
            device["queue"].append(queued)


def name_of(host: int) -> str:
    return f"gpu{host:05}"


def inspection_of(layout: Layout, host: int) -> str:
    inspection: Json = {key: [] for key in ("processes", "threads", "resources", "ranks", "devices", "connections")}
    groups: dict[str, Json] = {}
    for rank in range(host * TENSOR, (host + 1) * TENSOR):
        pid = 1000 + 100 * (rank % TENSOR)
        process: Json = {"pid": pid, "local_pid": pid, "start_ns": pid, "name": "python", "host": name_of(host)}
        inspection["processes"].append(process)
        inspection["ranks"].append({"job": JOB, "rank": rank, "pid": pid})
        add_threads(inspection, layout, rank, pid)
        if (layout.shape, rank) != (Shape.START_UP, layout.late):
            add_groups(inspection, groups, layout, rank, pid)
    parts = json.dumps(inspection | {"groups": list(groups.values())}, separators=(",", ":")).split("\\u0000")
    for index in range(1, len(parts), 2):
        issued, last = parts[index].split()
        parts[index - 1 : index + 2] = parts[index - 1][:-1], history(int(issued), last), parts[index + 1][1:]
    return "".join(parts)


def snapshot_of(layout: Layout, host: int) -> str:
    inspection = inspection_of(layout, host)[1:]
    inspections = ",".join(f'{{"time_ns":{(100 + host + number) * SECOND},{inspection}' for number in (0, 1))
    rest = {key: SAMPLE[key] for key in ("format", "version", "frames", "stacks", "threshold_ns", "unix_time")}
    text = json.dumps(rest | {"host": name_of(host), "values": values_of(host)}, separators=(",", ":"))
    return f'{text[:-1]},"looks":[{inspections}]}}\n'
