"""What tools/package makes, away from the checkout."""

import re
import subprocess
import sys
from pathlib import Path

import installed
import pytest
from hosts import Host
from support import DEADLOCK, ROOT, TORCHBPF

pytestmark = pytest.mark.shipped
DPKG = "PATH=$PATH:/usr/sbin:/sbin dpkg --admindir /run/dpkg --log /dev/null --ignore-depends libc6"


def packaged(folder, pattern):
    subprocess.run([ROOT / "tools/package", "--built", "--output", folder / "dist"], check=True)
    (package,) = (folder / "dist").glob(pattern)
    return package


@pytest.mark.long
def test_the_wheel_installs_explains_a_hang_and_goes_again(host):
    wheel = packaged(host.folder, "*.whl")
    assert "-py3-none-" in wheel.name and "manylinux_2_17_" in wheel.name
    installed.pip_install(venv := host.folder / "venv", "--no-index", wheel)
    installed.assert_works(host, venv)


def test_pip_names_the_packages_that_a_build_from_the_sources_lacks(host):
    host.shell("mount -t tmpfs none /usr/include/CLI; mount -t tmpfs none /usr/include/rapidjson")
    result = host.run(sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-index", ROOT)
    assert result.returncode == 1 and "sudo apt-get install libcli11-dev rapidjson-dev\n" in result.stderr


def test_the_cupti_library_exports_nothing_that_a_job_could_take_for_its_own():
    library = Path(TORCHBPF).with_name("libtorchbpf_cupti.so")
    names = subprocess.check_output(["nm", "--dynamic", "--defined-only", "--format=just-symbols", library], text=True)
    assert set(names.split()) == {"InitializeInjection", "torchbpf_kernel_ledger"}


def test_the_deb_installs_explains_a_hang_and_goes_again(start, tmp_path):
    package = packaged(tmp_path, "*.deb")
    host = Host(start, tmp_path)
    job = host.python(DEADLOCK)
    # What dpkg changes lands in memory, on this host alone, and the checkout is out of sight.
    host.shell(f"""
        cp {package} torchbpf.deb; mkdir /run/dpkg /run/changes /run/work; touch /run/dpkg/status
        mount -t overlay none -o lowerdir=/usr,upperdir=/run/changes,workdir=/run/work /usr; mount -t tmpfs none {ROOT}
        {DPKG} --path-include '*' --install torchbpf.deb
    """)
    result = host.run("env", "-i", "/usr/bin/torchbpf", "watch", "--once", "--pid", job.inner)
    assert result.returncode == 1 and "with theirs: pass    <- start here" in result.stdout
    assert "ExecStart=torchbpf daemon" in host.shell("cat /usr/lib/systemd/system/torchbpf.service")

    manual = host.run("man", "--warnings", "torchbpf")
    assert manual.stderr == "" and re.search(r"--slurm-job ID\s+Reach its nodes", manual.stdout)
    complete = """
        . /usr/share/bash-completion/completions/torchbpf
        COMP_WORDS=(torchbpf "$1"); COMP_CWORD=$2; _torchbpf x "$3" "$4"; echo "${COMPREPLY[*]}"
    """
    for words, offered in (
        (("ga", 1, "ga", ""), "gather"),
        (("gather", 2, "--sl", ""), "--slurm-job --slow"),
        (("run", 3, "", "--format"), "text json"),
    ):
        assert host.run("bash", "-c", complete, "bash", *words).stdout.strip() == offered
    host.shell("zsh -n /usr/share/zsh/vendor-completions/_torchbpf")
    host.shell(f"{DPKG} --purge torchbpf; [ ! -e /usr/bin/torchbpf ]")


def test_cmake_installs_a_program_that_needs_no_library(tmp_path):
    subprocess.run(["cmake", "--install", Path(TORCHBPF).parent, "--prefix", tmp_path], check=True)
    assert (tmp_path / "share/man/man8/torchbpf.8.gz").exists()
    assert not re.search(
        "NEEDED|INTERP", subprocess.check_output(["readelf", "-dl", tmp_path / "bin/torchbpf"], text=True)
    )
    assert subprocess.check_output([tmp_path / "bin/torchbpf", "--version"]).startswith(b"torchbpf ")
