"""Where the program is that came with this package."""

import base64
import csv
import functools
import hashlib
from pathlib import Path

from ._errors import Error

PACKAGES = Path(__file__).absolute().parent.parent


def _has_digest(path: Path, recorded: str) -> bool:
    algorithm, _, digest = recorded.partition("=")
    if algorithm not in hashlib.algorithms_available or not path.is_file():
        return False
    return base64.urlsafe_b64encode(hashlib.new(algorithm, path.read_bytes()).digest()).decode().rstrip("=") == digest


@functools.cache
def find_program() -> str:
    for record in PACKAGES.glob("torchbpf-*.dist-info/RECORD"):
        for row in csv.reader(record.read_text("utf-8").splitlines()):
            if not row or Path(row[0]).name != "torchbpf":
                continue
            # `pip install --target` moves the program after it has written the record, whose path may then be that of
            # another installation's.
            for path in (PACKAGES / "bin/torchbpf", PACKAGES / row[0]):
                if _has_digest(path, row[1]):
                    return str(path.resolve())
    raise Error(
        f"the program that came with {PACKAGES / 'torchbpf'} is missing or was changed. Install the package again, "
        "with pip's --upgrade --force-reinstall."
    )
