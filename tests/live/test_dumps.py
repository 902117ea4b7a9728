"""`analyze` on the Flight Recorder's dumps, which real PyTorch writes."""

import gzip
import json
import os
import pickle
import shutil

import flight_dumps
import pytest
from support import PATIENCE_S, PYTHON, torchbpf

pytestmark = pytest.mark.torch


@pytest.fixture
def dumps(recent_torch, start):
    def write(backend, trouble):
        job = flight_dumps.write(PYTHON, backend, trouble, start.folder / "dumps")
        assert (job.wait(PATIENCE_S) == 0) == (trouble != "timeout")
        return start.folder / "dumps"

    return write


def analyze(*paths):
    result = torchbpf("analyze", "--format", "json", *paths)
    assert result.stdout, result.stderr
    return json.loads(result.stdout) | {"status": result.returncode}


def verdict(report):
    return [
        (one["kind"], *(sorted(entry["rank"] for entry in one[side]) for side in ("culprits", "waiters")))
        for one in report["findings"]
    ]


def gaps(report):
    return {gap["code"]: gap["message"] for gap in report["gaps"]}


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_a_late_rank_is_named_from_pickles_and_from_json(dumps, backend):
    folder = dumps(backend, "late")
    late = folder / "trace_1.json"
    (rewritten := folder.parent / late.name).write_text(json.dumps(json.loads(late.read_text(), parse_int=float)))
    (finding,) = analyze(folder / "trace_0", rewritten)["findings"]
    assert "rank 1 (3 issued so far)" in finding["waiters"][0]["wait"]["released_by"]
    for paths in ([folder], folder.glob("*.json"), folder.glob("trace_?")):
        report = analyze(*paths)
        assert (report["status"], verdict(report)) == (1, [("stall", [1], [0, 2])])
    (finding,) = report["findings"]
    assert "The last call of a late rank" in flight_dumps.JOB.read_text().split("\n")[line_of(finding) - 1]
    assert "cannot tell whether a rank's program or its GPU" in finding["advice"][0]


def line_of(finding):
    return finding["culprits"][0]["location"]["line"]


def test_a_mismatch_has_both_calls(dumps):
    report = analyze(dumps("nccl", "mismatch"))
    assert verdict(report) == [("mismatch", [1], [0, 2])]
    (finding,) = report["findings"]
    assert "broadcast #4 against all_reduce #4" in finding["summary"]
    lines = flight_dumps.JOB.read_text().split("\n")
    odd = next(history["operations"] for history in finding["collectives"] if history["ranks"] == [1])
    before, last = (lines[int(operation["site"].split(":")[1]) - 1] for operation in odd[-2:])
    assert "The last call of a late rank" in before and "dist.broadcast(" in last


def test_dumps_without_a_fault_blame_nobody_and_are_not_called_healthy(dumps):
    folder = dumps("nccl", "none")
    assert "have no entries" in torchbpf("analyze", *folder.glob("unused_*")).stderr
    report = analyze(folder)
    assert (report["status"], report["findings"], list(gaps(report))) == (3, [], ["dumps_only"])


def test_after_a_real_timeout_the_late_rank_is_the_culprit_or_the_missing_one(dumps):
    """PyTorch 2.16 writes no dump on a rank that is in no collective."""
    folder = dumps("nccl", "timeout")
    report = analyze(folder)
    if (folder / "trace_1").exists():
        assert verdict(report) == [("stall", [1], [0, 2])]
    else:
        assert report["status"] == 3 and report["findings"] == []
        assert "no dump of rank 1." in gaps(report)["rank_unseen"]


def test_files_that_are_damaged_missing_or_misnamed(dumps, tmp_path):
    folder = dumps("gloo", "late")
    for path in [*folder.glob("*.json"), *folder.glob("unused_*")]:
        path.unlink()
    last, whole = folder / "trace_2", (folder / "trace_2").read_bytes()

    class Command:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    last.write_bytes(whole[: len(whole) // 2])
    report = analyze(folder)
    assert verdict(report) == [("stall", [1], [0])]
    assert "trace_2" in gaps(report)["snapshot_damaged"] and "cut short" in gaps(report)["snapshot_damaged"]
    assert "no dump of rank 2" in gaps(report)["rank_unseen"]

    last.write_bytes(pickle.dumps(Command()))
    assert "trace_2" in gaps(analyze(folder))["file_skipped"]
    assert "plain data" in torchbpf("analyze", last).stderr
    assert not (tmp_path / "ran").exists()

    for protocol in range(2, pickle.HIGHEST_PROTOCOL + 1):
        last.write_bytes(gzip.compress(pickle.dumps(pickle.loads(whole), protocol)))
        assert verdict(analyze(folder)) == [("stall", [1], [0, 2])]

    result = torchbpf("analyze", shutil.copy(last, tmp_path / "trace"))
    assert result.returncode == 2 and "name that ends with its rank" in result.stderr
