# A parameter search runs on joblib's processes. For one setting the solver never converges, and the parent polls for
# that result for ever.
# After https://github.com/joblib/joblib/issues/844
# expect: stall
# certainty: inferred
# advice: It is still computing, or spins in a loop. If that
# marks: 2
# needs: joblib
import joblib

import hang


def fit(rate):
    weight = 1.0
    if rate == 1:
        hang.culprit()
    while abs(weight) > 1e-6: weight -= rate * 2 * weight
    return weight


hang.waiter()
print(joblib.Parallel(n_jobs=2)(joblib.delayed(fit)(rate) for rate in (0.1, 0.2, 1, 0.4)))
