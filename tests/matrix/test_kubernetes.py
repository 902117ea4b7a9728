"""The shipped Dockerfile and DaemonSet, with a real API server, scheduler, kubelet and containerd."""

import json
import shutil
import socket
import subprocess
import textwrap
import time

import pytest
from cluster import report_of
from hosts import LOADS_NCCL, NCCL
from kube import Kubernetes, own_cgroups
from recipes import recipe
from support import DEADLOCK, ROOT, TORCHBPF, eventually

DAEMONSET = (ROOT / "packaging/torchbpf.daemonset.yml").read_text()


@pytest.fixture
def node_cgroups():
    with own_cgroups() as made:
        yield made


def test_the_daemonset_gets_a_pod_for_each_node_that_can_run_it(host):
    cluster = Kubernetes(host)
    gpu_taint = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    for name, system, processor in (
        ("gpu", "linux", "amd64"),
        ("arm", "linux", "arm64"),
        ("other", "windows", "amd64"),
    ):
        labels = {"kubernetes.io/os": system, "kubernetes.io/arch": processor}
        room = {"allocatable": {"cpu": "1", "memory": "512Mi", "pods": "10"}}
        about = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": [gpu_taint]}, "status": room}
        cluster.apply({"apiVersion": "v1", "kind": "Node"} | about)
    cluster.kubectl("label", "namespace", "default", "pod-security.kubernetes.io/enforce=privileged")
    cluster.apply(DAEMONSET)
    eventually(lambda: [pod["spec"].get("nodeName") for pod in cluster.pods()] == ["gpu"], pause_s=1)
    wanted = ["get", "daemonset", "torchbpf", "-o", "jsonpath={.status.desiredNumberScheduled}"]
    eventually(lambda: cluster.kubectl(*wanted) == "1", pause_s=1)


@pytest.mark.shipped
def test_the_daemonset_explains_a_hang_in_another_pod(node_cgroups, host):
    cluster = Kubernetes(host)
    cluster.start_kubelet(node_cgroups)
    (host.folder / "dist").mkdir()
    subprocess.run(["strip", "-o", host.folder / "dist/torchbpf", TORCHBPF], check=True)
    cluster.build_image("torchbpf", "dist", f"--file={ROOT}/packaging/Dockerfile", "--build-arg=BASE=localhost/base")
    hook = '--threshold, 2s, --on-finding, "echo $TORCHBPF_KIND > /var/lib/torchbpf/hook"'
    image = "image: localhost/torchbpf\n          imagePullPolicy: Never"
    cluster.apply(DAEMONSET.replace("image: IMAGE", image).replace("[daemon,", f"[daemon, {hook},"))

    (host.folder / "job").mkdir()
    (host.folder / "job/train.py").write_text(textwrap.dedent(LOADS_NCCL.replace(str(NCCL.parent), "/nccl") + DEADLOCK))
    folders = {"usr": "/usr", "nccl": str(NCCL.parent), "job": str(host.folder / "job")}
    container = {
        "name": "train",
        "image": "localhost/base",
        "imagePullPolicy": "Never",
        "command": ["/usr/bin/python3", "/job/train.py"],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}", "readOnly": True} for name in folders],
    }
    # The node has no network plugin, so it never counts as ready.
    spec = {"hostNetwork": True, "tolerations": [{"operator": "Exists"}], "automountServiceAccountToken": False}
    spec |= {"containers": [container], "volumes": [{"name": n, "hostPath": {"path": p}} for n, p in folders.items()]}
    eventually(lambda: cluster.run("kubectl", "get", "serviceaccount", "default").returncode == 0, pause_s=1)
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "train"}, "spec": spec})
    eventually(lambda: [pod["status"]["phase"] for pod in cluster.pods()] == ["Running"] * 2, pause_s=1)

    eventually(lambda: host.run("cat", "/var/lib/torchbpf/hook").stdout == "deadlock\n", pause_s=1)
    uid = cluster.kubectl("get", "pod", "train", "-o", "jsonpath={.metadata.uid}")
    assert host.metrics("findings", kind="deadlock", pod_uid=uid) == [1]

    pod = cluster.kubectl("get", "pods", "-l", "app=torchbpf", "-o", "name").strip()
    gather = [TORCHBPF, "gather", "--hosts", pod, "--shell", "kubectl exec {} --", "--format", "json"]
    for more in ([], ["--incidents"]):
        (finding,) = report_of(cluster.run(*gather, *more))["findings"]
        culprit = finding["culprits"][0]
        seen = (finding["kind"], culprit["host"], culprit["container_pid"], culprit["location"]["source"])
        assert seen == ("deadlock", host.name, 1, "with theirs: pass")
    (daemon,) = cluster.pods("-l", "app=torchbpf")
    assert daemon["status"]["containerStatuses"][0]["restartCount"] == 0, json.dumps(daemon["status"])


def test_the_liveness_recipe_restarts_a_server_that_hangs_and_leaves_an_idle_one(node_cgroups, host):
    cluster = Kubernetes(host)
    cluster.start_kubelet(node_cgroups)
    job = host.folder / "job"
    job.mkdir()
    shutil.copy(TORCHBPF, job / "torchbpf")
    awaits_request = """
    import socket
    socket.create_server(("127.0.0.1", 8000)).accept()"""
    (job / "serve.py").write_text(textwrap.dedent(awaits_request + DEADLOCK))
    # The node has no network plugin, so it never counts as ready.
    pod = {
        "hostNetwork": True,
        "tolerations": [{"operator": "Exists"}],
        "automountServiceAccountToken": False,
        "volumes": [{"name": "usr", "hostPath": {"path": "/usr"}}, {"name": "job", "hostPath": {"path": str(job)}}],
    }
    container = {
        "imagePullPolicy": "Never",
        "workingDir": "/job",
        "env": [{"name": "PATH", "value": "/job:/usr/bin"}],
        "volumeMounts": [{"name": name, "mountPath": f"/{name}", "readOnly": True} for name in ("usr", "job")],
    }

    def lines(fields, depth):
        return "".join(f"\n{' ' * depth}{name}: {json.dumps(value)}" for name, value in fields.items())

    replacements = {"spec:": "spec:" + lines(pod, 2), "IMAGE": "localhost/base" + lines(container, 6)}
    eventually(lambda: cluster.run("kubectl", "get", "serviceaccount", "default").returncode == 0, pause_s=1)
    cluster.apply(recipe("Kubernetes", replacements | {"1m": "2s", "periodSeconds: 10": "periodSeconds: 2"}))

    def restarts():
        return cluster.pods()[0]["status"]["containerStatuses"][0]["restartCount"]

    eventually(lambda: ":8000 " in host.shell("ss -ltn"), pause_s=1)
    time.sleep(15)
    assert (restarts(), host.health()) == (0, (200, "ok\n"))
    with host.network(), socket.create_connection(("127.0.0.1", 8000)):
        eventually(lambda: restarts() == 1, pause_s=1)
    assert "with theirs: pass" in cluster.kubectl("logs", "--previous", "server")
