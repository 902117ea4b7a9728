"""The files that users hand to analyze, and those that gather writes."""

import bz2
import ctypes
import gzip
import json
import lzma
import os
import subprocess

import pytest
from support import ROOT, TORCHBPF, torchbpf


def zstd_compress(data):
    """With the library that the build needs anyway."""
    compress, packed = ctypes.CDLL("libzstd.so.1").ZSTD_compress, ctypes.create_string_buffer(len(data))
    compress.restype = ctypes.c_size_t
    size = compress(packed, ctypes.c_size_t(len(packed)), data, ctypes.c_size_t(len(data)), 3)
    assert size < len(packed)
    return packed.raw[:size]


SAVED = ROOT / "tests/data/v1/dist_reduce_on_rank0_only.json"
FORMS = {
    "gzip": gzip.compress,
    "gzip in two parts": lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]),
    "xz": lzma.compress,
    "bzip2": bz2.compress,
    "zstd": zstd_compress,
    "BOM, CRLF and tabs": lambda data: (
        json.dumps(json.loads(data), indent="\t").replace("\n", "\r\n").encode("utf-8-sig")
    ),
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "UTF-16 in gzip, padded": lambda data: gzip.compress(data.decode().encode("utf-16-be")) + bytes(64),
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


def test_gather_does_not_write_through_a_planted_link(tmp_path):
    (tmp_path / "kept").mkdir()
    (tmp_path / "precious").write_text("as it was")
    for name in ("a.json", "b.missing"):
        (tmp_path / "kept" / name).symlink_to(tmp_path / "precious")
    shell = f"[ {{}} = a ] && cat {ROOT}/tests/data/v1/native_two_mutexes.json #"
    assert torchbpf("gather", "--hosts", "a,b", "--shell", shell, "-o", tmp_path / "kept").returncode == 1
    assert (tmp_path / "precious").read_text() == "as it was"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (gzip.compress(gzip.compress(SAVED.read_bytes())), "compressed more than once"),
        (gzip.compress(b""), "it is empty"),
    ],
    ids=["twice", "empty"],
)
def test_bad_compression_is_named(tmp_path, data, message):
    (tmp_path / "hang.gz").write_bytes(data)
    result = torchbpf("analyze", tmp_path / "hang.gz")
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.parametrize("start", [b"{", b'{"arch":"x86_64",'], ids=["as released", "with a key before format"])
def test_gather_finds_the_snapshot_in_a_hosts_answer(tmp_path, start):
    snapshot = start + SAVED.read_bytes()[1:]
    (tmp_path / "answer").write_bytes(b'Welcome\n{"format":"motd"} ' + snapshot + b"logout\n")
    result = torchbpf("gather", "--hosts", "node1", "--shell", "cat answer; : {}", "-o", "saved", cwd=tmp_path)
    assert result.returncode == 1 and "MISMATCH" in result.stdout, result.stderr
    assert (tmp_path / "saved/node1.json").read_bytes() == snapshot
