"""Tells why a PyTorch job hangs, without stopping it. docs/python.md is the manual.

PYTEST_DONT_REWRITE
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._access import allow_reading as allow_reading
    from ._commands import analyze as analyze
    from ._commands import inspect as inspect
    from ._commands import reports as reports
    from ._commands import slow as slow
    from ._commands import watch as watch
    from ._errors import Error as Error
    from ._errors import WatchWarning as WatchWarning
    from ._report import Report as Report
    from .schema import Entry as Entry
    from .schema import Finding as Finding
    from .schema import Frame as Frame
    from .schema import Gap as Gap
else:
    # pytest imports this package in every run, so each name is loaded at its first use.
    _MODULES = {
        "allow_reading": "_access",
        **dict.fromkeys(["analyze", "inspect", "reports", "slow", "watch"], "_commands"),
        **dict.fromkeys(["Error", "WatchWarning"], "_errors"),
        "Report": "_report",
        **dict.fromkeys(["Entry", "Finding", "Frame", "Gap"], "schema"),
    }
    __all__ = list(_MODULES)

    def __getattr__(name):
        if name == "__version__":
            return import_module("importlib.metadata").version(__name__)
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if sys.version_info < (3, 9):  # noqa: UP036
            raise ImportError("the torchbpf package needs Python 3.9 or later. Use the torchbpf command here.")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__():
        return __all__


__version__: str
