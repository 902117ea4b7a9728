"""Lets the user's other processes read this one. Any Python runs it at its start if this folder is on PYTHONPATH."""

import contextlib
import os
import sys

FOLDER = os.path.dirname(os.path.abspath(__file__))
PR_SET_PTRACER, PR_SET_PTRACER_ANY = 0x59616D61, -1


def allow_this_process_and_its_forks() -> None:
    import ctypes

    prctl = ctypes.CDLL(None).prctl

    # A process can name only one reader. To name ours would shut out the other ranks' watchers, and MPI's own copies.
    def allow() -> None:
        prctl(PR_SET_PTRACER, ctypes.c_long(PR_SET_PTRACER_ANY), 0, 0, 0)

    allow()
    os.register_at_fork(after_in_child=allow)


def run_the_module_that_this_one_hides() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != FOLDER]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    with contextlib.suppress(ImportError, AttributeError):
        allow_this_process_and_its_forks()
    run_the_module_that_this_one_hides()
