"""Real interpreters, made to claim a version from the future. An older one's table of offsets differs from the latest's
as a later one's will: words come and go in the middle, and offsets move."""

import os
import struct
import subprocess

import pytest
from support import DEADLOCK, IDLE, ROOT, once

BUILDS = {"3.14": "python=3.14", "3.14t": "python-freethreading=3.14", "3.15": "python=3.15"}
VERSION = "import ctypes as c; print(bytes((c.c_char * 32).in_dll(c.pythonapi, 'Py_Version')).hex())"


def start_as_3_99(start, build, source, change_table=lambda words: words):
    prefix = ROOT / f"build-matrix/python-{build}"
    if not prefix.exists():
        subprocess.run(["micromamba", "create", "-yq", "-p", prefix, "-c", "conda-forge", BUILDS[build]], check=True)
    image = bytearray((prefix / "bin/python").read_bytes())
    version = bytes.fromhex(subprocess.check_output([prefix / "bin/python", "-c", VERSION], text=True))
    struct.pack_into("<I", image, image.index(version), 0x036300F0)
    table = image.index(b"xdebugpy" + version[:8]) + 24
    struct.pack_into("<92Q", image, table, *change_table(struct.unpack_from("<92Q", image, table))[:92])
    python = start.folder / "python"
    python.write_bytes(image)
    python.chmod(0o755)
    return start.python(source, python=python, env=os.environ | {"PYTHONHOME": str(prefix)})


def gap_of(report):
    (gap,) = report["gaps"]
    assert gap["code"] == "unknown_python" and "Python 3.99" in gap["message"]
    return gap["message"]


def assert_unread(job):
    report = once(job.pid, "--all-threads", "--threshold", "100ms")
    assert (report["status"], report["findings"]) == (3, [])
    assert "only its native stacks" in gap_of(report)
    assert not any(frame["python"] for entry in report["blocked"] + report["active"] for frame in entry["stack"])


# From 3.15 the table has four more words on types, and a later version's will have them too.
@pytest.mark.parametrize(
    ("build", "on_types"), [("3.15", ()), ("3.14", (32, 288, 936, 880)), ("3.14t", (48, 304, 960, 896))]
)
def test_it_is_read_by_the_offsets_that_it_publishes(start, build, on_types):
    report = once(start_as_3_99(start, build, DEADLOCK, lambda words: words[:54] + on_types + words[54:]).pid)
    (finding,) = report["findings"]
    assert (report["status"], finding["kind"]) == (1, "deadlock")
    places = {(entry["name"], entry["location"]["source"]) for entry in finding["culprits"]}
    assert places == {("MainThread", "with theirs: pass"), ("other", "with theirs: pass")}
    assert "read by the offsets that it publishes" in gap_of(report)


def test_it_is_never_called_healthy(start):
    report = once(start_as_3_99(start, "3.15", IDLE).pid)
    assert (report["status"], report["findings"]) == (3, [])
    assert "some waits may be missed" in gap_of(report)


# Words of 3.15's table, counted from the end of its header.
@pytest.mark.parametrize(
    "word",
    {"threads_head": 6, "thread_id": 27, "instr_ptr": 39, "localsplus": 40, "linetable": 48, "ob_item": 66}.items(),
    ids=lambda word: word[0],
)
def test_one_wrong_offset_gives_a_gap_and_no_frames(start, word):
    job = start_as_3_99(start, "3.15", DEADLOCK, lambda words: [w + 8 * (i == word[1]) for i, w in enumerate(words)])
    assert_unread(job)


def test_an_offset_that_has_moved_and_is_not_published_does_too(start):
    """3.14 keeps a class's shared keys a word before where 3.15 does."""
    assert_unread(start_as_3_99(start, "3.14", DEADLOCK))
