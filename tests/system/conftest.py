import tempfile
from pathlib import Path

import installed
import pytest


@pytest.fixture(scope="session")
def package():
    """A folder with the Python package, which other users can reach."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        installed.install_in_folder(packages := Path(folder, "packages"))
        yield packages
