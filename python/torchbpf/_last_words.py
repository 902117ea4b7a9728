"""The file in which the report on an xdist worker that has to be ended gets to the controller."""

import contextlib
import os
import tempfile
from typing import Any


def path_for(worker: Any) -> str:
    return os.path.join(tempfile.gettempdir(), f"torchbpf-{worker['testrunuid']}-{worker['workerid']}")


def leave(path: str, text: str) -> None:
    with contextlib.suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(text.encode(errors="replace"))


def take(path: str) -> str:
    with contextlib.suppress(OSError), open(path, encoding="utf-8") as file:
        os.unlink(path)
        return file.read()
    return ""
