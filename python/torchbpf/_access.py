"""Yama's rule that a process may be read only by its ancestors."""

import contextlib
import functools
import os
import re
from pathlib import Path

from ._site import sitecustomize

CAP_SYS_PTRACE = 19

_allow_once = functools.cache(sitecustomize.allow_this_process_and_its_forks)


def _is_in_the_way() -> bool:
    if Path("/proc/sys/kernel/yama/ptrace_scope").read_bytes().strip() != b"1":
        return False
    capabilities = re.findall(rb"^CapEff:\s*(\w+)", Path("/proc/self/status").read_bytes(), re.MULTILINE)
    return not int(capabilities[0], 16) >> CAP_SYS_PTRACE & 1


def allow_reading() -> None:
    """Lets your other processes read this one, and the Python processes that it starts from now on.

    It does something only on a host with kernel.yama.ptrace_scope=1, and there it lasts until the process ends.
    """
    # If this fails, the report says which process may not be read, and why.
    with contextlib.suppress(OSError, ImportError):
        if not _is_in_the_way():
            return
        _allow_once()
        # Only a fork runs our code. A child that is spawned, or that is a new program, has to find it by itself.
        paths = os.environ.get("PYTHONPATH", "")
        if sitecustomize.FOLDER not in paths.split(":"):
            os.environ["PYTHONPATH"] = ":".join(filter(None, [sitecustomize.FOLDER, paths]))
