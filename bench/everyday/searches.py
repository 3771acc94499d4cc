"""Five folds of ten values of C, against LogisticRegressionCV at its default tolerance.

That tolerance leaves the peer's weakly penalised fits well above the gap, so the comparison favours it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegressionCV

import fastsoftmax as fs
from fastsoftmax.cli.timing import fastest

from .judging import PAUSE_SECONDS, Result, shape_of, sklearn_objective
from .problems import Data

OPTIONS = {"l1_ratios": (0,), "scoring": "accuracy", "use_legacy_attributes": False}
SOLVERS = ("lbfgs", "newton-cg")
# A search that takes longer than this is timed once.
LONG_SECONDS = 3


def race(name: str, load: Callable[[], Data]) -> Result:
    X, y = load()

    def search(kind: Any, **options: Any) -> Any:
        return kind(**OPTIONS, **options).fit(X, y)

    calls = [partial(search, fs.SoftmaxRegressionCV)]
    calls += [partial(search, LogisticRegressionCV, solver=solver) for solver in SOLVERS]
    fit = calls[0]()
    tight = fs.SoftmaxRegression(C=fit.C_, tol=1e-10).fit(X.astype(np.float64), y)
    value, least = (sklearn_objective(X, y, each.coef_, each.intercept_, fit.C_) for each in (fit, tight))
    times = fastest(calls, 1, 0, PAUSE_SECONDS)
    if min(times[1:]) < LONG_SECONDS:
        times = np.minimum(times, fastest(calls, 2, 0.3, PAUSE_SECONDS))
    return Result(
        name, shape_of(X, y), times[0], value / least - 1, SOLVERS[np.argmin(times[1:])], min(times[1:])
    )
