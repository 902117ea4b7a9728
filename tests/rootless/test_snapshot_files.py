"""The files that users hand to analyze, and those that gather writes."""

import bz2
import ctypes
import gzip
import json
import lzma
import os
import subprocess
import sys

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
    "unpacks to over": lambda: gzip.compress(b"[") + gzip.compress(b" " * 2**20 + b"0,") * 4096,
    "a text of over 16 MB": lambda: gzip.compress(START + b'"host":"') + gzip.compress(b"x" * 2**20) * 240,
    "nests too deeply": lambda: b"[" * 10**7,
    "over 512 MB": lambda: b"[" + b"0," * 20_000_000,
    "512 MB of memory": lambda: (
        gzip.compress(START + b'"frames":[')
        + gzip.compress(b'{"file":"' + b"x" * 2**20 + b'"},') * 240
        + gzip.compress(b'{}],"stacks":[%s]}' % json.dumps(list(range(240))).encode())
    ),
    "512 MB": lambda: START + b'"looks":[{"threads":[' + b"{}," * 4_000_000 + b"{}]}]}",
    "would take over 512 MB": lambda: START + b'"looks":{"#":[2],"*":{"threads":{"#":[[2000000000,2]],"*":{}}}}}',
    "out of range": lambda: START + b'"looks":[{"groups":[{"ranks":[[0,2000000000,1]]}]}]}',
}


@pytest.mark.parametrize("form", FORMS)
def test_a_snapshot_reads_the_same_however_it_was_saved(tmp_path, form):
    data, path = FORMS[form](SAVED.read_bytes()), tmp_path / "hang"
    path.write_bytes(data)
    assert (
        torchbpf("analyze", path).stdout
        == SAVED.with_suffix(".txt").read_text() + "\n  " + torchbpf("--version").stdout
    )
    path.write_bytes(data[: len(data) // 4 * 2])
    result = torchbpf("analyze", path)
    assert result.returncode == 2 and "cut short" in result.stderr


@pytest.mark.shipped
@pytest.mark.parametrize("excess", [*EXCESSES, "over 256 MB"])
def test_a_snapshot_past_a_limit_is_refused_within_it(tmp_path, excess):
    path = tmp_path / "large.json"
    path.write_bytes(EXCESSES[excess]()) if excess in EXCESSES else path.symlink_to("/dev/zero")
    # A small parent, as a child's peak starts from that of the process that forked it.
    peak = "import os, sys; print(os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]))\n"
    peak += "import resource; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    result = subprocess.run(
        [sys.executable, "-c", peak, TORCHBPF, "analyze", path], capture_output=True, text=True, check=True
    )
    status, kilobytes = map(int, result.stdout.split())
    assert status == 2 and excess in result.stderr and kilobytes < (512 + 32) << 10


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
        (gzip.compress(SAVED.read_bytes(), 0).replace(b'"rank":1', b'"rank":7', 1), "its compression is damaged"),
    ],
    ids=["twice", "empty", "one wrong byte"],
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


DEADLOCKED, IDLE = (ROOT / f"tests/data/v1/{name}.json" for name in ("native_two_mutexes", "healthy_idle_server"))


def copy_of(source, path, **fields):
    path.write_text(json.dumps(json.loads(source.read_text()) | fields))


def verdict(*arguments):
    report = json.loads(torchbpf("analyze", "--format", "json", *arguments).stdout)
    return [finding["kind"] for finding in report["findings"]], report


@pytest.mark.parametrize("hosts", ["a,b", "b"])
def test_gather_sets_aside_what_an_earlier_one_left(tmp_path, hosts):
    copy_of(DEADLOCKED, tmp_path / "a", host="a", unix_time=10**9)
    copy_of(IDLE, tmp_path / "b", host="b", unix_time=10**9)
    gather = ["gather", "--shell", "cat {}; :", "-o", "out", "--hosts"]
    assert torchbpf(*gather, "a,b", cwd=tmp_path).returncode == 1
    (tmp_path / "a").unlink()
    (tmp_path / "out/notes.txt").write_text("mine")
    assert torchbpf(*gather, hosts, cwd=tmp_path).returncode != 1
    assert verdict(tmp_path / "out")[0] == [] and (tmp_path / "out/notes.txt").exists()
    assert verdict(*tmp_path.glob("out/.before-*"))[0] == ["deadlock"]


def test_a_snapshot_from_before_the_newest_job_started_is_left_out(tmp_path):
    copy_of(DEADLOCKED, tmp_path / "old.json", host="a", unix_time=10**9)
    copy_of(IDLE, tmp_path / "new.json", host="b", unix_time=10**9 + 3600)
    kinds, report = verdict(tmp_path)
    assert kinds == [] and "old.json is from before" in report["gaps"][0]["message"]


@pytest.mark.parametrize(("slurm_job", "merged"), [("7", True), ("8", False), ("", False)])
def test_incidents_are_merged_only_if_they_are_of_one_job(tmp_path, slurm_job, merged):
    exits = [{"pid": 5, "host": "b", "unix_ms": 10**12, "ending": {"reason": "killed", "number": 9}}]
    copy_of(DEADLOCKED, tmp_path / "a.json", host="a", unix_time=10**9, job={"id": "5", "slurm_job": "7"})
    copy_of(
        IDLE, tmp_path / "b.json", host="b", unix_time=10**9 + 1, job={"id": "5", "slurm_job": slurm_job}, exits=exits
    )
    kinds, report = verdict(tmp_path)
    assert (kinds, len(report["exits"])) == (["deadlock"] * merged, 1)


def test_a_report_names_the_versions_that_took_and_judged_its_snapshot(tmp_path):
    copy_of(DEADLOCKED, tmp_path / "hang.json", captured_by="0.1.9")
    own, report = torchbpf("--version").stdout.split()[1], verdict(tmp_path)[1]
    assert (report["torchbpf_version"], report["captured_by"]) == (own, "0.1.9")
    for form in ("text", "html"):
        assert f"torchbpf {own}, on a snapshot by 0.1.9" in torchbpf("analyze", "--format", form, tmp_path).stdout
    assert f"## {own}\n" in (ROOT / "CHANGELOG.md").read_text()
