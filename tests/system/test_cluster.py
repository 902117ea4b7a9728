"""One job on several hosts, with a real sshd, a real Slurm and a real Prometheus."""

import contextlib
import json
import os
import re
import time
import urllib.parse

import pytest
from cluster import USER, Cluster, check, report_of
from support import ROOT, eventually, torchbpf


@pytest.fixture
def cluster(public_folder, cgroups, start):
    return Cluster(start, public_folder)


def analyze(*paths):
    return report_of(torchbpf("analyze", "--format", "json", *paths))


def hidden(report):
    return {gap["code"]: gap for gap in report["gaps"] if gap["could_hide_finding"]}


@contextlib.contextmanager
def held(cluster, *ranks):
    files = [cluster.folder / name for name in (*(f"hold{rank}" for rank in ranks), "pause")]
    for path in cluster.folder.glob("paused*"):
        path.unlink()
    for path in files:
        path.touch()
    eventually(lambda: len(list(cluster.folder.glob("paused*"))) == 4)
    yield
    for path in reversed(files):
        path.unlink()


def test_gather_asks_all_nodes_in_one_step_and_a_silent_one_costs_only_the_time_limit(cluster):
    cluster.start_slurm()
    launch = f"RANK=$SLURM_PROCID WORLD_SIZE=4 exec {cluster.python} many_hosts.py straggler"
    batch = ["sbatch", "--parsable", "-N3", "-n4", "--wrap", f"srun sh -c '{launch}'"]
    job = cluster.as_user(*batch).stdout.strip()
    cluster.marks()
    eventually(lambda: cluster.gather("--slurm-job", job)["findings"])
    (cluster.folder / "bin").mkdir(exist_ok=True)
    scripts = {
        "srun": f'echo >> {cluster.folder}/steps; exec /usr/bin/srun "$@"',
        "slow-on-3": f'[ "$SLURMD_NODENAME" != node3 ] || exec sleep 600; exec {cluster.torchbpf} "$@"',
        "fails-on-3": f'[ "$SLURMD_NODENAME" != node3 ] || ! echo no disk >&2 && exec {cluster.torchbpf} "$@"',
    }
    for name, script in scripts.items():
        (cluster.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (cluster.folder / "bin" / name).chmod(0o755)
    cluster.settings.append(f"PATH={cluster.folder}/bin:/usr/bin:/bin")

    def gathered(folder, *options):
        (cluster.folder / "steps").unlink(missing_ok=True)
        cluster.gather("--slurm-job", job, "-o", folder, *options)
        files = sorted((cluster.folder / folder).iterdir())
        return [path.name for path in files], (cluster.folder / "steps").read_text().count("\n"), files[-1].read_text()

    answered, without_3 = ["node1.json", "node2.json", "node3.json"], ["node1.json", "node2.json", "node3.missing"]
    assert gathered("all")[:2] == (answered, 1)
    assert gathered("two", "--hosts", "node[2-3]")[:2] == (answered[1:], 1)
    assert gathered("slow", "--program", "slow-on-3", "--timeout", "15s") == (without_3, 1, "no answer within 15s\n")
    names, steps, reason = gathered("failed", "--program", "fails-on-3")
    assert (names, steps) == (without_3, 2) and "no disk" in reason


@pytest.mark.alone
@pytest.mark.parametrize("tool", ["clush", "pdsh"])
def test_gather_asks_many_hosts_in_one_step_of_the_clusters_own_tool(cluster, tool):
    """129 names lead to node2, which answers with a snapshot longer than pdsh's lines may be, and one to node3."""
    cluster.start_sshd()
    with (cluster.folder / "hosts").open("a") as hosts:
        hosts.writelines(f"10.77.0.{3 if number < 130 else 4} many{number:03}\n" for number in range(1, 131))
    saved = json.loads((ROOT / "tests/data/v2/h100_stuck_in_ring.json").read_text()) | {"padding": "é " * 50_000}
    answer = json.dumps(saved, separators=(",", ":"), ensure_ascii=False) + "\n"
    (cluster.folder / "answer").write_text(answer)
    (cluster.folder / "bin").mkdir()
    scripts = {
        tool: f'echo >> {cluster.folder}/steps; PATH=/usr/bin:/bin exec /usr/bin/{tool} "$@"',
        "silent-on-3": f'[ "$(hostname)" != node3 ] || exec sleep 600; cat {cluster.folder}/answer',
    }
    for name, script in scripts.items():
        (cluster.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (cluster.folder / "bin" / name).chmod(0o755)
    # With no ssh on its path, gather cannot ask a host by itself.
    cluster.settings.append(f"PATH={cluster.folder}/bin")
    program = str(cluster.folder / "bin/silent-on-3")
    report = cluster.gather("--hosts", "many[001-130]", "--program", program, "--timeout", "20s", "-o", "all")
    assert (cluster.folder / "steps").read_text() == "\n\n"  # The first asks for its version.
    assert [path.read_text() == answer for path in (cluster.folder / "all").glob("*.json")] == [True] * 129
    assert (cluster.folder / "all/many130.missing").read_text() == "no answer within 20s\n"
    assert report["findings"] and "many130" in hidden(report)["snapshot_missing"]["message"]


def test_slurm_finds_a_straggler_in_its_dataloader(cluster):
    cluster.start_slurm()
    cluster.daemon("node1")
    cluster.allow_sudo("node3")
    launch = f"RANK=$SLURM_PROCID WORLD_SIZE=4 exec {cluster.python} many_hosts.py straggler"
    job = cluster.as_user("sbatch", "--parsable", "-N3", "-n4", "--exclusive", "--wrap", f"srun sh -c '{launch}'")
    job = job.stdout.strip()
    marks = cluster.marks()
    time.sleep(2)

    eventually(lambda: cluster.gather("--slurm-job", job)["findings"])
    cluster.settings += ["SLURM_LABELIO=1", "SLURM_CPUS_PER_GPU=2", "SRUN_CPUS_PER_TASK=64"]
    report = cluster.gather("--slurm-job", job, "-o", "kept")
    check(report, "stall", marks)
    assert (report["hosts"], hidden(report)) == (["node1", "node2", "node3"], {})
    kept = sorted((cluster.folder / "kept").iterdir())
    assert ["without_bpf" in path.read_text() for path in kept] == [False, True, False]
    advice = hidden(analyze(kept[0]))["rank_unseen"]["command"]
    assert advice == f"torchbpf gather --slurm-job {job}"
    assert [(path.name, path.stat().st_uid, path.stat().st_mode & 0o777) for path in kept] == [
        (f"node{number}.json", USER, 0o600) for number in (1, 2, 3)
    ]
    assert cluster.as_user("squeue", "-h", "-o", "%T").stdout == "RUNNING\n"
    unknown = cluster.as_user(cluster.torchbpf, "gather", "--slurm-job", "999")
    assert unknown.returncode == 2 and "squeue" in unknown.stderr


@pytest.mark.parametrize(("late", "host", "exported"), [(1, "node1", True), (2, "node2", False)])
def test_srun_torchrun_blames_a_late_rank_on_its_own_host(cluster, late, host, exported):
    """Each agent inherits its node's number as SLURM_PROCID."""
    cluster.start_slurm()
    launch = "" if exported else "unset MASTER_ADDR MASTER_PORT; "
    launch += f"LATE_RANK={late} {cluster.python} -m torch.distributed.run --nnodes 3 --node-rank $SLURM_PROCID"
    launch += " --master-addr node1 --nproc-per-node $((SLURM_PROCID ? 1 : 2)) many_hosts.py never_joins"
    cluster.as_user("sbatch", "-N3", "-n3", "--exclusive", "--wrap", f"srun sh -c '{launch}'")
    marks = cluster.marks()
    time.sleep(1)
    report = cluster.gather_as_root()
    assert [(culprit["host"], culprit["rank"]) for culprit in report["findings"][0]["culprits"]] == [(host, late)]
    check(report, "stall", marks)


def test_ranks_that_keep_exchanging_are_blamed_by_those_that_wait_for_them(cluster):
    marks = cluster.start_job("two_loop_on")
    time.sleep(2)
    report = cluster.gather_as_root("--parallel", 1)
    assert {culprit["rank"] for culprit in report["findings"][0]["culprits"]} == {2, 3}
    check(report, "stall", marks)


def test_ssh_finds_a_mismatch_and_analyze_any_part_of_it(cluster):
    cluster.start_sshd()
    for name in cluster.nodes:
        cluster.allow_sudo(name)
    marks = cluster.torchrun("mismatch")
    time.sleep(1)
    report = cluster.gather("--hosts", "node[1-3]", "-o", "kept")
    check(report, "mismatch", marks)
    assert report["findings"][0]["certainty"] == "proven"
    branch, value = report["findings"][0]["why"][:2]
    assert branch["location"]["source"] == "if not samples:"
    assert (value["name"], value["values"]) == (
        "len(samples)",
        [{"text": "0", "ranks": [2]}, {"text": "3", "ranks": [0, 1, 3]}],
    )

    one, two, three = sorted((cluster.folder / "kept").iterdir())
    alone = analyze(one)
    assert (alone["status"], alone["findings"]) == (3, [])
    assert "ranks 2,3" in hidden(alone)["rank_unseen"]["message"]
    assert "torchbpf gather --hosts 10.77.0.3,10.77.0.4,node1" in torchbpf("analyze", one).stdout

    # A second snapshot of node2, with both its clocks minutes off.
    skewed = cluster.nodes["node2"].shell(
        f"unshare --time --monotonic 600 {cluster.torchbpf} dump --all --threshold 2s -o -"
    )
    again = cluster.folder / "again.json"
    again.write_text(json.dumps(json.loads(skewed) | {"unix_time": int(time.time()) - 600}))
    check(analyze(three, again, one), "mismatch", marks)
    overlapping = analyze(three, again, cluster.folder / "kept")
    assert overlapping["processes"] == report["processes"]
    check(overlapping, "mismatch", marks)

    three.write_bytes(three.read_bytes()[:1000])
    damaged = analyze(cluster.folder / "kept")
    check(damaged, "mismatch", [mark for mark in marks if mark["rank"] != 3])
    assert "node3.json" in hidden(damaged)["snapshot_damaged"]["message"]
    assert "rank 3" in hidden(damaged)["rank_unseen"]["message"]


def test_a_rank_that_never_joins_and_hosts_that_do_not_answer(cluster):
    marks = cluster.start_job("never_joins")
    time.sleep(1)
    report = cluster.gather_as_root()
    check(report, "stall", marks)

    dead = "[ $host != node2 ] || sleep 600"
    partial = cluster.gather_as_root("--timeout", "15s", "-o", "kept", hosts="node[1-4]", before=dead)
    assert (partial["status"], partial["findings"]) == (3, [])
    missing = [gap["message"] for gap in analyze(cluster.folder / "kept")["gaps"] if gap["code"] == "snapshot_missing"]
    assert missing == [
        "there is no snapshot of node2: no answer within 15s",
        "there is no snapshot of node4: no pod node4",
    ]


def test_a_healthy_job_raises_nothing_until_a_link_is_cut(cluster):
    cluster.start_job("none")
    for attempt in range(20):
        report = cluster.gather_as_root("--parallel", 1 + attempt % 3, threshold="10s")
        assert (report["status"], report["findings"], len(report["hosts"])) == (0, [], 3), report["gaps"]

    # A long wait on one host is over by the time that the others are asked.
    with held(cluster, 2):
        time.sleep(2)
        cluster.gather_as_root("-o", "apart", hosts="node[1,3]")
    time.sleep(1)
    cluster.gather_as_root("-o", "apart", hosts="node2")
    assert analyze(cluster.folder / "apart")["findings"] == []

    with held(cluster, 0, 1, 2, 3):
        cluster.nodes["node2"].shell(
            "nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; policy drop; };"
            "add chain inet cut out { type filter hook output priority 0; policy drop; }'"
        )
    time.sleep(3)
    for hosts, suspect in (("node[1-3]", "node2"), ("node[1,3]", "10.77.0.3")):
        (finding,) = cluster.gather_as_root(hosts=hosts)["findings"]
        assert (finding["cause"], finding["culprits"], finding["suspect_hosts"]) == ("network", [], [suspect])
        assert suspect in finding["summary"]


def test_prometheus_names_the_lagging_rank_and_the_incidents_merge(cluster):
    cluster.start_job("none")
    daemons = [cluster.daemon(name, "--threshold", "4s") for name in cluster.nodes]
    cluster.prometheus()

    def lagging():
        with contextlib.suppress(OSError):
            answer = json.loads(cluster.login.get(9090, "/api/v1/query?query=torchbpf:rank_lag_seconds>4"))
            return [(series["metric"]["rank"], series["metric"]["instance"]) for series in answer["data"]["result"]]

    with held(cluster, 2):
        assert eventually(lagging) == [("2", "node2:9877")]
        for daemon in daemons:
            daemon.log.until("stands still")
    (finding,) = analyze(cluster.folder / "incidents")["findings"]
    (culprit,) = finding["culprits"]
    assert (culprit["host"], culprit["rank"], culprit["location"]["function"]) == ("node2", 2, "pause_if_asked")
    assert {waiter["rank"] for waiter in finding["waiters"]} == {0, 1, 3}


@pytest.mark.alone
def test_gather_and_the_dashboard_name_a_slow_rank(cluster):
    marks = cluster.start_job("slow_loader")
    report = cluster.gather_as_root("--slow", "--duration", "3s", "-o", "kept")
    assert analyze(cluster.folder / "kept")["findings"] == report["findings"]
    assert [(rank["rank"], rank["host"]) for rank in report["ranks"]] == list(enumerate(["node1", *cluster.nodes]))
    check(report, "slow", marks, "input")

    for name in cluster.nodes:
        cluster.daemon(name, "--threshold", "3s")
    cluster.prometheus()

    def query(expression):
        with contextlib.suppress(OSError):
            answer = cluster.login.get(9090, "/api/v1/query?query=" + urllib.parse.quote(expression))
            return [series["metric"] for series in json.loads(answer)["data"]["result"]]

    def ranks(expression):
        return sorted(metric["rank"] for metric in query(expression) or ())

    eventually(lambda: ranks('torchbpf:rank_time_share{state="collectives"} > 0.6') == ["0", "1", "3"])
    eventually(lambda: ranks('torchbpf:rank_time_share{state="input"} > 0.6') == ["2"])
    eventually(lambda: ranks("rate(torchbpf_rank_steps_total[1m]) > 0") == ["0", "1", "2", "3"])
    dashboard = json.loads((ROOT / "packaging/torchbpf.dashboard.json").read_text())
    series, label = re.findall(r"label_values\((\w+), (\w+)\)", dashboard["templating"]["list"][1]["query"])[0]
    (user,) = {metric[label] for metric in query(series)}
    for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
        found = query(target["expr"].replace("$user", user))
        assert found, target["expr"]
        assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= found[0].keys()


def test_gather_collects_the_incidents_of_a_slurm_job_that_has_ended(cluster, cgroups):
    cluster.start_sshd()
    # Slurm's cgroup plugin needs systemd, so the tasks enter a cgroup of the name that it would give them.
    group = cgroups("slurmstepd.scope/job_1")
    for folder in (group, group.parent):
        os.chown(folder / "cgroup.procs", USER, USER)
    cluster.start_slurm(cgroup=cgroups("slurmstepd.scope/system"))
    launch = f"echo $$ > {group}/cgroup.procs; RANK=$SLURM_PROCID WORLD_SIZE=4 exec {cluster.python} many_hosts.py"
    cluster.as_user("sbatch", "-N3", "-n4", "--exclusive", "--wrap", f"srun sh -c '{launch} straggler'")
    marks = cluster.marks()
    daemons = [cluster.daemon(name, "--threshold", "2s") for name in cluster.nodes]
    for daemon in daemons:
        daemon.log.until("stands still")
    cluster.as_user("scancel", "1")
    for daemon in daemons:
        while ", rank " not in daemon.log.until("died first"):
            pass  # That was the batch script, which is a job of its own.
    eventually(lambda: cluster.as_user("squeue", "-h").stdout == "")
    report = cluster.gather("--slurm-job", "1")
    check(report, "stall", marks)
    assert {exit["rank"] for exit in report["exits"]} >= {0, 1, 2, 3}
    check(cluster.gather("--slurm-job", "1", "--shell", "srun -N1 -n1 -t2 -Q -w {}"), "stall", marks)


def test_a_socket_is_followed_to_the_other_host(cluster):
    server = """
        import socket
        listener = socket.create_server(("", 7000))
        print("ready", flush=True)
        listener.accept()[0].recv(1)
    """
    client = """
        import socket
        connection = socket.create_connection(("node1", 7000))
        print("ready", flush=True)
        connection.recv(1)
    """
    jobs = {name: cluster.nodes[name].python(source) for name, source in (("node1", server), ("node2", client))}
    time.sleep(1)
    for name, job in jobs.items():
        cluster.nodes[name].shell(f"{cluster.torchbpf} dump --pid {job.inner} --threshold 500ms -o {name}.json")
    (finding,) = analyze(*cluster.folder.glob("node?.json"))["findings"]
    assert finding["kind"] == "deadlock"
    assert {(entry["host"], entry["pid"]) for entry in finding["culprits"]} == {
        (n, job.inner) for n, job in jobs.items()
    }
