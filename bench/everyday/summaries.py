"""An unpenalised fit with its printed summary, against statsmodels."""

from collections.abc import Callable

import numpy as np
import statsmodels.api as sm

import fastsoftmax as fs

from ..timing import fastest
from .judging import PAUSE_SECONDS, Result, shape_of
from .problems import PATHS, Data


def _million() -> Data:
    random = np.random.default_rng(0)
    X = random.standard_normal((1_000_000, 30))
    return X, (X @ random.normal(0, 0.3, (30, 5)) + random.gumbel(size=(len(X), 5))).argmax(axis=1)


PROBLEMS = {"letter": PATHS["letter"], "a million rows": _million}


def race(name: str, load: Callable[[], Data]) -> Result:
    X, y = load()
    X, found = X.astype(np.float64), {}

    def ours() -> None:
        str(summary := fs.train(X, y, C=np.inf).summary(X, y))
        found["ours"] = summary.log_likelihood, summary.standard_errors

    def theirs() -> None:
        fit = sm.MNLogit(y, sm.add_constant(X, prepend=False)).fit(disp=False)
        str(fit.summary())
        found["theirs"] = fit.llf, fit.bse

    ours()
    seconds, peer_seconds, again = fastest([ours, theirs, ours], 1, 0, PAUSE_SECONDS)
    np.testing.assert_allclose(found["ours"][1], found["theirs"][1], rtol=1e-4)
    gap = found["ours"][0] / found["theirs"][0] - 1
    return Result(name, shape_of(X, y), min(seconds, again), gap, "MNLogit", peer_seconds)
