"""The calls that a report names, and the lines that it gives for them."""

import pytest
from support import PYTHON, eventually, once

pytestmark = [pytest.mark.torch, pytest.mark.usefixtures("recent_torch")]

RANK = """\
import os, sys, time, torch, torch.distributed as dist
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
rank = int(sys.argv[1])
dist.init_process_group("gloo", init_method=sys.argv[2], rank=rank, world_size=2)
x = torch.ones(4)
print("ready", flush=True)
input()
"""
FIRST_LINE = RANK.count("\n") + 1


@pytest.fixture(params=["late", "live"])
def finding_of(request, start):
    """Runs some lines on two ranks. Each rank prints "last" before the call that it stays in."""

    def run(*lines):
        script = start.script(RANK + "\n".join(lines))
        ranks = [start.command(PYTHON, script, rank, f"file://{start.folder}/store") for rank in range(2)]
        for rank in ranks:
            rank.out.until("ready")
        arguments = (ranks[0].pid, "--pid", ranks[1].pid, "--threshold", "2s")
        tracer = start.watch(*arguments) if request.param == "live" else None
        for rank in ranks:
            print(file=rank.stdin)
        for rank in ranks:
            rank.out.until("last")
        (finding,) = eventually(lambda: (tracer.report() if tracer else once(*arguments))["findings"])
        return finding

    return run


LAST = "print('last', flush=True)"


def site(index):
    return f"line {FIRST_LINE + index}"


def history(finding):
    return " ".join(reason["text"] for reason in finding["why"] if reason["kind"] == "history")


@pytest.mark.parametrize(
    ("call", "name"),
    [
        ("dist.reduce_scatter_tensor(torch.ones(2), x)", "reduce_scatter_tensor"),
        ("work = dist.reduce_scatter_tensor(torch.ones(2), x, async_op=True); work.wait()", "reduce_scatter_tensor"),
        ("dist.reduce_scatter(x, [x.clone(), x.clone()])", "reduce_scatter"),
        ("dist.all_gather_object([None, None], 'a')", "all_gather_object"),
    ],
    ids=["tensor", "async", "list", "object"],
)
def test_a_collective_goes_by_the_call_that_the_program_made(finding_of, call, name):
    finding = finding_of("for _ in range(24): dist.all_reduce(x)", LAST, "if rank: dist.barrier()", call)
    assert f"{name} #25 against barrier #25" in finding["summary"]
    assert finding["culprits"][0]["wait"]["what"].startswith(f"{name} #25 ")
    assert history(finding).startswith(f"All ranks issued the same 24 collectives on group 0. #25 is {name} ")
    assert history(finding).endswith(f"from {site(3)} on rank 0, and barrier from {site(2)} on rank 1")


def test_a_skipped_call_is_found_among_those_that_have_finished(finding_of):
    finding = finding_of(
        "for step in range(6):",
        "    if (rank, step) != (1, 3): dist.all_reduce(x)",
        f"    if (rank, step) == (0, 5): {LAST}",
        "    dist.all_reduce(x)",
        LAST,
        "dist.barrier()",
    )
    assert history(finding) == (
        f"The first collective to differ on group 0 is #7, which has finished: all_reduce (float32 x 4) from {site(1)} "
        f"on rank 0, and all_reduce (float32 x 4) from {site(3)} on rank 1"
    )


def test_a_monitored_barrier_on_one_rank_does_not_shift_the_history(finding_of):
    finding = finding_of(
        "for size in range(1, 9): dist.all_reduce(torch.ones(size))",
        LAST,
        "time.sleep(600) if rank else dist.monitored_barrier()",
    )
    assert "monitored_barrier from rank 1" in finding["summary"] + str(finding["waiters"])
    assert "differ" not in history(finding)
