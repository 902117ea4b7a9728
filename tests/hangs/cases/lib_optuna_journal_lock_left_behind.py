# An earlier run of a study was killed while it appended to Optuna's journal, and left the lock's symbolic link. The
# resumed run tries to make that link for ever. The grace period is off, as in the version of the report. The report
# must show that the study keeps failing to create study.journal.lock, which exists already and has to be removed.
# Report: https://github.com/optuna/optuna/issues/5921
# expect: stall
# certainty: inferred
# advice: If no other run is at work, delete
# marks: 1
# bpf: needed
# says: \.lock|lock file|EEXIST|File ?exists
# needs: optuna
# matrix: only
import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock, JournalStorage

import hang


def objective(trial):
    return (trial.suggest_float("rate", 1e-5, 1e-1, log=True) - 0.01) ** 2


def open_study():
    guard = JournalFileSymlinkLock("study.journal", grace_period=None)
    storage = JournalStorage(JournalFileBackend("study.journal", guard))
    return optuna.create_study(study_name="rates", storage=storage, load_if_exists=True)


study = open_study()
study.optimize(objective, n_trials=3)
JournalFileSymlinkLock("study.journal").acquire()  # Leaves what the killed run left.
hang.culprit()
study.optimize(objective, n_trials=20)
