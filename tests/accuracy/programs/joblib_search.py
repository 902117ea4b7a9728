"""Searches for a penalty by cross-validation, on joblib's processes."""

import random
import statistics
import sys
import time

import joblib

STEPS, PAUSE = int(sys.argv[1]), float(sys.argv[2])


def fit(penalty, fold):
    generator = random.Random(fold)
    points = [(x, 3 * x + generator.gauss(0, 1)) for x in range(100)]
    slope = sum(x * y for x, y in points) / (sum(x * x for x, _ in points) + penalty)
    return abs(slope - 3)


def validate(penalty):
    time.sleep(PAUSE * 2)
    errors = [fit(penalty, fold) for fold in range(3)]
    return penalty, statistics.mean(errors)


def main():
    search = joblib.Parallel(n_jobs=2, return_as="generator")
    for penalty, error in search(joblib.delayed(validate)(n / 10) for n in range(STEPS)):
        print(penalty, error)


if __name__ == "__main__":
    main()
