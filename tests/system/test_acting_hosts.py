"""`run` on each host of a job, with a folder that they share."""

import json
import shutil
import subprocess

import pytest
from cluster import USER, Cluster, report_of
from recipes import recipe
from support import PATIENCE_S, ROOT, Lines, eventually, torchbpf


@pytest.fixture
def cluster(public_folder, cgroups, start):
    shutil.copy(ROOT / "tests/workloads/hangs_once.py", public_folder / "train.py")
    return Cluster(start, public_folder)


def culprits(report):
    (finding,) = report["findings"]
    return [(culprit["rank"], culprit["location"]["source"]) for culprit in finding["culprits"]]


def ranks_under_run(cluster, folders, trouble="fetch_labels", hosts=("node1", "node2"), kill_after="3s", user=USER):
    """One rank under each `run`, as srun starts them with a task for each GPU."""
    runs = []
    for rank, (host, folder) in enumerate(zip(hosts, folders)):
        settings = [*cluster.settings, f"RANK={rank}", f"WORLD_SIZE={len(hosts)}", f"TROUBLE={trouble}"]
        options = ["--threshold", "2s", "--kill-after", kill_after, "--on-finding", "cat >> told"]
        options += ["--state-dir", folder] if folder else []
        command = ["env", *settings, cluster.torchbpf, "run", *options, "--", cluster.python, "train.py"]
        run = cluster.nodes[host].command(*command, user=user, stderr=subprocess.PIPE)
        run.log = Lines(run.stderr)
        runs.append(run)
    return runs


@pytest.mark.long
def test_the_slurm_recipe_saves_announces_ends_and_requeues_a_job_that_hangs_once(cluster):
    cluster.start_slurm()
    folder = cluster.folder
    (folder / "job.sh").write_text(
        recipe("Slurm", {"5m": "3s --threshold 5s", "-node gpu": "-node 1", "--nodes=3": "--nodes=2"})
    )
    scripts = {"torchrun": f'exec {cluster.python} -m torch.distributed.run "$@"', "notify.sh": "cat >> told"}
    for name, line in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{line}\n")
        (folder / name).chmod(0o755)
    assert cluster.as_user(f"PATH={folder}:/usr/bin", "sbatch", "job.sh").returncode == 0

    def shown():
        return cluster.as_user("scontrol", "show", "job", "1").stdout

    eventually((folder / "told").exists)
    eventually(lambda: "Restarts=1" in shown(), pause_s=1)
    eventually(lambda: "JobState=RUNNING" in shown(), pause_s=1)
    eventually(lambda: "JobState=COMPLETED" in shown(), pause_s=1)
    assert (folder / "finished").read_text() == "from step 9"
    assert (folder / "slurm-1.out").read_text().count("Exited with exit code 124") == 2
    (told,) = map(json.loads, (folder / "told").read_text().splitlines())
    merged = report_of(torchbpf("analyze", "--format", "json", folder / "hangs"))
    assert culprits(told) == culprits(merged) == [(1, "threading.Event().wait()")]
    assert merged["hosts"] == ["node1", "node2"]
    assert report_of(torchbpf("incidents", "--state-dir", folder / "hangs", "--last", "--format", "json")) == merged
    assert [path.name.split("-")[3:5] for path in sorted(folder.glob("hangs/incident*"))] in (
        [["slurm1", f"hostnode{number}"] for number in order] for order in ((1, 2), (2, 1))
    )


@pytest.mark.parametrize(
    ("hosts", "folder", "announcements"),
    [(["node1", "node2", "node2"], "hangs", 1), (["node1"] * 2, "hangs", 1), (["node1"] * 2, None, 2)],
    ids=["two hosts", "one host", "no folder"],
)
def test_each_of_several_runs_on_a_host_exits_with_124(cluster, hosts, folder, announcements):
    runs = ranks_under_run(cluster, [folder] * len(hosts), hosts=hosts)
    assert [run.wait(PATIENCE_S) for run in runs] == [124] * len(hosts)
    told = map(json.loads, (cluster.folder / "told").read_text().splitlines())
    expected = [(len(hosts) - 1, "threading.Event().wait()")]
    assert list(map(culprits, told)) == [expected] * announcements
    if folder:
        assert culprits(report_of(torchbpf("analyze", "--format", "json", cluster.folder / folder))) == expected


def test_a_rank_that_hangs_before_it_joins_does_not_end_its_host_alone(cluster):
    runs = ranks_under_run(cluster, ["hangs"] * 2, "before_joining")
    assert [run.wait(PATIENCE_S) for run in runs] == [124, 124]
    (told,) = map(json.loads, (cluster.folder / "told").read_text().splitlines())
    assert (culprits(told), told["hosts"]) == ([(1, "lock.acquire()")], ["node1", "node2"])


def test_a_late_rank_that_works_is_left_alone_and_its_shares_are_removed(cluster):
    runs = ranks_under_run(cluster, ["hangs"] * 2, "export_model")
    eventually(lambda: len(list(cluster.folder.glob("hangs/incident*"))) == 2)
    assert [run.wait(PATIENCE_S) for run in runs] == [0, 0]
    assert not (cluster.folder / "told").exists()
    assert list((cluster.folder / "hangs").iterdir()) == []


def test_what_follows_a_timeout_does_not_replace_the_evidence(cluster):
    """As root, so with BPF, which also records the death."""
    cluster.settings.append("TIMEOUT_S=15")
    runs = ranks_under_run(cluster, ["hangs"] * 2, kill_after="1h", user=None)
    assert runs[0].wait(PATIENCE_S) == 1
    merged = report_of(torchbpf("analyze", "--format", "json", cluster.folder / "hangs"))
    assert culprits(merged) == [(1, "threading.Event().wait()")]
    assert [exit["rank"] for exit in merged["exits"]] == [0]


def test_files_of_another_user_are_not_trusted(cluster):
    cluster.login.shell(f"mkdir -m 777 hangs hangs/.hosts-uid{USER}")
    runs = ranks_under_run(cluster, ["hangs"] * 2)
    runs[0].log.until("is another user's")
    assert [run.poll() for run in runs] == [None, None]


@pytest.mark.parametrize(
    ("folders", "remedy"), [([None, None], "Give every host the same --state-dir"), (["one", "two"], "as a shared")]
)
def test_a_job_whose_late_rank_cannot_be_seen_is_not_ended(cluster, folders, remedy):
    runs = ranks_under_run(cluster, folders)
    said = runs[0].log.until("--kill-after does not end the job")
    assert "rank 1 cannot be seen" in said and remedy in said
    assert [run.poll() for run in runs] == [None, None]
