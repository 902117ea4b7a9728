import gpu_check

# The stand-in has no cuBLAS, no CUPTI, no LL128, and nothing for Triton to compile for.
NEED_A_GPU = {"triton", "cublas", "cupti", "cupti_graph", "stuck_with_ll128"}


def test_every_case_that_the_stand_in_can_run_holds_and_replays(start):
    outcomes, unpacked = gpu_check.run(start, "--deadline", "1200")
    assert {name for name, outcome in outcomes.items() if outcome != "holds"} <= NEED_A_GPU < set(outcomes)
    for name in set(outcomes) - NEED_A_GPU:
        assert gpu_check.replayed(unpacked, name) == (unpacked / name / f"gpu-{name}.txt").read_text()


def test_without_bpf_only_the_probes_go_unchecked_and_every_case_leaves_its_backtraces(start):
    outcomes, unpacked = gpu_check.run(start, "--deadline", "1200", prefix=gpu_check.WITHOUT_BPF)
    assert {name for name, outcome in outcomes.items() if outcome != "holds"} - NEED_A_GPU == {"probes"}
    assert outcomes["probes"] == "UNKNOWN"
    for name in set(outcomes) - NEED_A_GPU:
        assert "#0 " in next((unpacked / name).glob("backtraces-*")).read_text()
