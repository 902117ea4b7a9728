"""What the hang cases do not check of GPU jobs. All of it rests on the stand-in, but for CUPTI's refusal."""

import json
import pickle
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import gpu_check
import pytest
import runner
import score
import stand_in
from support import CASES, PATIENCE_S, ROOT, TORCHBPF, eventually, once

INJECTED = Path(TORCHBPF).with_name("libtorchbpf_cupti.so")


def test_without_history_both_look_alikes_are_named():
    with runner.started(CASES / "nccl_opposite_order.cc", sys.executable) as job:
        job.release()
        job.marks()
        (finding,) = once(job.process.pid, "--threshold", "1s")["findings"]
    assert (finding["kind"], finding["cause"], finding["culprits"]) == ("stall", "device", [])
    assert finding["not_compared"] == ["operations", "sizes"]
    assert "a fault of the hardware looks like two communicators used in opposite order" in finding["advice"][0]
    assert "calls agree" not in json.dumps(finding)


def test_a_waiter_is_not_blamed_when_the_watchdog_gets_stuck_behind_it(start):
    """After 5 s the watchdog's list is no longer trusted, which must not pass for progress."""
    with runner.started(CASES / "gpu_first_send_to_late_rank.py", sys.executable) as job:
        tracer = start.watch(job.process.pid, "--threshold", "2s")
        job.release(traced=True)
        job.marks()
        findings = (finding for line in iter(tracer.out.next, "") for finding in json.loads(line)["findings"])
        first = next(one for one in findings if "send" in [entry["wait"]["kind"] for entry in one["waiters"]])
        time.sleep(6)
        tracer.terminate()
        assert {entry["rank"] for one in (first, *findings) for entry in one["culprits"]} == {1}


def test_the_real_nccl_gets_right_results_on_the_stand_in(start):
    """Within a host and between two, so that the tests do not rest on kernels that only pretend to finish."""
    source = """
        import gpu_job, torch, torch.distributed as dist
        def main(rank):
            for size in (1, 1000, 1_500_000):
                own = [torch.arange(4.0 * size) % 1000 + other for other in range(4)]
                x, out = own[rank].cuda(), torch.empty(4 * size, device="cuda")
                dist.all_to_all_single(out, x)
                assert out.cpu().equal(torch.cat([one.chunk(4)[rank] for one in own]))
                dist.all_gather_into_tensor(out, x[:size])
                assert out.cpu().equal(torch.cat([one[:size] for one in own]))
                dist.reduce_scatter_tensor(out[:size], x)
                assert out[:size].cpu().equal(sum(own).chunk(4)[rank])
                dist.all_reduce(x)
                assert x.cpu().equal(sum(own))
            dist.destroy_process_group()
        torch.set_num_threads(1)
        gpu_job.launch(main, 4, before_joining=gpu_job.hosts_of(2))
    """
    command = [*stand_in.prefix(), f"PYTHONPATH={runner.HERE}", sys.executable, start.script(source)]
    assert start.command(*command, preexec_fn=runner.isolate_network).wait(PATIENCE_S) == 0


def test_graph_replay_is_a_stated_gap():
    with runner.started(CASES / "nccl_graph_replay.cc", sys.executable) as job:
        job.release()
        job.marks()
        report = once(job.process.pid, "--threshold", "1s")
    assert [gap["code"] for gap in report["gaps"]] == ["cuda_graph_replay"] * 2  # One for each rank.


@pytest.mark.parametrize("profiler", [False, True])
def test_cupti_names_the_kernel_or_says_why_not(start, profiler):
    cuda, program = stand_in.libraries()[1], start.folder / "job"
    flags = ["-std=c++20", "-rdynamic", *stand_in.include_flags(), cuda, f"-Wl,-rpath,{Path(cuda).parent}"]
    subprocess.run(["g++", ROOT / "tests/gpu/cupti_job.cc", "-o", program, *flags], check=True)
    options = ["--cupti", "--threshold", "1s", "--format", "json", "--all-threads"]
    tracer = start.command(TORCHBPF, "run", *options, "--", program, *["profiler"] * profiler)
    report = json.loads(tracer.out.until('"stall"'))
    if profiler:
        assert ["a profiler" in gap["message"] for gap in report["gaps"]] == [True]
    else:
        assert "kernel spin_for_ever, in cudaDeviceSynchronize" in report["findings"][0]["summary"]
        assert [(kernel["name"], kernel["behind"]) for kernel in report["devices"][0]["kernels"]] == [
            ("spin_for_ever", 1)
        ]


@pytest.mark.parametrize(("driver_first", "reason"), [(False, "no CUDA driver"), (True, "CUPTI refused: CUPTI_ERROR_")])
def test_the_job_survives_the_real_cuptis_refusal(start, driver_first, reason):
    """The newest CUPTI crashes on a driver that does not work, so it must not be called. Version 12 refuses one."""
    copies = sorted(Path(sysconfig.get_path("platlib")).glob("nvidia/*/lib/libcupti.so.*"), key=lambda path: path.name)
    real = copies[0 if driver_first else -1]
    source = f"""
        from ctypes import *
        CDLL("{real}")
        if {driver_first}: CDLL("{stand_in.libraries()[1]}")
        assert CDLL("{INJECTED}").InitializeInjection() == 1
        driver, cycles = CDLL("{stand_in.libraries()[1]}"), c_int64(10**12)
        driver.cudaLaunchKernel(None, 0, 0, 0, 0, byref(pointer(cycles)), 0, None)
        print("ready", flush=True)
        driver.cudaDeviceSynchronize()
    """
    job = start.python(source, python=sys.executable)
    (gap,) = eventually(lambda: once(job.pid, "--threshold", "500ms")["gaps"])
    assert (gap["code"], job.poll()) == ("kernels_unknown", None)
    assert reason in gap["message"]


def test_the_flight_recorder_gives_a_late_inspection_the_history_of_gloo():
    with runner.started(CASES / "dist_reduce_on_rank0_only.py", sys.executable) as job:
        job.release()
        job.marks()
        time.sleep(0.5)
        (finding,) = once(job.process.pid)["findings"]
    odd, rest = (
        [(o["sequence"], o["name"], o["count"]) for o in ranks["operations"]] for ranks in finding["collectives"]
    )
    assert len(odd) == 4 and odd[:3] == rest[:3]
    assert (odd[3][1], rest[3][1]) == ("reduce", "all_reduce")


def test_the_drivers_threads_do_not_hide_a_deadlock_that_rests_on_a_guess(monkeypatch):
    monkeypatch.setenv("TORCHBPF_TEST_DRIVER_THREADS", "1")
    score.judge(CASES / "python_missing_sentinel.py", sys.executable, TORCHBPF, "late live", "Queue")


@pytest.mark.alone  # Beside other jobs whose ranks spin, gdb runs out of the time that gpu-check gives it.
@pytest.mark.shipped
def test_gpu_check_keeps_the_report_and_the_truth_beside_it(start):
    outcomes, unpacked = gpu_check.run(start, "--only", "late_rank")
    assert outcomes == {"late_rank": "holds"}
    assert "for rank 1" in gpu_check.replayed(unpacked, "late_rank")
    assert "Linux" in (unpacked / "machine/facts.txt").read_text()
    assert any("cudaMemcpyAsync" in path.read_text() for path in unpacked.glob("late_rank/backtraces-*"))
    dumps = [pickle.loads(path.read_bytes()) for path in unpacked.glob("late_rank/flight-recorder*-0.pickle")]
    assert [entry["collective_seq_id"] for dump in dumps for entry in dump.get("entries", [])][-2:] == [1, 2]
