"""What users hand to analyze."""

import bz2
import gzip
import json
import lzma
import os
import subprocess

import pytest
from support import ROOT, TORCHBPF, torchbpf

SAVED = ROOT / "tests/data/v1/dist_reduce_on_rank0_only.json"
FORMS = {
    "gzip": gzip.compress,
    "gzip in two parts": lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]),
    "xz": lzma.compress,
    "bzip2": bz2.compress,
    "zstd": lambda data: subprocess.check_output(["zstd", "-c"], input=data),
    "BOM, CRLF and tabs": lambda data: (
        json.dumps(json.loads(data), indent="\t").replace("\n", "\r\n").encode("utf-8-sig")
    ),
    "UTF-16": lambda data: data.decode().encode("utf-16"),
}
START = b'{"format":"torchbpf-snapshot","version":1,"threshold_ns":1,'
EXCESSES = {
    "unpacks to over": lambda: gzip.compress(b" " * 2**20) * 4096,
    "nests too deeply": lambda: b"[" * 10**7,
    "16 million values": lambda: b"[" + b"0," * 20_000_000,
    "512 MB": lambda: START + b'"looks":[{"threads":[' + b"{}," * 4_000_000 + b"{}]}]}",
    "out of range": lambda: START + b'"looks":[{"groups":[{"ranks":[[0,2000000000,1]]}]}]}',
}


@pytest.mark.parametrize("form", FORMS)
def test_a_snapshot_reads_the_same_however_it_was_saved(tmp_path, form):
    data, path = FORMS[form](SAVED.read_bytes()), tmp_path / "hang"
    path.write_bytes(data)
    assert torchbpf("analyze", path).stdout == SAVED.with_suffix(".txt").read_text()
    path.write_bytes(data[: len(data) // 4 * 2])
    result = torchbpf("analyze", path)
    assert result.returncode == 2 and "cut short" in result.stderr


@pytest.mark.shipped
@pytest.mark.parametrize("excess", [*EXCESSES, "over 256 MB"])
def test_a_snapshot_past_a_limit_is_refused_within_a_gigabyte(tmp_path, excess):
    path = tmp_path / "large.json"
    path.write_bytes(EXCESSES[excess]()) if excess in EXCESSES else path.symlink_to("/dev/zero")
    result = subprocess.run(
        ["prlimit", f"--as={2**30}", TORCHBPF, "analyze", path], capture_output=True, text=True, check=False
    )
    assert result.returncode == 2 and excess in result.stderr


def test_a_folder_may_hold_other_things(tmp_path):
    (tmp_path / "hang.json").write_bytes(SAVED.read_bytes())
    (tmp_path / "notes.txt").write_text("it hung at noon")
    os.mkfifo(tmp_path / "pipe.json")
    result = torchbpf("analyze", tmp_path, tmp_path / "node9.json", "--format", "json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["findings"][0]["kind"]) == (1, "mismatch")
    assert {gap["code"]: gap["could_hide_finding"] for gap in report["gaps"]} == {
        "file_skipped": False,
        "snapshot_missing": True,
    }
