import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import ROOT, TORCHBPF


@pytest.fixture(scope="session")
def package():
    """A folder into which `pip install --target` has put the wheel of the program under test."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        built = f"cmake.define.TORCHBPF_BUILT={Path(TORCHBPF).parent}"
        install = ["install", "--quiet", "--no-build-isolation", "--no-index", "--no-deps", "--config-settings", built]
        subprocess.run([sys.executable, "-m", "pip", *install, "--target", f"{folder}/packages", ROOT], check=True)
        yield Path(folder, "packages")
