"""Peers for one fit. Each takes (X, y, C, l1_ratio, tol) and returns scikit-learn's coef_ and intercept_."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

Lines = tuple[np.ndarray, np.ndarray]
Peer = Callable[[Any, np.ndarray, float, float, float], Lines]
MOST_STEPS = 10_000
# Beyond this many parameters a dense Hessian takes far longer than the other peers.
MOST_CHOLESKY_PARAMETERS = 3000


def _sklearn(
    X: Any,
    y: np.ndarray,
    C: float,
    l1_ratio: float,
    tol: float,
    kind: Any = LogisticRegression,
    **options: Any,
) -> Lines:
    fit = kind(C=C, l1_ratio=l1_ratio, tol=tol, max_iter=MOST_STEPS, random_state=0, **options).fit(X, y)
    return fit.coef_, fit.intercept_


saga = partial(_sklearn, solver="saga")


def _intelex(*problem: Any, solver: str) -> Lines:
    from sklearnex.linear_model import LogisticRegression as Accelerated

    return _sklearn(*problem, kind=Accelerated, solver=solver)


def _glum(X: Any, y: np.ndarray, C: float, l1_ratio: float, tol: float) -> Lines:
    from glum import GeneralizedLinearRegressor

    fit = GeneralizedLinearRegressor(
        family="binomial", alpha=1 / (C * len(y)), l1_ratio=l1_ratio, gradient_tol=tol
    ).fit(X, y)
    return fit.coef_[None], np.array([fit.intercept_])


def _skglm(X: Any, y: np.ndarray, C: float, l1_ratio: float, tol: float) -> Lines:
    from skglm import SparseLogisticRegression

    fit = SparseLogisticRegression(alpha=1 / (C * len(y)), l1_ratio=l1_ratio, tol=tol, max_iter=100).fit(X, y)
    return fit.coef_, np.ravel(fit.intercept_)


def peers_for(X: Any, classes: int, l1_ratio: float) -> dict[str, Peer]:
    """Those that can solve the problem, and are installed. A large scaling all but frees an intercept."""
    few = X.shape[1] * (1 if classes == 2 else classes) < MOST_CHOLESKY_PARAMETERS
    smooth, two, intelex = not l1_ratio, classes == 2, find_spec("sklearnex") and not sparse.issparse(X)
    liblinear = partial(_sklearn, solver="liblinear")
    offers = {
        "newton-cg": (smooth, partial(_sklearn, solver="newton-cg")),
        "newton-cholesky": (smooth and few, partial(_sklearn, solver="newton-cholesky")),
        "intelex": (smooth and intelex, partial(_intelex, solver="lbfgs")),
        "lbfgs": (smooth, partial(_sklearn, solver="lbfgs")),
        "skglm": (two and l1_ratio and find_spec("skglm"), _skglm),
        "LIBLINEAR": (two, partial(liblinear, intercept_scaling=30)),
        "LIBLINEAR dual": (
            two and smooth and X.shape[0] < 1e6,
            partial(liblinear, dual=True, intercept_scaling=3),
        ),
        "glum": (two and few and find_spec("glum"), _glum),
    }
    return {name: peer for name, (able, peer) in offers.items() if able}
