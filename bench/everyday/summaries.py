"""An unpenalised fit with its printed summary, against statsmodels."""

from collections.abc import Callable
from functools import partial

import numpy as np
import statsmodels.api as sm

import fastsoftmax as fs
from fastsoftmax.cli.timing import fastest

from .judging import GAP, PAUSE_SECONDS, Result, shape_of
from .problems import PATHS, Data

# With the most iterations. Newton's method, the default, has no line search and may end in NaN.
METHODS = {"newton": 35, "bfgs": 2000}


def _million() -> Data:
    random = np.random.default_rng(0)
    X = random.standard_normal((1_000_000, 30))
    return X, (X @ random.normal(0, 0.3, (30, 5)) + random.gumbel(size=(len(X), 5))).argmax(axis=1)


PROBLEMS = {"letter": PATHS["letter"], "a million rows": _million}


def race(name: str, load: Callable[[], Data]) -> Result:
    X, y = load()
    X, found = X.astype(np.float64), dict[str, float]()

    def ours() -> None:
        str(summary := fs.train(X, y, C=np.inf).summary(X, y))
        found["ours"] = summary.log_likelihood

    def theirs(method: str) -> None:
        fit = sm.MNLogit(y, sm.add_constant(X, prepend=False)).fit(
            disp=False, method=method, maxiter=METHODS[method]
        )
        str(fit.summary())
        found[method] = fit.llf

    ours()
    first, *times, last = fastest(
        [ours, *(partial(theirs, each) for each in METHODS), ours], 1, 0, PAUSE_SECONDS
    )
    arrived = {
        each: seconds
        for each, seconds in zip(METHODS, times, strict=True)
        if found[each] / found["ours"] < 1 + GAP
    }
    method = min(arrived, key=arrived.__getitem__)
    gap = found["ours"] / found[method] - 1
    return Result(name, shape_of(X, y), min(first, last), gap, f"MNLogit, {method}", arrived[method])
