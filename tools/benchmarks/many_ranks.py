"""The size of a host's snapshot, and the cost of judging those of a large job."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from pathlib import Path

import runner
import snapshot_files
from bench_support import BASELINE, PYTHON, ROOT, TORCHBPF, WORKLOADS, baseline, row
from generated_job import TENSOR, Layout, Shape, name_of, snapshot_of

HOSTS = (128, 2048, 16384)
ROUNDS, MOST_REPEATS = 10, 8


def generate(folder: Path, hosts: int, shape: Shape) -> Layout:
    """In the current format, which the product's own writer gives them."""
    folder.mkdir(exist_ok=True)
    layout, build = Layout(hosts, shape), Path(TORCHBPF).parent
    subprocess.run(["cmake", "--build", build, "--target", "resave"], check=True, stdout=subprocess.DEVNULL)
    with subprocess.Popen([build / "tests/resave", folder], stdin=subprocess.PIPE, text=True) as writer:
        assert writer.stdin
        writer.stdin.writelines(snapshot_of(layout, host) for host in range(hosts))
    return layout


def analyze(program: str, folder: Path, runs: int = 1) -> tuple[float, float, str]:
    """The mean time, the most memory in GB, and the verdict.

    An untimed run comes first. A virtual machine may give free memory back to its host after two seconds, and then
    takes three times as long to touch it. Without this run, hardly any but the largest size would pay for that.
    """
    subprocess.run([program, "analyze", folder], stdout=subprocess.DEVNULL, check=False)
    start, memory, text = time.monotonic(), 0, ""
    for _ in range(runs):
        process = subprocess.Popen([program, "analyze", folder], stdout=subprocess.PIPE, text=True)
        text = process.stdout.read() if process.stdout else ""
        memory = max(memory, os.wait4(process.pid, 0)[2].ru_maxrss)
    return (time.monotonic() - start) / runs, memory / 2**20, text


def check(layout: Layout, text: str) -> None:
    blamed = [" ".join(line.split()[:2]) for line in text.splitlines() if "start here" in line]
    expected, words = [f"rank {layout.late}"], ""
    if layout.shape == Shape.TEARDOWN:
        expected = [f"ranks 0-{layout.world - 1}"]
    elif layout.shape == Shape.BROKEN_LINK:
        expected, words = [], name_of(layout.late // TENSOR)
    elif layout.shape == Shape.MISMATCH:
        words = f"`batches` is 24 on rank {layout.late},"
    if blamed != expected or words not in text:
        raise RuntimeError(f"it should blame {expected}, and say {words!r}:\n{text}")


def judge(shape: Shape) -> list[tuple[float, float, str]]:
    """For each size, its best round. The smaller ones are repeated, as one short run can miss all the noise."""
    with tempfile.TemporaryDirectory() as top:
        layouts = {hosts: generate(Path(top, str(hosts)), hosts, shape) for hosts in HOSTS}
        os.sync()  # Or writing them back competes with the runs.
        rounds = [
            [analyze(TORCHBPF, Path(top, str(hosts)), min(HOSTS[-1] // hosts, MOST_REPEATS)) for hosts in HOSTS]
            for _ in range(ROUNDS)
        ]
    for layout, (_, _, text) in zip(layouts.values(), rounds[0]):
        check(layout, text)
    return [min(results) for results in zip(*rounds)]


def judge_with_baseline(shape: Shape) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        layout = Layout(HOSTS[1], shape)
        for host in range(HOSTS[1]):
            Path(folder, f"{name_of(host)}.json").write_text(snapshot_of(layout, host))
        os.sync()
        return min(analyze(baseline(), Path(folder)) for _ in range(ROUNDS))[:2]


def cluster() -> None:
    # That release takes far longer on a mismatch, and does not know all the shapes.
    most_seconds, most_memory = judge_with_baseline(Shape.STRAGGLER)
    row(
        f"{BASELINE} on {HOSTS[1] * TENSOR:,} ranks, of which one is late",
        f"{most_seconds:.1f} s, {most_memory:.2f} GB",
    )
    for shape in Shape:
        results = judge(shape)
        seconds, memory, text = results[-1]
        print(text)
        for hosts, (time_taken, size, _) in zip(HOSTS, results):
            row(f"Judging {hosts * TENSOR:,} ranks: {shape.value}", f"{time_taken:.2f} s, {size:.2f} GB")
        for what, ratio in (("time", seconds / most_seconds), ("memory", memory / most_memory)):
            row(f"  the last against {BASELINE}, in {what}", f"{ratio:.2f}", "<= 1", ratio <= 1)
        for index in (1, 2):
            growth = 10 * results[index][0] / results[index - 1][0] / (HOSTS[index] / HOSTS[index - 1])
            row(
                f"  time for ten times the ranks, up to {HOSTS[index] * TENSOR:,}",
                f"{growth:.1f}x",
                "<= 11x",
                growth <= 11,
            )
        lines = text.splitlines()
        row("  its text", f"{len(lines)} lines of at most {max(map(len, lines))}", "<= 40 lines", len(lines) <= 40)


def describe(text: str) -> str:
    snapshot = snapshot_files.load(text)
    inspection = snapshot["looks"][-1]
    ranks, threads = len(inspection["ranks"]), len(inspection["threads"])
    return f"{len(text) // ranks} bytes and {threads // ranks} threads a rank, {len(snapshot['frames'])} frames"


def snapshot_bytes() -> None:
    with runner.reaping():
        job = subprocess.Popen([PYTHON, WORKLOADS / "late_rank.py"], stdout=subprocess.PIPE)
        assert job.stdout and job.stdout.readline()
        dump = ["dump", "--pid", str(job.pid), "--threshold", "2s", "-o", "-"]
        now, then = (
            subprocess.check_output([one, *dump], stderr=subprocess.DEVNULL, text=True)
            for one in (TORCHBPF, baseline())
        )
    ratio = len(now) / len(then)
    result = f"{len(now) // TENSOR}, {ratio:.2f} of {BASELINE}'s {len(then) // TENSOR}"
    row("A snapshot's bytes for each of 8 hung ranks", result, "<= 0.2", ratio <= 0.2)
    with tempfile.TemporaryDirectory() as folder:
        generate(Path(folder), HOSTS[0], Shape.STRAGGLER)
        row("  a generated one", describe(Path(folder, f"{name_of(0)}.json").read_text()))
    row("  that one of Gloo", describe(now))
    row("  one of three ranks on a real GPU", describe((ROOT / "tests/data/v2/h100_stuck_in_ring.json").read_text()))
