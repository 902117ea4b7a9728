"""Programs that only the matrix needs. Each is installed at its first use."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support import ROOT

FOLDER = ROOT / "build-matrix"


def from_conda(name, *packages):
    """The folder of an environment with these packages."""
    prefix = FOLDER / name
    if not (prefix / "conda-meta/history").exists():
        subprocess.run(["micromamba", "create", "-y", "-q", "-p", prefix, "-c", "conda-forge", *packages], check=True)
    return prefix


def from_apt(*packages):
    """Each is a name, or for a server NAME:UNIT, which is then left disabled."""
    script = 'source tools/common.sh; if [[ $1 = *:* ]]; then install_servers "$1"; else install_packages "$1"; fi'
    for package in packages:
        subprocess.run(["bash", "-ec", script, "bash", package], cwd=ROOT, check=True)


def from_debian_unstable(name, *packages):
    """A folder into which they are unpacked with their libraries. Nothing is installed on this machine."""
    tree = FOLDER / name
    if tree.exists():
        return tree
    from_apt("debian-archive-keyring")
    listed = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian", "Created-By: Packages"]
    mirror = os.environ.get("DEBIAN_MIRROR") or subprocess.check_output(listed, text=True).split()[0]
    FOLDER.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as folder:
        work = Path(folder)
        (work / "lists").mkdir()
        keyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
        (work / "sources.list").write_text(f"deb [signed-by={keyring}] {mirror} sid main\n")
        settings = [f"Dir::Etc::SourceList={work}/sources.list", "Dir::Etc::SourceParts=-", f"Dir::Cache={work}"]
        settings += [f"Dir::State::Lists={work}/lists", "Dir::State::Status=/dev/null", "APT::Sandbox::User=root"]
        apt = ["apt-get", "-qq", *(f"-o{setting}" for setting in [*settings, "Debug::NoLocking=1"])]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "--download-only", "--no-install-recommends", *packages], check=True)
        for archive in work.glob("archives/*.deb"):
            if archive.name.startswith(("lib", "zlib", *(f"{package}_" for package in packages))):
                subprocess.run(["dpkg-deb", "--extract", archive, work / "tree"], check=True)
        shutil.move(work / "tree", tree)
    return tree
