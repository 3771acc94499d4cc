"""From LogisticRegression's arguments to those of `train`."""

import math
import warnings
from collections.abc import Generator
from dataclasses import asdict, dataclass, replace
from typing import Any

from joblib import effective_n_jobs
from sklearn import exceptions
from sklearn.utils import check_random_state

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.objective import Figures, Objective
from fastsoftmax.solvers import base
from fastsoftmax.solvers.exact import LEAST_TOL, Exact
from fastsoftmax.solvers.minibatch import SGD, Adam, MiniBatchSolver

_EXACT_NAMES = ("exact", "lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
_SOLVERS = dict.fromkeys(_EXACT_NAMES, Exact) | {"sgd": SGD, "adam": Adam}
# "deprecated" is what LogisticRegression.get_params gives for an argument that was left alone.
_UNSET = ("auto", "deprecated")
_FIXED_RATIOS = {"l2": 0.0, "l1": 1.0, "none": 0.0, None: 0.0}
# A gap of 1e-6 fixes only three or four digits of a probability, but scikit-learn requires a weighted row and
# a repeated one to agree in seven. Up to this many rows × features × classes the rest cost next to nothing.
_POLISHED_SIZE = 10_000
_POLISH = Exact(tol=LEAST_TOL[8], max_iter=20)
# Even the least gap shows only half the digits. Each restart takes one more step, and gains about another.
_POLISH_ROUNDS = 3


class ConvergenceWarning(base.ConvergenceWarning, exceptions.ConvergenceWarning):
    """Matches the filters written for either library."""


def _with_last(steps: base.Steps) -> Generator[tuple[Figures, Array], None, tuple[base.Outcome, Array]]:
    """The same steps, whose outcome comes with the last parameters."""
    step = next(steps)
    while True:
        yield step
        try:
            step = next(steps)
        except StopIteration as end:
            return end.value, step[1]


@dataclass(frozen=True)
class _Exact(Exact):
    """Polishes tiny fits if asked, and warns in both libraries' category.

    Catching the trainer's warning and raising another would not be safe among threads.
    """

    polish: bool = False

    def _minimise(self, objective: Objective, parameters: Array, state: base.State) -> base.Steps:
        outcome, parameters = yield from _with_last(super()._minimise(objective, parameters, state))
        layout = objective.layout
        small = objective.rows * layout.features * layout.classes <= _POLISHED_SIZE
        if self.polish and outcome.converged and small and objective.model_dtype.itemsize == 8:
            for _ in range(_POLISH_ROUNDS):
                parameters = (yield from _with_last(_POLISH._minimise(objective, parameters, state)))[1]
        if outcome.warning:
            base.warn_caller(outcome.warning, ConvergenceWarning)
        return outcome._replace(warning=None)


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


def _solver(estimator: Any) -> Exact | MiniBatchSolver:
    solver, changes = estimator.solver, {}
    if not isinstance(solver, Exact | MiniBatchSolver):
        checks.one_of("solver", solver, tuple(_SOLVERS))
        solver = _SOLVERS[solver]()
    if estimator.max_iter is not None:
        steps = checks.whole_number("max_iter", estimator.max_iter, 1)
        changes["max_iter" if isinstance(solver, Exact) else "epochs"] = steps
    if isinstance(solver, Exact):
        if estimator.tol is not None:
            changes["tol"] = estimator.tol
        return _Exact(**asdict(solver) | changes, polish=isinstance(estimator.solver, str) and not changes)
    if estimator.tol is not None:
        raise ValueError(f"tol cannot be honoured by {type(solver).__name__}, which runs all its epochs.")
    return seeded(replace(solver, **dict[str, Any](changes)), estimator.random_state)


def seeded(solver: MiniBatchSolver, random_state: Any) -> MiniBatchSolver:
    if random_state is None:
        return solver
    return replace(solver, seed=int(check_random_state(random_state).randint(2**31 - 1)))


def train_options(estimator: Any) -> dict[str, Any]:
    """The options that both estimators give to `train`. What cannot be honoured is refused."""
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
        "solver": _solver(estimator),
        "fit_bias": estimator.fit_intercept,
        "progress": True if estimator.verbose else None,
        "threads": None if estimator.n_jobs in (None, -1) else effective_n_jobs(estimator.n_jobs),
    }
