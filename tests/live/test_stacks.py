import os
import struct
import subprocess
from pathlib import Path

import pytest
from support import DEADLOCK, IDLE, NOBODY, PYTHON, eventually, once

LIBRARY = """
#include <unistd.h>
namespace engine {
template <typename T> [[gnu::always_inline]] inline T Relay(T (*callback)()) {
  return callback() + 1;
}
[[gnu::noinline]] int Dispatch(int (*callback)()) {
  return Relay(callback) + 1;
}
}
extern "C" int enter(int (*callback)()) { return engine::Dispatch(callback) + 1; }
extern "C" void spin() {
  for (volatile int i = 0;; i = i + 1) {}
}
"""


def build_library(folder, compiler="g++"):
    (folder / "engine.cc").write_text(LIBRARY.lstrip())
    flags = ["-std=c++20", "-O2", "-g", "-fomit-frame-pointer", "-shared", "-fPIC"]
    subprocess.run([compiler, *flags, "engine.cc", "-o", "engine.so"], check=True, cwd=folder)


def threads(pid):
    report = once(pid, "--all-threads")
    found = [entry for finding in report["findings"] for entry in finding["culprits"]]
    return found + report["idle"] + report["active"] + report["blocked"]


def user_frames(entry):
    return [(frame["function"], Path(frame["file"]).name, frame["line"]) for frame in entry["stack"] if frame["user"]]


@pytest.mark.parametrize("debug_info", ["inside", "separate", "clang"])
def test_python_and_native_frames_merge_in_call_order(start, debug_info):
    build_library(start.folder, "clang++" if debug_info == "clang" else "g++")
    if debug_info == "separate":
        split = "objcopy --only-keep-debug engine.so e.debug && objcopy -S --add-gnu-debuglink=e.debug engine.so"
        subprocess.run(split, shell=True, check=True, cwd=start.folder)
    job = start.python("""
        import ctypes, time
        def callback():
            print("ready", flush=True); time.sleep(600)
        def outer():
            ctypes.CDLL("./engine.so").enter(ctypes.CFUNCTYPE(ctypes.c_int)(callback))
        outer()
    """)
    frames = user_frames(threads(job.pid)[0])
    assert frames[1][0].endswith("Relay<int>")
    assert [frames[0], frames[1][1:], *frames[2:]] == [
        ("callback", "job1.py", 3),
        ("engine.cc", 4),
        ("engine::Dispatch", "engine.cc", 7),
        ("enter", "engine.cc", 10),
        ("outer", "job1.py", 5),
        ("<module>", "job1.py", 6),
    ]


def test_a_spinning_thread_has_a_stack_in_a_library_that_was_deleted(start):
    build_library(start.folder)
    job = start.python("""
        import ctypes, os
        engine = ctypes.CDLL("./engine.so")
        os.unlink("engine.so")
        print("ready", flush=True); engine.spin()
    """)
    entry = eventually(lambda: next((e for e in threads(job.pid) if e["location"]["function"] == "spin"), None))
    assert (entry["state"], user_frames(entry)) == ("running", [("spin", "engine.cc", 12), ("<module>", "job1.py", 4)])


def test_python_thread_names(start):
    job = start.python(DEADLOCK.replace('"other"', '"загрузчик 数据 🔥"'))
    assert {entry["name"] for entry in threads(job.pid)} == {"MainThread", "загрузчик 数据 🔥"}


def test_an_unknown_python_gives_native_stacks_and_a_gap(start):
    """A real interpreter, made to claim a version from the future."""
    python = start.folder / "python"
    image = bytearray(Path("/usr/bin/python3").read_bytes())
    code = "import ctypes as c; print(bytes((c.c_char * 32).in_dll(c.pythonapi, 'Py_Version')).hex())"
    version = bytes.fromhex(subprocess.check_output(["/usr/bin/python3", "-c", code], text=True))
    struct.pack_into("<I", image, image.index(version), 0x036300F0)
    python.write_bytes(image)
    python.chmod(0o755)
    report = once(start.python(DEADLOCK, python=python).pid, "--all-threads", "--threshold", "100ms")
    assert (report["status"], report["findings"]) == (3, [])
    assert [(gap["code"], "Python 3.99" in gap["message"]) for gap in report["gaps"]] == [("unknown_python", True)]
    frames = [frame for entry in report["blocked"] + report["active"] for frame in entry["stack"]]
    assert "_PyEval_EvalFrameDefault" in {frame["function"] for frame in frames}
    assert not any(frame["python"] for frame in frames)


@pytest.mark.parametrize("kind", ["private", "fifo", "readable"])
def test_source_is_shown_only_if_the_targets_user_can_read_it(start, public_folder, kind):
    path = public_folder / "secret.py"
    if kind == "fifo":
        os.mkfifo(path)
    else:
        path.write_text("the password\n")
        path.chmod(0o600 if kind == "private" else 0o644)
    source = (
        f"import os, time; os.setuid({NOBODY}); exec(compile({IDLE.strip()!r}.replace('\\n', ';'), '{path}', 'exec'))"
    )
    location = threads(start.python(source, python=PYTHON).pid)[0]["location"]
    assert (location["file"], location.get("source")) == (str(path), "the password" if kind == "readable" else None)
