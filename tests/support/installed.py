"""What must hold of a torchbpf that pip has installed, whatever it was installed from."""

import subprocess
import sys
from pathlib import Path

import python_manual
from support import DEADLOCK, NOBODY, ROOT, TORCHBPF


def pip(venv, *arguments):
    subprocess.run([sys.executable, "-m", "pip", "--python", venv, "--no-cache-dir", *arguments], check=True, cwd=venv)


def pip_install(venv, *arguments):
    """Into a fresh venv. It gets no pip of its own, which would take longer than all the rest."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip(venv, "install", *arguments)


def install_in_folder(folder):
    """The wheel of the program under test, with `pip install --target`."""
    built = f"cmake.define.TORCHBPF_BUILT={Path(TORCHBPF).parent}"
    install = ["install", "--quiet", "--no-build-isolation", "--no-index", "--no-deps", "--config-settings", built]
    subprocess.run([sys.executable, "-m", "pip", *install, "--target", folder, ROOT], check=True)


def assert_works(host, venv, user=NOBODY):
    python_manual.assert_examples_work(host, venv, user)
    job = host.command("/usr/bin/python3", host.start.script(DEADLOCK), user=user)
    job.out.until("ready")
    host.shell(f"mount -t tmpfs none {ROOT}")
    program = ["env", "-i", venv / "bin/torchbpf"]

    result = host.run(*program, "watch", "--once", "--pid", job.inner, user=user)
    assert result.returncode == 1 and "with theirs: pass    <- start here" in result.stdout, result.stderr

    result = host.run(*program, "run", "--cupti", "--", "/usr/bin/printenv", "CUDA_INJECTION64_PATH", user=user)
    assert result.returncode == 0, result.stderr
    library = Path(result.stdout.splitlines()[0])
    assert library == venv / "lib/torchbpf/libtorchbpf_cupti.so"
    host.shell(f"{venv}/bin/python -c 'import ctypes; assert ctypes.CDLL(\"{library}\").InitializeInjection() == 1'")

    version = host.shell(f"{venv}/bin/python -c 'import importlib.metadata as m; print(m.version(\"torchbpf\"))'")
    assert host.shell(f"{venv}/bin/torchbpf --version") == f"torchbpf {version}"
    (notices,) = venv.glob("lib/*/site-packages/torchbpf-*.dist-info/licenses/copyright")
    assert "==== libdw-dev" in notices.read_text() and "GNU LESSER GENERAL PUBLIC LICENSE" in notices.read_text()

    pip(venv, "uninstall", "--yes", "torchbpf")
    assert [path for path in venv.rglob("*torchbpf*") if path.is_file()] == []
