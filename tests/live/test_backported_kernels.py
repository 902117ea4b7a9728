"""This kernel, described by a copy of its BTF that lacks the fields which RHEL 8 lacks."""

import json
import subprocess
from pathlib import Path

from support import DEADLOCK, PYTHON, TORCHBPF, eventually

BTF = Path("/sys/kernel/btf/vmlinux")
FULL_PIPE = """
    import subprocess
    reader = subprocess.Popen(["sleep", "600"], stdin=subprocess.PIPE, bufsize=0)
    print("ready", flush=True)
    reader.stdin.write(bytes(1 << 20))
"""


def with_renamed(folder, **names):
    """The start of a command that runs torchbpf with that copy in place."""
    btf = BTF.read_bytes()
    for old, new in names.items():
        assert f"\0{old}\0".encode() in btf
        btf = btf.replace(f"\0{old}\0".encode(), f"\0{new:\0<{len(old)}}\0".encode())
    (folder / "btf").write_bytes(btf)
    return ["unshare", "--mount", "sh", "-c", f'mount --bind "$0" {BTF} && exec "$@"', folder / "btf", TORCHBPF]


def output_of(*command):
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=False).stdout


def limits(program):
    return [line[9:29].strip() for line in output_of(*program, "doctor").splitlines() if line.startswith("limited")]


def test_without_the_exec_counter_and_the_pipe_ring_a_job_is_followed_through_an_exec(start):
    program = with_renamed(start.folder, self_exec_id="moved", ring_size="curbuf")
    assert limits(program) == []
    then = [PYTHON, str(start.script(DEADLOCK))]
    job = start.python(f"import os\nprint('ready', flush=True)\ninput()\nos.execv({PYTHON!r}, {then!r})")
    tracer = start.command(*program, "watch", "--pid", job.pid, "--format", "json")
    assert json.loads(tracer.out.next())["findings"] == []
    print(file=job.stdin)
    (finding,) = eventually(lambda: json.loads(tracer.out.next())["findings"])
    assert finding["kind"] == "deadlock"
    assert [culprit["location"]["line"] for culprit in finding["culprits"]] == [6, 6]


def test_the_file_iterator_fails_alone_and_leaves_a_gap(start):
    program = with_renamed(start.folder, ring_size="unknown")
    assert limits(program) == ["file iterator"]

    def once(job):
        return json.loads(output_of(*program, "watch", "--once", "--format", "json", "--pid", job.pid))

    deadlocked, writer = start.python(DEADLOCK), start.python(FULL_PIPE)
    assert eventually(lambda: once(deadlocked)["findings"])[0]["kind"] == "deadlock"
    assert [gap["code"] for gap in eventually(lambda: once(writer)["gaps"])] == ["files_unreadable"]
