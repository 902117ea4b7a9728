"""Faults of the hardware and the network among eight ranks on four hosts, on the real NCCL."""

import os
import random
import time

import pytest
from cluster import report_of
from gpu_cluster import SIZE, GpuCluster
from support import eventually, torchbpf

pytestmark = [pytest.mark.torch, pytest.mark.long, pytest.mark.alone]
RUNS = int(os.environ.get("TORCHBPF_TEST_RUNS") or 2)


@pytest.fixture
def cluster(start, public_folder):
    return GpuCluster(start, public_folder)


def tell(file, text=""):
    """Returns when the rank has acted on it."""
    file.with_suffix(".new").write_text(text)
    file.with_suffix(".new").rename(file)
    eventually(lambda: not file.exists())


def stop_a_gpu(cluster, folder, chance):
    rank = chance.randrange(SIZE)
    tell(folder / f"stop{rank}", str(chance.randrange(60)))
    return "device", [(rank, f"gpu{rank // 2}", f"0000:{0x18 + rank % 2:x}:00.0")], [f"gpu{rank // 2}"]


def cut_a_link(cluster, folder, chance):
    """That between a host and the switch, or the path between two neighbours in the ring."""
    one = chance.randrange(4)
    if chance.random() < 0.5:
        cluster.drop(f"iifname ib0-{one}", f"oifname ib0-{one}")
        return "network", [], [f"gpu{one}"]
    other = (one + 1) % 4
    cluster.drop(f"iifname ib0-{one} oifname ib0-{other}", f"iifname ib0-{other} oifname ib0-{one}")
    return "network", [], sorted([f"gpu{one}", f"gpu{other}"])


def named(finding):
    gpus = [(gpu["rank"], gpu["host"], gpu["bus_id"]) for gpu in finding.get("suspect_gpus", [])]
    return finding.get("cause"), gpus, finding.get("suspect_hosts")


def test_a_gpu_or_a_link_at_a_random_place_is_named(cluster):
    """Each job is first looked at while it is healthy."""
    first_seed, wrong = int(os.environ.get("TORCHBPF_TEST_SEED") or random.randrange(10**6)), []
    for seed in range(first_seed, first_seed + RUNS):
        chance = random.Random(seed)
        collective = chance.choice(["all_reduce", "all_gather", "reduce_scatter"])
        with cluster.job(collective, chance.choice([1 << 14, 1 << 16, 1 << 18])) as folder:
            healthy = cluster.verdict()
            truth = (stop_a_gpu if seed % 2 else cut_a_link)(cluster, folder, chance)
            time.sleep(3)
            findings = cluster.findings()
        print(seed, collective, truth, [finding["summary"] for finding in findings], flush=True)
        assert all(link["rank"] is not None for one in findings for link in one.get("broken_links", []))
        if healthy["status"] != 0 or [(named(one), one["culprits"]) for one in findings] != [(truth, [])]:
            wrong.append((seed, healthy["findings"], healthy["gaps"], truth, list(map(named, findings))))
    assert wrong == []


def test_faults_of_the_set_up_and_a_rank_that_leaves(recent_torch, cluster):
    cluster.drop(*(f"iifname ib0-{number}" for number in range(4)))
    with cluster.job(runs=False):
        time.sleep(3)
        (finding,) = eventually(lambda: [one for one in cluster.verdict()["findings"] if "broken_links" in one])
    assert (finding["cause"], finding["culprits"]) == ("network", [])
    assert "Set NCCL_SOCKET_IFNAME on every host to the interface that reaches the store" in finding["advice"][0]

    cluster.drop("oifname eth0-2 tcp flags & (syn | ack) == syn")
    with cluster.job(runs=False, NCCL_SOCKET_IFNAME="eth0"):
        time.sleep(3)
        (finding,) = eventually(lambda: [one for one in cluster.verdict()["findings"] if "broken_links" in one])
    assert (finding["cause"], finding["culprits"]) == ("network", [])
    assert "look for a firewall that keeps ports of gpu2 closed" in finding["advice"][0]

    with cluster.job(TORCH_NCCL_ASYNC_ERROR_HANDLING="0") as folder:
        tell(folder / "leave5")
        time.sleep(3)
        (finding,) = cluster.findings()
    assert [(entry["rank"], entry["host"]) for entry in finding["culprits"]] == [(5, "gpu2")]
    assert "left" in finding["summary"]


def test_dumps_stand_in_for_a_host_that_gave_no_snapshot(recent_torch, cluster):
    with cluster.job(files=["sleep4", "sleep5"]) as folder:
        eventually(lambda: not any(folder.glob("sleep*")))
        cluster.findings()
    (folder / "gpu2.json").unlink()
    report = report_of(torchbpf("analyze", "--format", "json", folder))
    (finding,) = report["findings"]
    assert [(entry["rank"], entry["pid"]) for entry in finding["culprits"]] == [(4, None), (5, None)]
    assert {entry["host"] for entry in finding["waiters"]} == {"gpu0", "gpu1", "gpu3"}
    assert "rank_unseen" not in [gap["code"] for gap in report["gaps"]]
