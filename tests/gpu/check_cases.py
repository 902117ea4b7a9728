"""The jobs of tools/gpu-check, for one real GPU. It imports PyTorch once, and forks a job for each line of its input.

Every kernel ends by itself: a busy one after HOLD_S, and one of NCCL's when the late rank comes or its group times out.
"""

import contextlib
import faulthandler
import json
import os
import signal
import sys
import threading
import time
import traceback
from datetime import timedelta
from pathlib import Path

import sockets
import torch
import torch.distributed as dist

HOLD_S = 30
CASES = {}
GPU_WAIT = {"says": r"the GPU to finish", "culprit_line": True}
RANK_1_LATE = {"ranks": 2, "says": r"^stall: 1 of 2 ranks has waited \S+ for rank 1", "culprit_line": True}
# The proxy's counters were read, and for every send the memory that it shares with the GPU.
COUNTERS = {
    "ranks": 3,
    "saved": r'^(?!.*"sends":true,[^}]*"pattern":"(?!idle)[^}]*"arrived":0}).*"sends":true,[^}]*"gpu":',
}
RANK_1_STUCK = COUNTERS | {"says": r"the GPU of rank 1 is stuck"}
LINK_CUT = COUNTERS | {"says": r"no data gets through (to or from|from rank \d on \S+ to) rank 1"}
QUIET = {"says": r"^no finding$"}


def case(claim, says, ranks=1, culprit_line=False, live=False, cupti=False, env=None, saved=""):
    """`says` has to match the findings, gaps and devices of the report, as tools/gpu-check writes them on one line.

    `saved` has to match the snapshot, as format 1 would have it.
    """

    def register(main):
        facts = {"claim": claim, "says": says, "culprit_line": culprit_line, "live": live, "cupti": cupti}
        facts["saved"] = saved
        CASES[main.__name__] = (main, ranks, env or {}, facts)

    return register


def busy(seconds=HOLD_S):
    torch.cuda._sleep(int(seconds * 2e9))


def ready():
    Path(f"ready-{os.getpid()}").touch()


def join(x, eager=True):
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    options = {"device_id": x.device} if eager else {}
    dist.init_process_group(
        "nccl", f"file://{Path('store').resolve()}", timedelta(seconds=HOLD_S + 10), size, rank, **options
    )
    dist.all_reduce(x)
    torch.cuda.synchronize()
    return rank


def hold_rank_1():
    ready()
    if dist.get_rank() == 1:
        time.sleep(HOLD_S)


@case("A wait for .item() is seen, and unwound to the user's line", **GPU_WAIT)
def item(x):
    busy(), ready(), x.sum().item()


@case("So is one for a stream", **GPU_WAIT)
def stream(x):
    busy(), ready(), torch.cuda.current_stream().synchronize()


@case("A late rank is blamed", **RANK_1_LATE)
def late_rank(x):
    join(x), hold_rank_1(), dist.all_reduce(x), x.sum().item()


@case(
    "Loading a new kernel behind a stuck collective is a wait. The backtraces show the watchdog's lock", **RANK_1_LATE
)
def new_kernel(x):
    join(x), hold_rank_1(), dist.all_reduce(x), x.cos_(), torch.cuda.synchronize()


@case("Healthy DDP with pinned memory raises nothing", ranks=2, **QUIET)
def healthy_ddp(x):
    join(x)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.PReLU().cuda())
    batches = torch.utils.data.DataLoader(torch.ones(100_000, 64), 8, num_workers=1, pin_memory=True)
    for step, batch in enumerate(batches):
        busy(0.02)
        loss = model(batch.cuda(non_blocking=True)).sum()
        loss.backward(), loss.item()
        if step == 2:
            ready()


@case("Ranks that destroy their group while one writes a checkpoint raise nothing", ranks=2, **QUIET)
def destroy(x):
    rank, end = join(x), time.monotonic() + HOLD_S
    ready()
    while rank == 1 and time.monotonic() < end:
        Path("checkpoint").write_bytes(bytes(1 << 20)), time.sleep(0.05)
    dist.destroy_process_group()


@case("Finished batches of transfers do not hide a late rank", **RANK_1_LATE)
def batched_transfers(x):
    rank = join(x)
    for _ in range(2):
        for work in dist.batch_isend_irecv([dist.P2POp(dist.irecv if rank else dist.isend, x, 1 - rank)]):
            work.wait()
    torch.cuda.synchronize(), hold_rank_1(), dist.all_reduce(x), x.sum().item()


@case("A first send waits for its peer", **RANK_1_LATE)
def first_send(x):
    rank = join(x, eager=False)
    hold_rank_1(), (dist.recv if rank else dist.send)(x, 1 - rank), x.sum().item()


@case("So does one on a non-blocking communicator", **RANK_1_LATE, env={"TORCH_NCCL_USE_COMM_NONBLOCKING": "1"})
def nonblocking(x):
    rank = join(x)
    hold_rank_1(), (dist.recv if rank else dist.send)(x, 1 - rank), x.sum().item()


@case("Shards of different sizes are a mismatch", ranks=2, says=r"^mismatch")
def sizes_differ(x):
    shard = torch.ones(2**20 << join(x), device="cuda")
    whole = torch.empty(2 * len(shard), device="cuda")
    ready(), dist.all_gather_into_tensor(whole, shard), x.sum().item()
    time.sleep(HOLD_S)  # The rank with the smaller shard finishes.


@case("A rank that does not replay a graph is blamed", **RANK_1_LATE | {"says": "for rank 1.*cuda_graph_replay"})
def graph(x):
    join(x)
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        dist.all_reduce(x)
    captured.replay(), torch.cuda.synchronize(), hold_rank_1(), captured.replay(), torch.cuda.synchronize()


@case("Triton's first launch behind a long kernel is a wait", **GPU_WAIT)
def triton(x):
    compiled = torch.compile(lambda x: x.sin() + 1, options={"compile_threads": 1})
    compiled(x), torch.cuda.synchronize(), busy(), ready(), compiled(x.double()).sum().item()


@case("A first call of cuBLAS behind a long kernel is a wait", **GPU_WAIT)
def cublas(x):
    matrix = torch.ones(256, 256, device="cuda")
    busy(), ready(), (matrix @ matrix).sum().item()


@case("Many short waits on one line are no stall", **QUIET)
def short_waits(x):
    ready()
    for _ in range(10 * HOLD_S):
        busy(0.1), x.sum().item()


@case(
    "A communicator, its GPU and its unfinished collective are read late", says=r"rank 0 did not finish.*GPU \d+, \w+:"
)
def communicator(x):
    join(x), ready(), busy(), dist.all_reduce(x), x.sum().item()


@case("The probes see PyTorch's calls into NCCL", says=r'"calls": \[[^]]*"all_reduce"', live=True)
def probes(x):
    join(x), ready(), time.sleep(4), busy(), dist.all_reduce(x), x.sum().item()


@case("CUPTI names the kernel that has not ended", says=r"finish kernel .*spin_kernel", cupti=True)
def cupti(x):
    busy(), ready(), torch.cuda.synchronize()


@case("A wait for an event is seen", **GPU_WAIT)
def event(x):
    busy(), (recorded := torch.cuda.Event()).record(), ready(), recorded.synchronize()


@case("A wait in cudaFree is seen", **GPU_WAIT)
def free(x):
    torch.empty(2**26, device="cuda")  # Dropped at once, so that the cache has a block to free.
    busy(), ready(), torch.cuda.empty_cache()


@case("A wait for room in the launch queue is seen", **GPU_WAIT)
def full_queue(x):
    busy(), ready(), [x.add_(1) for _ in range(20000)]


@case(
    "CUPTI tells a graph that has not ended from one that has", says=r"finish a CUDA graph.*\"behind\": 0", cupti=True
)
def cupti_graph(x):
    graphs = {0.001: torch.cuda.CUDAGraph(), HOLD_S: torch.cuda.CUDAGraph()}
    for seconds, captured in graphs.items():
        with torch.cuda.graph(captured):
            busy(seconds)
    [captured.replay() for captured in graphs.values()], ready(), torch.cuda.synchronize()


def all_reduce_after(fault, x, count):
    """The first one connects. Rank 1 has the fault before the second."""
    rank, data = join(x), torch.ones(count, device="cuda")
    dist.all_reduce(data), torch.cuda.synchronize(), time.sleep(0.5)
    if rank == 1:
        fault()
    time.sleep(0.5), ready(), dist.all_reduce(data), torch.cuda.synchronize()


RING, TREE = ({"NCCL_ALGO": f"Ring;allreduce:{name}"} for name in ("Ring", "Tree"))


@case("A GPU that does not send is located in a ring", **RANK_1_STUCK, env=RING)
def stuck_in_ring(x):
    all_reduce_after(busy, x, 1 << 24)


@case("So is one in a tree", **RANK_1_STUCK, env=TREE)
def stuck_in_tree(x):
    all_reduce_after(busy, x, 1 << 24)


@case("So is one in a small collective, whose protocol is LL", **RANK_1_STUCK)
def stuck_with_ll(x):
    all_reduce_after(busy, x, 1)


@case("So is one with LL128", **RANK_1_STUCK, env={"NCCL_PROTO": "LL128"})
def stuck_with_ll128(x):
    all_reduce_after(busy, x, 1 << 20)


@case("So is one in a replayed graph, whose proxy has not been told", ranks=3, says=RANK_1_STUCK["says"])
def stuck_in_graph(x):
    rank = join(x)
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        dist.all_reduce(x)
    captured.replay(), torch.cuda.synchronize(), busy(HOLD_S * (rank == 1))
    ready(), captured.replay(), torch.cuda.synchronize()


@case("A link that delivers nothing is located, and no GPU is blamed", **LINK_CUT, env=RING)
def link_cut(x):
    all_reduce_after(sockets.drop_incoming, x, 1 << 24)


@case("So is one in a small collective", **LINK_CUT)
def link_cut_with_ll(x):
    all_reduce_after(sockets.drop_incoming, x, 1024)


@case("A destroy waits for the graphs that captured the group", ranks=2, says=r"the CUDA graphs that captured")
def destroy_with_graph(x):
    join(x)
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        dist.all_reduce(x)
    captured.replay(), torch.cuda.synchronize(), ready(), dist.destroy_process_group()


@case(
    "A rank that has aborted its group is not called dead", **RANK_1_LATE | {"says": "rank 1, which has left the group"}
)
def left_group(x):
    if join(x) == 1:
        dist.distributed_c10d._abort_process_group(), ready(), time.sleep(HOLD_S)
    ready(), dist.all_reduce(x), x.sum().item()


@case("A barrier finishes against an all-reduce, and that is shown", ranks=3, says=r"barrier #2 against all_reduce #2")
def skipped_collective(x):
    if join(x) != 1:
        dist.all_reduce(x[:1])
    ready(), dist.barrier(), time.sleep(HOLD_S)


@case("Buffers of different sizes are named", ranks=3, says=r"^stall: NCCL_BUFFSIZE differs on rank 1")
def buffers_differ(x):
    if os.environ["RANK"] == "1":
        os.environ["NCCL_BUFFSIZE"] = "65536"
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"  # So the timer ends the kernel, and not the watchdog.
    threading.Timer(HOLD_S + 10, dist.distributed_c10d._abort_process_group).start()
    join(x), ready(), dist.all_reduce(torch.ones(1 << 24, device="cuda")), torch.cuda.synchronize()


def dump_when_asked(rank):
    signal.sigwait([signal.SIGUSR1])
    with open(f"python-stacks-{rank}.txt", "w") as stacks:
        faulthandler.dump_traceback(stacks)
    # Which recorder has the entries depends on the release. Their stack traces would take seconds to symbolize.
    for function, backend in (("_dump_nccl_trace", ""), ("_dump_fr_trace", "nccl"), ("_dump_fr_trace", "nccl2")):
        with contextlib.suppress(AttributeError, TypeError):
            options = {"backend": backend} if backend else {}
            trace = getattr(torch._C._distributed_c10d, function)(includeStackTraces=False, **options)
            Path(f"flight-recorder-{backend or 'legacy'}-{rank}.pickle").write_bytes(trace)
    Path(f"dumped-{os.getpid()}").touch()


def in_child(main, *arguments):
    if pid := os.fork():
        return pid
    try:
        main(*arguments)
    except BaseException:
        traceback.print_exc()
        Path("failed").touch()
    os._exit(0)


def run_rank(main, rank):
    # NCCL lets two ranks share a GPU if it takes them to be on different hosts.
    os.environ.update(RANK=str(rank), NCCL_HOSTID=f"host{rank}", NCCL_SOCKET_IFNAME="lo")
    signal.alarm(4 * HOLD_S)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    threading.Thread(target=dump_when_asked, args=(rank,), daemon=True).start()
    torch.cuda.set_device(rank % torch.cuda.device_count())  # A lazily made group expects this one.
    x = torch.ones(4, device="cuda")
    x.add_(1).sum().item(), busy(0.001)
    main(x)


def run_job(request):
    main, ranks, env, _ = CASES[request["name"]]
    os.setsid()
    os.chdir(request["folder"])
    for descriptor in (1, 2):
        os.dup2(os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    os.environ.update(env | request["env"], WORLD_SIZE=str(ranks))
    for pid in [in_child(run_rank, main, rank) for rank in range(ranks)]:
        os.waitpid(pid, 0)


if __name__ == "__main__":
    listed = {name: facts | {"ranks": ranks} for name, (_, ranks, _, facts) in CASES.items()}
    print(json.dumps({"torch": torch.__version__, "cases": listed}), flush=True)
    for line in sys.stdin:
        print(in_child(run_job, json.loads(line)), flush=True)
