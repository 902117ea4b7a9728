"""The autograd probes: that they fire, keep to their budget, and do no harm."""

import os
import re
import shutil
import struct
import subprocess

import pytest
import runner
import score
from support import CASES, PYTHON, TORCHBPF, Lines, eventually, once, stop

pytestmark = pytest.mark.torch

THREAD_MAIN, POP = "Engine::thread_main", "ReadyQueue::pop"
SHT_SYMTAB = 2

# Imports PyTorch when told to, then runs one backward pass for each line of input.
STEPS_ON_REQUEST = """
    import sys
    print("ready", flush=True)
    input()
    import torch

    class Fails(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        @staticmethod
        def backward(ctx, grad):
            raise ValueError("from Python")

    print("imported", flush=True)
    for request in map(str.strip, sys.stdin):
        x = torch.ones(4, requires_grad=True)
        y = Fails.apply(x) if request == "python" else x.sigmoid()
        if request == "native":
            y.mul_(2)  # The engine throws when it finds that a saved tensor was overwritten.
        try:
            y.sum().backward()
            print("stepped", flush=True)
        except (ValueError, RuntimeError) as error:
            print("caught", type(error).__name__, flush=True)
"""


def breakpoints(pid):
    """How many of the engine's two probed functions start with other bytes than they do in the file."""
    library = runner.torch_facts(PYTHON)["library"]
    listing = "".join(subprocess.check_output(["nm", "-p", *table, library], text=True) for table in ([], ["-D"]))
    pattern = r"^([0-9a-f]{16}) \w _ZN5torch8autograd(?:6Engine11thread_main\w+|10ReadyQueue3popEv)$"
    offsets = {int(address, 16) for address in re.findall(pattern, listing, re.MULTILINE)}
    with open(f"/proc/{pid}/maps") as maps:
        base = int(next(line for line in maps if library in line).split("-")[0], 16)

    def count():
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            return sum(memory.seek(base + offset) and memory.read(1) == b"\xcc" for offset in offsets)

    return count, len(offsets)


def ask(job, request):
    print(request, file=job.stdin)
    return job.out.next().strip()


def hits(errors):
    return {name: int(count) for name, count in re.findall(r"(\S+) (\d+) hit", errors)}


def attach_before_import(start):
    job = start.python(STEPS_ON_REQUEST)
    tracer = start.watch(job.pid, "--threshold", "1h", "--overhead-budget", "100%")
    assert ask(job, "import") == "imported"
    planted, expected = breakpoints(job.pid)
    eventually(lambda: planted() == expected)
    return job, tracer, planted, expected


def test_both_probes_fire_in_a_library_that_loads_after_the_attach(start):
    job, tracer, planted, expected = attach_before_import(start)
    for _ in range(10):
        assert ask(job, "step") == "stepped"
    status, errors = stop(tracer)
    assert status == 0
    assert hits(errors)[THREAD_MAIN] == 10
    if expected == 2:  # The matrix also has a stripped build.
        assert hits(errors)[POP] == 30  # SumBackward0, SigmoidBackward0 and AccumulateGrad.
    assert planted() == 0


def test_exceptions_from_backward_are_still_caught(start):
    job, tracer, _, _ = attach_before_import(start)
    assert ask(job, "python") == "caught ValueError"
    assert ask(job, "native") == "caught RuntimeError"
    assert ask(job, "step") == "stepped"
    assert hits(stop(tracer)[1])[THREAD_MAIN] == 3


def test_a_killed_tracer_leaves_no_breakpoint(start):
    job, tracer, planted, _ = attach_before_import(start)
    tracer.kill()
    eventually(lambda: planted() == 0)
    assert ask(job, "step") == "stepped"


def test_once_plants_no_uprobe(start):
    job = start.python(STEPS_ON_REQUEST)
    assert ask(job, "import") == "imported"
    states = {probe["name"]: probe["state"] for probe in once(job.pid)["probes"]}
    assert (states[THREAD_MAIN], states[POP]) == ("off", "off")


def test_a_hot_probe_is_detached_and_rearmed_when_progress_stops(start):
    job = start.python("""
        import os, threading, torch
        torch.set_num_threads(1)
        x = torch.ones(2, requires_grad=True)
        x.register_hook(lambda _: threading.Event().wait() if os.path.exists("hang") else None)
        print("ready", flush=True)
        while True:
            y = x
            for _ in range(200):
                y = y.tanh()
            y.sum().backward()
    """)
    planted, expected = breakpoints(job.pid)
    if expected != 2:
        pytest.skip("the matrix's stripped build has no ReadyQueue::pop")
    tracer = start.watch(job.pid, "--threshold", "4s", "--overhead-budget", "1%")
    Lines(tracer.stderr).until(f"the {POP} probe is over --overhead-budget")
    eventually(lambda: planted() == 1)
    (start.folder / "hang").touch()
    report = tracer.report()
    pop = next(probe for probe in report["probes"] if probe["name"] == POP)
    assert pop["hits"] > 0
    assert (pop["state"], planted()) == ("on", 2)
    assert report["findings"][0]["culprits"][0]["task"] == "autograd node AccumulateGrad"


def copy_without_symbol_table(library, copy):
    """Blanks the table's section header. The strip tools break the wheels whose headers patchelf has moved."""
    shutil.copy(library, copy)
    with open(copy, "r+b") as file:
        table, size, count = struct.unpack("<40xQ10xHH2x", file.read(64))
        for header in range(table, table + size * count, size):
            if struct.unpack("<4xI", os.pread(file.fileno(), 8, header)) == (SHT_SYMTAB,):
                os.pwrite(file.fileno(), bytes(size), header)


@pytest.mark.parametrize("mode", ["late", "live"])
def test_a_stripped_library_still_gets_a_verdict(tmp_path, mode):
    library = runner.torch_facts(PYTHON)["library"]
    stripped = tmp_path / "stripped.so"
    copy_without_symbol_table(library, stripped)
    assert "ReadyQueue3pop" not in subprocess.check_output(["readelf", "-sW", stripped], text=True)
    python = tmp_path / "python"
    mount = f'mount --bind {stripped} {library} && exec {PYTHON} "$@"'
    python.write_text(f"#!/bin/sh\nexec unshare --mount sh -c '{mount}' sh \"$@\"\n")
    python.chmod(0o755)
    for case in ("autograd_worker_stuck_in_node.py", "autograd_callback_spins.py"):
        score.judge(CASES / case, str(python), TORCHBPF, mode)
    shutil.rmtree(tmp_path)
