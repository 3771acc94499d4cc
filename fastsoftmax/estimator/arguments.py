"""From LogisticRegression's arguments to those of `train`."""

import math
import warnings
from typing import Any

from joblib import effective_n_jobs
from sklearn import exceptions
from sklearn.utils import check_random_state

from fastsoftmax.estimator.polish import Polished
from fastsoftmax.kernels.api import checks
from fastsoftmax.solvers import base
from fastsoftmax.solvers.base import Solver, with_options
from fastsoftmax.solvers.exact import Exact
from fastsoftmax.solvers.minibatch import SGD, Adam

_EXACT_NAMES = ("exact", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
_SOLVERS = dict.fromkeys(_EXACT_NAMES, Exact) | {"sgd": SGD, "adam": Adam}
# "deprecated" is what LogisticRegression.get_params gives for an argument that was left alone.
_UNSET = ("auto", "deprecated")
_FIXED_RATIOS = {"l2": 0.0, "l1": 1.0, "none": 0.0, None: 0.0}


class ConvergenceWarning(base.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Matches the filters written for either library."""


def l1_ratios(penalty: str | None, given: list[float] | None) -> list[float]:
    """The shares of L1 to fit. A named penalty overrules those given, as in scikit-learn."""
    if penalty not in (*_UNSET, *_FIXED_RATIOS, "elasticnet"):
        raise ValueError(f"penalty must be 'l2', 'l1', 'elasticnet', None or 'auto', but is {penalty!r}.")
    if given is None and penalty == "elasticnet":
        raise ValueError("penalty='elasticnet' needs an l1_ratio between 0 and 1.")
    ratios = [checks.in_range("l1_ratio", ratio, 0, 1, ends="[]") for ratio in given or [0.0]]
    if penalty not in _FIXED_RATIOS:
        return ratios
    if not set(ratios) <= {0.0, _FIXED_RATIOS[penalty]}:
        warnings.warn(f"penalty={penalty!r} overrules l1_ratio. Leave one of them out.", stacklevel=3)
    return [_FIXED_RATIOS[penalty]]


def inverse_strength(penalty: str | None, C: float) -> float:
    C = checks.in_range("C", C, 0, ends="(]")
    if penalty not in (None, "none"):
        return C
    if C not in (1.0, math.inf):
        warnings.warn(f"penalty={penalty!r} overrules C={C:g}. Leave one of them out.", stacklevel=3)
    return math.inf


def softmax_penalty(C: float, l1_ratio: float, classes: int) -> tuple[float, float]:
    """The C and l1_ratio at which `train` has scikit-learn's objective.

    For two classes scikit-learn fits one vector w, and softmax the columns -w/2 and w/2. They have w's L1
    norm but half its squared L2 norm, so the L2 term has to count twice.
    """
    stretch = 2 - l1_ratio if classes == 2 else 1
    return C / stretch, l1_ratio / stretch


def _solver(estimator: Any) -> Solver:
    solver = estimator.solver
    if not isinstance(solver, Solver):
        checks.one_of("solver", solver, tuple(_SOLVERS))
        if solver in _EXACT_NAMES and estimator.max_iter is None and estimator.tol is None:
            return Polished()
        solver = _SOLVERS[solver]()
    if estimator.max_iter is not None:
        steps = checks.whole_number("max_iter", estimator.max_iter, 1)
        if not vars(solver).keys() & {"max_iter", "epochs"}:
            raise ValueError(
                f"max_iter cannot be honoured by {type(solver).__name__}, which has no such option."
            )
        solver = with_options(solver, max_iter=steps, epochs=steps)
    if estimator.tol is not None:
        if "tol" not in vars(solver):
            raise ValueError(f"tol cannot be honoured by {type(solver).__name__}, which runs all its steps.")
        solver = with_options(solver, tol=estimator.tol)
    return seeded(solver, estimator.random_state)


def seeded(solver: Solver, random_state: Any) -> Solver:
    if random_state is None or "seed" not in vars(solver):
        return solver
    return with_options(solver, seed=int(check_random_state(random_state).randint(2**31 - 1)))


def train_options(estimator: Any) -> dict[str, Any]:
    """The options that both estimators give to the trainer. What cannot be honoured is refused."""
    if estimator.dual:
        raise ValueError("dual=True is not supported. Leave it out: the primal has the same optimum.")
    if estimator.multi_class not in (*_UNSET, "multinomial"):
        raise ValueError(
            f"multi_class={estimator.multi_class!r} is not supported: the model is multinomial. "
            "For one-vs-rest, wrap the estimator in OneVsRestClassifier."
        )
    if estimator.intercept_scaling != 1:
        raise ValueError("intercept_scaling is not supported. Leave it out: the intercept has no penalty.")
    if estimator.fit_intercept not in (True, False):
        raise ValueError(f"fit_intercept must be True or False, but is {estimator.fit_intercept!r}.")
    return {
        "warning": ConvergenceWarning,
        "solver": _solver(estimator),
        "fit_bias": estimator.fit_intercept,
        "progress": True if estimator.verbose else None,
        "threads": None if estimator.n_jobs in (None, -1) else effective_n_jobs(estimator.n_jobs),
    }
