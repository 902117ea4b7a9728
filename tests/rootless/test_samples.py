"""That the samples which run live in CI name real runs, and leave out no reader and no case without evidence."""

import runner
import samples
from support import ROOT


def runs_in(mode):
    runs = ((case, *run) for case in runner.cases() if "matrix" not in runner.header(case) for run in runner.runs(case))
    return {runner.run_name(case, variant) for case, variant, other in runs if other == mode}


def test_each_name_is_a_run_that_the_default_environment_has():
    assert samples.LIVE - runs_in("live") - runs_in("late") == set()
    assert samples.UNDER_THE_DAEMON - runs_in("daemon") == set()
    assert samples.WITHOUT_BPF - runs_in("unprivileged") == set()
    assert (samples.TRANSFORMED | samples.HEALTHY_FORMS) - runs_in("late") == set()


def test_every_reader_has_a_case():
    readers = {folder.name for folder in (ROOT / "user/runtimes").iterdir() if folder.is_dir()}
    assert {reader for reader in readers if not (samples.BY_READER | samples.SLOW_BY_READER).get(reader)} == set()
    assert set(samples.SLOW_BY_READER.values()) <= {case.stem for case in runner.cases(runner.HERE / "slow")}


def test_every_case_that_needs_history_runs_live():
    assert runs_in("live") - runs_in("late") - samples.LIVE == set()
