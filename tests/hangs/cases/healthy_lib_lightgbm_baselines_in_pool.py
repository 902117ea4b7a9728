# A spawned pool worker cross-validates LightGBM baselines. Each task takes many seconds and writes nothing, but its
# finite loop over boosting rounds advances.
# expect: healthy
# marks: 1
# needs: lightgbm
# matrix: only
import concurrent.futures
import multiprocessing
import os

os.environ["OMP_NUM_THREADS"] = "1"
import numpy

import hang


def load():
    global lightgbm
    import lightgbm


def validate(seed):
    features = numpy.random.default_rng(seed).normal(size=(20_000, 30))
    table = lightgbm.Dataset(features, numpy.sin(features).sum(axis=1))
    settings = {"objective": "regression", "verbose": -1, "num_threads": 1}
    return lightgbm.cv(settings, table, num_boost_round=350, nfold=3, stratified=False)["valid l2-mean"][-1]


if __name__ == "__main__":
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(load).result()
        hang.steady()
        for seed in range(60):
            print(pool.submit(validate, seed).result(), flush=True)
