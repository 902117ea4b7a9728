# A parameter search runs on joblib's processes. Each fit outlasts the threshold, and one takes twice as long, so the
# other worker is idle meanwhile. Both are idle while the parent saves the results to slow storage.
# expect: healthy
# marks: 1
# needs: joblib
# matrix: only
import pickle
import time

import joblib

import hang
import slow_storage


def fit(epochs):
    weight = 1.0
    for _ in range(epochs):
        time.sleep(0.1)  # Stands for the time on a GPU.
        weight *= 0.9
    return weight


with joblib.Parallel(n_jobs=2) as parallel:
    parallel(joblib.delayed(fit)(5) for _ in range(4))
    hang.steady()
    while True:
        weights = parallel(joblib.delayed(fit)(epochs) for epochs in (25, 50))
        slow_storage.write("results.pkl", pickle.dumps(weights * 100))
