"""This kernel, with each of its features taken away."""

import pytest
import runner
import score
from support import CASES, DEADLOCK, PYTHON, TORCHBPF, torchbpf

PROGRAMS = {
    "lifecycle": "forks and exits",
    "syscalls": "syscall programs",
    "wakeups": "wake-ups",
    "uprobes": "uprobes",
    "sampler": "sampler",
    "files": "file iterator",
}


@pytest.mark.parametrize(
    ("helper", "case"),
    [
        ("task_pt_regs", "python_gil_held_by_spin.py"),
        ("attach_cookie", "nccl_sizes_differ.cc"),
        ("task_storage", "python_stale_build_lock.py"),
    ],
)
def test_each_fallback_gives_the_same_verdict(monkeypatch, helper, case):
    monkeypatch.setenv("TORCHBPF_WITHOUT", helper)
    result = torchbpf("doctor")
    assert [line.split()[1] for line in result.stdout.splitlines() if line.startswith("fallback")] == [helper]
    assert result.returncode == 0
    score.judge(CASES / case, PYTHON, TORCHBPF, "live", runner.runs(CASES / case)[0][0])


@pytest.mark.parametrize("feature", PROGRAMS)
def test_without_a_kind_of_program_doctor_says_so_and_a_deadlock_is_still_found(start, monkeypatch, feature):
    job = start.python(DEADLOCK)
    monkeypatch.setenv("TORCHBPF_WITHOUT", feature)
    result = torchbpf("doctor")
    assert (result.returncode, result.stdout.count("limited ")) == (
        3,
        1,
    ) and f"limited  {PROGRAMS[feature]}" in result.stdout
    tracer = start.watch(job.pid)
    assert (tracer.first["findings"] or tracer.report()["findings"])[0]["kind"] == "deadlock"
