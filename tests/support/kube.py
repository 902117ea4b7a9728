"""A Kubernetes cluster of one node, on a host of the test's own whose network leads nowhere."""

import contextlib
import json
import os
import shutil
from pathlib import Path

import installs
from support import eventually

ADDRESS = "10.77.0.1"
TOKEN = "test"
CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/base:latest"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
"""
# The kubelet sets these for the whole machine, so it is given copies.
SYSCTLS = "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops kernel/keys/root_max*"
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": ADDRESS,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "evictionHard": {"memory.available": "1Mi"},
    "failCgroupV1": False,
    "failSwapOn": False,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
}


@contextlib.contextmanager
def own_cgroups():
    """A new cgroup below ours in each hierarchy, with its mount point and the options that mount it again."""
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    made = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for _, point, kind, options, *_ in mounts:
            if kind == ("cgroup" if controllers else "cgroup2") and controllers.split(",")[0] in [
                "",
                *options.split(","),
            ]:
                folder = Path(point + path, f"torchbpf-node-{os.getpid()}")
                folder.mkdir()
                for name in ("cpuset.cpus", "cpuset.mems") if "cpuset" in controllers else ():
                    (folder / name).write_text((folder.parent / name).read_text())
                made.append((folder, point, f"-t {kind} -o {controllers or 'rw'}"))
                break
    try:
        yield made
    finally:
        for folder, *_ in made:
            for below, _, _ in os.walk(folder, topdown=False):
                os.rmdir(below)


class Kubernetes:
    def __init__(self, host):
        self.host, self.folder = host, host.folder
        self.bin = (
            installs.from_conda("kubernetes", "etcd", *(f"kubernetes-{p}" for p in ("server", "node", "client")))
            / "bin"
        )
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [
                {"name": "test", "cluster": {"server": f"https://{ADDRESS}:6443", "certificate-authority": "tls.crt"}}
            ],
            "users": [{"name": "admin", "user": {"token": TOKEN}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").write_text(json.dumps(config))
        self.environment = [
            "env",
            "-i",
            f"PATH={self.bin}:/usr/sbin:/usr/bin",
            f"HOME={self.folder}",
            f"KUBECONFIG={self.folder}/kubeconfig",
        ]
        host.shell(f"""
            ip link add eth0 type bridge; ip address add {ADDRESS}/24 dev eth0; ip link set eth0 up
            echo {TOKEN},admin,1,system:masters > tokens
            openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{ADDRESS} \\
                -keyout tls.key -out tls.crt
        """)
        self.serve("etcd", "--data-dir=/run/etcd")
        options = f"""
            --etcd-servers=http://127.0.0.1:2379 --advertise-address={ADDRESS} --service-cluster-ip-range=10.78.0.0/24
            --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens --authorization-mode=RBAC
            --service-account-key-file=tls.key --service-account-signing-key-file=tls.key --service-account-issuer=test
            --watch-cache=false --allow-privileged --kubelet-preferred-address-types=InternalIP
        """
        self.serve("kube-apiserver", *options.split())
        eventually(lambda: self.run("kubectl", "get", "--raw=/readyz").stdout == "ok", pause_s=1)
        alone = ["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]
        self.serve("kube-controller-manager", *alone, "--controllers=daemonset,serviceaccount")
        self.serve("kube-scheduler", *alone)

    def serve(self, *command):
        return self.host.command(*self.environment, *command)

    def run(self, *command):
        return self.host.run(*self.environment, *command)

    def kubectl(self, *words):
        result = self.run("kubectl", *words)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def apply(self, manifest):
        (self.folder / "manifest").write_text(manifest if isinstance(manifest, str) else json.dumps(manifest))
        return self.kubectl("apply", "--validate=strict", "--warnings-as-errors", "-f", "manifest")

    def pods(self, *options):
        return json.loads(self.kubectl("get", "pods", "-o", "json", *options))["items"]

    def start_kubelet(self, cgroups):
        """Its only image, `base`, has BusyBox, and runs the machine's programs if their /usr is mounted."""
        installs.from_apt("buildah", "busybox-static", "runc", "containerd:containerd")
        (self.folder / "containerd.toml").write_text(CONTAINERD)
        (self.folder / "kubelet.json").write_text(json.dumps(KUBELET))
        enter = "".join(f"echo 0 > {folder}/cgroup.procs; " for folder, *_ in cgroups)
        mounts = "".join(f"mkdir -p {point}; mount {options} none {point}; " for _, point, options in cgroups)
        script = f"""
            for folder in /var/lib /var/log /var/cache /opt /etc/cni /usr/libexec /sys/fs/cgroup; do
                [ ! -d $folder ] || mount -t tmpfs none $folder
            done
            {mounts} mount --bind -o ro /proc/sys /proc/sys; mount --make-rshared /
            for file in $(cd /proc/sys; echo {SYSCTLS}); do
                copy=$(mktemp -p /run); cat /proc/sys/$file > $copy; mount --bind $copy /proc/sys/$file
            done
            containerd --config containerd.toml >&2 &
            until ctr version > /dev/null; do sleep 0.1; done; echo started
            exec kubelet --config=kubelet.json --kubeconfig=kubeconfig --node-ip={ADDRESS}
        """
        self.serve("sh", "-ec", enter + 'exec unshare --cgroup sh -ec "$0"', script).out.until("started")
        base = self.folder / "base"
        (base / "root/bin").mkdir(parents=True)
        shutil.copy(shutil.which("busybox"), base / "root/bin")
        for link, target in (("bin/sh", "busybox"), ("lib", "usr/lib"), ("lib64", "usr/lib64")):
            (base / "root" / link).symlink_to(target)
        (base / "Dockerfile").write_text('FROM scratch\nCOPY root /\nCMD ["/bin/busybox", "sleep", "3600"]\n')
        self.build_image("base", base)

    def build_image(self, name, context, *options):
        buildah = "buildah --root /var/lib/images --storage-driver vfs"
        self.host.shell(f"""
            {buildah} build --pull-never --isolation chroot -t {name} {" ".join(options)} {context}
            {buildah} push {name} docker-archive:/run/{name}.tar:localhost/{name}:latest
            ctr --namespace k8s.io images import /run/{name}.tar
        """)
