# The parent trains a LightGBM model on two OpenMP threads. A forked pool worker loads the saved model, and waits for an
# OpenMP thread that the fork did not copy. The report must show that the worker was forked after the parent had started
# OpenMP's threads, so the pool must be spawned.
# Report: https://github.com/lightgbm-org/LightGBM/issues/6137
# expect: abandoned
# certainty: inferred
# advice: does not survive a fork
# marks: 3
# says: fork
# needs: lightgbm
# matrix: only
import multiprocessing
import os

os.environ["OMP_NUM_THREADS"] = "2"
import lightgbm
import numpy

import hang


def predict(path):
    hang.suspect()
    return lightgbm.Booster(model_file=path).predict(features)


features = numpy.random.default_rng(0).normal(size=(500, 8))
table = lightgbm.Dataset(features, features[:, 0] ** 2)
lightgbm.train({"objective": "regression", "verbose": -1}, table, 5).save_model("ranker.txt")
hang.gone()  # Stands for OpenMP's thread in this process, which cannot mark itself.
with multiprocessing.get_context("fork").Pool(1) as pool:
    hang.waiter()
    print(pool.map(predict, ["ranker.txt"]))
