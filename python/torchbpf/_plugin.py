"""The pytest plugin's entry. Every pytest of any version loads it, so the rest is loaded only if a limit is set.

PYTEST_DONT_REWRITE
"""

import sys
from typing import Any

import pytest

NAME = "torchbpf_timeout"


def pytest_addoption(parser: "pytest.Parser") -> None:
    purpose = "Fail a test that takes longer, such as 60 or 2m, with torchbpf's report on why it hangs. 0 is no limit."
    parser.getgroup("torchbpf").addoption("--torchbpf-timeout", metavar="DURATION", help=purpose)
    parser.addini(NAME, purpose)


def _setting(config: "pytest.Config") -> object:
    if (option := config.getoption(NAME)) is not None:
        return option
    try:
        return config.getini(NAME) or None
    except TypeError as error:
        raise pytest.UsageError(f'{NAME} has to be in quotes, as in {NAME} = "60"') from error


def pytest_configure(config: "pytest.Config") -> None:
    config.addinivalue_line("markers", f"{NAME}(duration): this test's own --torchbpf-timeout.")
    if (setting := _setting(config)) is not None:
        _enable(config, setting)


def pytest_collection_finish(session: "pytest.Session") -> None:
    if _setting(session.config) is None and any(item.get_closest_marker(NAME) for item in session.items):
        _enable(session.config, 0)


def _enable(config: "pytest.Config", setting: object) -> None:
    if int(pytest.__version__.partition(".")[0]) < 8 or sys.version_info < (3, 9):
        raise pytest.UsageError("--torchbpf-timeout needs pytest 8 and Python 3.9, or later. Upgrade, or leave it out.")
    from ._timeouts import Timeouts

    config.pluginmanager.register(Timeouts(config, setting), "torchbpf-timeouts")


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_handlecrashitem(report: Any) -> None:
    """xdist's controller calls this for the test that a worker was running when it died."""
    from ._last_words import path_for, take

    if text := take(path_for(report.node.workerinput)):
        report.longrepr = text
