import json
import re
import signal
import subprocess
import time

import pytest
import runner
from support import CASES, DEADLOCK, PYTHON, ROOT, TORCHBPF, Lines, stop, torchbpf


def stacks(text):
    return [(line.rpartition(" ")[0].split(";"), int(line.rpartition(" ")[2]) / 1e6) for line in text.splitlines()]


def seconds(profile, function, leaf=None):
    return sum(
        time
        for frames, time in profile
        if any(frame.startswith(function + " (") for frame in frames) and leaf in (None, frames[-1])
    )


def record(start, pid, *options):
    tracer = start.command(
        TORCHBPF, "flamegraph", "--pid", pid, "--duration", "1h", "-o", "out.folded", *options, stderr=subprocess.PIPE
    )
    Lines(tracer.stderr).until("recording")
    return tracer


def finish(start, tracer):
    tracer.send_signal(signal.SIGINT)
    assert tracer.wait() == 0
    return stacks((start.folder / "out.folded").read_text())


@pytest.mark.python
def test_each_wait_has_its_own_time_its_python_frames_and_its_leaf(start):
    job = start.command(PYTHON, ROOT / "tests/workloads/known_waits.py")
    job.out.until("ready")
    tracer, begun = record(start, job.pid), time.monotonic()
    job.stdin.write("\n")
    took = json.loads(job.out.until("took").split(maxsplit=1)[1])
    at_least = time.monotonic() - begun
    profile = finish(start, tracer)
    for function, time_off_cpu in took.items():
        assert seconds(profile, function) == pytest.approx(time_off_cpu, rel=0.2)
    assert seconds(profile, "for_ever") >= at_least
    assert seconds(profile, "many_short", "[sleep]") > 1.5
    frames = max((entry for entry in profile if "on_pipe" in entry[0]), key=lambda entry: seconds([entry], "on_pipe"))[
        0
    ]
    assert re.fullmatch(
        rf"\S+ \(pid {job.pid}\);on_pipe;_bootstrap .*measure .*;on_pipe \(known_waits.py:\d+\);.*read;\[.*read\]",
        ";".join(frames),
    )


def test_callers_at_the_same_depth_are_told_apart_and_idle_pools_left_out(start):
    source = """
        #include <unistd.h>
        #include <cstdio>
        [[gnu::noinline]] void Brief() { usleep(1000); asm(""); }
        [[gnu::noinline]] void Long() { usleep(100'000); asm("nop"); }
        int main() {
        #pragma omp parallel num_threads(3)
          asm("");
          puts("ready"), fflush(stdout);
          for (int i = 0;; ++i) Brief(), Long(), i % 10 == 9 && (puts("round"), fflush(stdout));
        }
    """
    subprocess.run(
        ["g++", "-O1", "-g", "-fopenmp", "-xc++", "-", "-o", start.folder / "job"], input=source, text=True, check=True
    )
    job = start.command("./job")
    job.out.until("round")
    for options, threads in (([], 1), (["--all-threads"], 3)):
        tracer = record(start, job.pid, *options)
        time.sleep(1)
        profile = finish(start, tracer)
        assert 0 < seconds(profile, "Brief") < seconds(profile, "Long") / 3
        assert round(sum(time for _, time in profile) / (seconds(profile, "main"))) == threads


def test_wall_mode_adds_running_time_and_the_gil_is_named(start):
    job = start.python("""
        import threading
        def spin():
            while True: pass
        threading.Thread(target=spin).start()
        print("ready", flush=True); spin()
    """)
    for mode, runs in (("off-cpu", False), ("wall", True)):
        profile = stacks(torchbpf("flamegraph", "--pid", job.pid, "--duration", "1s", "--mode", mode, "-o", "-").stdout)
        assert seconds(profile, "spin", "[GIL]") > 0
        assert any(not frames[-1].startswith("[") and seconds([(frames, 1)], "spin") for frames, _ in profile) == runs


@pytest.mark.torch
def test_merged_ranks_show_the_odd_one_in_a_hang_that_began_before():
    with runner.started(CASES / "dist_straggler_in_dataloader.py", PYTHON) as job:
        job.release()
        job.marks()
        time.sleep(1)
        text = torchbpf("flamegraph", "--pid", job.process.pid, "--duration", "1s", "--merge-ranks", "-o", "-").stdout
    leaves = {frames[-1] for frames, time in stacks(text) if time > 0.5}
    assert {"[DataLoader] {rank 1 / not rank 0}", "[all_reduce] {rank 0 / not rank 1}"} <= leaves


def test_watch_writes_one_on_exit(start):
    job = start.python(DEADLOCK)
    tracer = start.watch(job.pid, "--flamegraph", "live.folded")
    assert stop(tracer)[0] == 1
    assert torchbpf("watch", "--once", "--pid", job.pid, "--flamegraph", start.folder / "once.folded").returncode == 1
    for name in ("live.folded", "once.folded"):
        assert {frames[1] for frames, _ in stacks((start.folder / name).read_text()) if frames[-1] == "[lock]"} == {
            "MainThread",
            "other",
        }
