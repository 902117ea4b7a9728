"""Calls each entry point of a real libnccl, on a communicator built by hand, and then deadlocks so that it is reported.

Without a GPU the calls return errors. It prints, as JSON, what it planted and what the real accessors say.
usage: real_nccl_job.py LIBRARY OFFSETS
"""

import ctypes
import json
import sys
import threading
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

MAGIC, HASH, RANK, SIZE, DEVICE, FAILED = 0x0280028002800280, 0x1234ABCD5678EF01, 5, 7, 3, 3
FLOAT16, SUM, STREAM = 6, 0, 0x7F00DEAD0000


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_char * 128)]


nccl, offsets = ctypes.CDLL(sys.argv[1]), json.loads(sys.argv[2])
memory, never_aborted = ctypes.create_string_buffer(max(offsets.values()) + 4096), c_uint64()
comm, stream = c_void_p(ctypes.addressof(memory)), c_void_p(STREAM)


def plant(field, value, kind=c_uint64, index=0):
    if field in offsets:
        kind.from_buffer(memory, offsets[field] + 8 * index).value = value


def ask(function, *arguments):
    answer = c_int()
    assert getattr(nccl, function)(*arguments, byref(answer)) == 0, function
    return answer.value


for field, value in {
    "startMagic": MAGIC,
    "endMagic": MAGIC,
    "commHash": HASH,
    "abortFlag": ctypes.addressof(never_aborted),
}.items():
    plant(field, value)
for field, value in {"rank": RANK, "nRanks": SIZE, "cudaDev": DEVICE}.items():
    plant(field, value, c_int)
for kind in range(5):
    plant("seqNumber", 10 + kind, index=kind)
facts = {
    "address": hex(comm.value),
    "id": f"{HASH:016x}",
    "rank": ask("ncclCommUserRank", comm),
    "size": ask("ncclCommCount", comm),
    "device": ask("ncclCommCuDevice", comm),
}
plant("asyncResult", FAILED, c_int)  # NCCL now turns every call away before it touches the rest.
print("ready", json.dumps({"version": ask("ncclGetVersion"), "communicator": facts}), flush=True)
sys.stdin.readline()

made = []


def call(function, *arguments, **expected):
    if hasattr(nccl, function):
        getattr(nccl, function)(*arguments)
        made.append({"function": function, **expected})


def operation(function, before, after, suffixes=("", "Config"), **expected):
    for suffix in suffixes:
        count = 2**33 + len(made)
        common = {"count": count, "dtype": "float16", "communicator": hex(comm.value), "stream": hex(STREAM)}
        call(
            function + suffix,
            *[None] * before,
            c_size_t(count),
            FLOAT16,
            *after,
            comm,
            stream,
            None,
            **common,
            **expected,
        )


operation("ncclAllReduce", 2, [SUM], name="all_reduce")
operation("ncclReduce", 2, [SUM, 4], name="reduce", root=4)
operation("ncclReduceScatter", 2, [SUM], name="reduce_scatter")
operation("ncclAllGather", 2, [], name="all_gather")
operation("ncclBroadcast", 2, [2], name="broadcast", root=2)
operation("ncclBcast", 1, [1], name="broadcast", root=1)
operation("ncclAlltoAll", 2, [], name="all_to_all")
operation("ncclGather", 2, [6], name="gather", root=6)
operation("ncclScatter", 2, [3], name="scatter", root=3)
call("ncclGroupStart")
operation("ncclSend", 1, [6], [""], name="send", peer=6)
operation("ncclRecv", 1, [4], [""], name="recv", peer=4)
call("ncclGroupEnd")
new, identity = c_void_p(), UniqueId()
call("ncclCommInitRank", byref(new), 9, identity, 8, size=9, rank=8)
call("ncclCommInitRankConfig", byref(new), 11, identity, 10, None, size=11, rank=10)
call("ncclCommInitRankScalable", byref(new), 13, 12, 1, byref(identity), None, size=13, rank=12)
call("ncclCommInitAll", byref((c_void_p * 2)()), 2, None, size=2)
call("ncclCommSplit", comm, 21, 22, byref(new), None, communicator=hex(comm.value), color=21, rank=22)
call("ncclCommShrink", comm, byref(c_int(1)), 1, byref(new), None, 0, communicator=hex(comm.value), count=1)
call("ncclCommAbort", None, communicator="0x0")
call("ncclCommDestroy", None, communicator="0x0")
print("called", json.dumps(made), flush=True)

lock = threading.Lock()
with lock:
    lock.acquire()
