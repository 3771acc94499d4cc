"""From LogisticRegression's arguments to those of `train`."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn import exceptions
from sklearn.utils import check_random_state

from fastsoftmax.estimator.release import RELEASE
from fastsoftmax.kernels.api import checks
from fastsoftmax.solvers import base
from fastsoftmax.solvers.base import Solver, with_options
from fastsoftmax.solvers.exact.polish import Polished
from fastsoftmax.solvers.minibatch import SGD, Adam
from fastsoftmax.support.warning import warn_caller

_EXACT_NAMES = (
    "exact",
    "auto",
    "lbfgs",
    "liblinear",
    "newton-cd",
    "newton-cd-gram",
    "newton-cg",
    "newton-cholesky",
    "sag",
    "saga",
)
_STOCHASTIC = {"sgd": SGD, "adam": Adam}
# For an argument that was left alone, scikit-learn's get_params gives "deprecated" or "warn".
_UNSET = ("auto", "deprecated", "warn")
# The default of both Cs and alphas.
_GRID_SIZE = 10
_FIXED_RATIOS = {"l2": 0.0, "l1": 1.0, "none": 0.0, None: 0.0}


class ConvergenceWarning(base.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Matches the filters written for either library."""


class ParameterError(ValueError, TypeError):
    """Both at once, as scikit-learn's is."""


@contextlib.contextmanager
def checking() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ParameterError(str(error)) from None


def is_unset(argument: object) -> bool:
    return isinstance(argument, str) and argument in _UNSET


def flag(estimator: Any, name: str) -> bool:
    value = getattr(estimator, name)
    if not (isinstance(value, int | np.integer | np.bool_) and value in (0, 1)):
        raise ValueError(f"{name} must be True or False, but is {value!r}.")
    return bool(value)


def follows_l1_ratio(penalty: object) -> bool:
    return isinstance(penalty, str) and penalty in (*_UNSET, "elasticnet")


def l1_ratios(penalty: str | None, given: list[float] | None) -> list[float]:
    """The shares of L1 to fit. A named penalty overrules those given, as in scikit-learn."""
    if not follows_l1_ratio(penalty) and penalty not in tuple(_FIXED_RATIOS):
        raise ValueError(f"penalty must be 'l2', 'l1', 'elasticnet', None or 'auto', but is {penalty!r}.")
    if given is None and penalty == "elasticnet":
        raise ValueError("penalty='elasticnet' needs an l1_ratio between 0 and 1.")
    ratios = [checks.in_range("l1_ratio", ratio, 0, 1, ends="[]") for ratio in given or [0.0]]
    if follows_l1_ratio(penalty):
        return ratios
    if not set(ratios) <= {0.0, _FIXED_RATIOS[penalty]}:
        warn_caller(f"penalty={penalty!r} overrules l1_ratio. Leave one of them out.", UserWarning)
    return [_FIXED_RATIOS[penalty]]


def reciprocal(strength: float) -> float:
    """C from alpha, or alpha from C."""
    return 1 / strength if strength else math.inf


def inverse_strength(penalty: str | None, C: float, alpha: float) -> float:
    """The C to fit at, from whichever of C and alpha has left its default of 1."""
    C = 1.0 if is_unset(C) else checks.in_range("C", C, 0, ends="(]")
    alpha, given = checks.in_range("alpha", alpha, 0), f"C={C:g}"
    if alpha != 1:
        if C != 1:
            raise ValueError(f"{given} and alpha={alpha:g} are both set, but alpha is 1 / C. Leave one out.")
        C, given = reciprocal(alpha), f"alpha={alpha:g}"
    if penalty not in (None, "none"):
        return C
    if C not in (1.0, math.inf):
        warn_caller(f"penalty={penalty!r} overrules {given}. Leave one of them out.", UserWarning)
    return math.inf


def _is_default_grid(values: object) -> bool:
    return is_unset(values) or (isinstance(values, int | np.integer) and bool(values == _GRID_SIZE))


def goes_by_alphas(Cs: object, alphas: object) -> bool:
    """Whether a search's grid is that of `alphas`. If neither is set, the installed scikit-learn decides."""
    if _is_default_grid(Cs):
        return is_unset(Cs) or not _is_default_grid(alphas) or RELEASE >= (1, 10)
    if not _is_default_grid(alphas):
        raise ValueError(f"Cs={Cs!r} and alphas={alphas!r} are both set, but alpha is 1 / C. Leave one out.")
    return False


def alpha_grid(alphas: int | Iterable[float]) -> list[float]:
    """The given values of alpha, or that many from 1e4 down to 1e-4, evenly spaced in their logarithm."""
    if not isinstance(alphas, Iterable):
        return np.logspace(4, -4, checks.whole_number("alphas", alphas, 1)).tolist()
    values = [checks.in_range("each of alphas", alpha, 0) for alpha in alphas]
    if not values:
        raise ValueError("alphas is empty. Give at least one value of alpha.")
    return values


def solver_name(solver: Solver) -> str:
    return type(solver._described).__name__.lower()


def _solver(estimator: Any) -> Solver:
    solver = estimator.solver
    if not isinstance(solver, Solver):
        checks.one_of("solver", solver, (*_EXACT_NAMES, *_STOCHASTIC))
        solver = (
            Polished(tol_given=estimator.tol is not None) if solver in _EXACT_NAMES else _STOCHASTIC[solver]()
        )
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
    if random_state is None:
        return solver
    whole = isinstance(random_state, int | np.integer) and 0 <= random_state < 2**32
    if not (whole or isinstance(random_state, np.random.RandomState | np.random.Generator)):
        raise ValueError(
            f"random_state must be None, a seed from 0 or a RandomState, but is {random_state!r}."
        )
    if "seed" not in vars(solver):
        return solver
    draw = getattr(random_state, "integers", None) or check_random_state(random_state).randint
    return with_options(solver, seed=int(draw(2**31 - 1)))


def _threads(n_jobs: Any) -> int | None:
    if n_jobs is not None and not (isinstance(n_jobs, int | np.integer) and n_jobs):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, but is {n_jobs!r}.")
    return None if n_jobs in (None, -1) else effective_n_jobs(n_jobs)


def train_options(estimator: Any, sample_weight: object) -> dict[str, Any]:
    """The options that both estimators give to the trainer. What cannot be honoured is refused."""
    if not is_unset(estimator.dual) and flag(estimator, "dual"):
        raise ValueError("dual=True is not supported. Leave it out: the primal has the same optimum.")
    if estimator.multi_class not in (*_UNSET, "multinomial"):
        raise ValueError(
            f"multi_class={estimator.multi_class!r} is not supported: the model is multinomial. "
            "For one-vs-rest, wrap the estimator in OneVsRestClassifier."
        )
    if not is_unset(estimator.intercept_scaling) and estimator.intercept_scaling != 1:
        raise ValueError("intercept_scaling is not supported. Leave it out: the intercept has no penalty.")
    verbose = int(estimator.verbose) if isinstance(estimator.verbose, np.bool_) else estimator.verbose
    return {
        "warning": ConvergenceWarning,
        "sklearn_C": True,
        "sample_weight": sample_weight,
        "class_weight": estimator.class_weight,
        "solver": _solver(estimator),
        "penalty_factor": estimator.penalty_factor,
        "grouped": flag(estimator, "grouped"),
        "fit_bias": flag(estimator, "fit_intercept"),
        "progress": True if checks.whole_number("verbose", verbose, 0) else None,
        "threads": _threads(estimator.n_jobs),
    }


def for_classes(options: dict[str, Any], classes: int) -> dict[str, Any]:
    """Two classes have one coefficient for each feature, which is a group of one."""
    return options | {"grouped": False} if classes == 2 else options
