"""Whole calls of fastsoftmax.train: their time, their memory, and how both grow with the rows."""

import time
import warnings

import numpy as np

import fastsoftmax as fs
from tests.memory import peak_memory
from tests.problems import Problem, generate, objective

from .curves import Iterate, Point, score
from .tracing import repeats

# None is the default call.
TOLERANCES = {f"tol={tol:.0e}": tol for tol in (1e-3, 3e-4, 1e-4, 1e-5, 1e-6)} | {"default": None}
SCALING_ROWS = (20_000, 200_000)
SCALING_FEATURES, SCALING_CLASSES = 256, 100


def _call(problem: Problem, tol: float | None) -> Iterate:
    began = time.perf_counter()
    options = {} if tol is None else {"solver": fs.Exact(tol=tol)}
    model = fs.train(problem.X, problem.y, C=problem.C, progress=False, **options)
    return Iterate(time.perf_counter() - began, len(model.history), model.weights, model.bias)


def timed(problem: Problem, setting: str) -> Point:
    """Return the best of a few calls, or one long call."""
    first = _call(problem, TOLERANCES[setting])
    calls = [first, *(_call(problem, TOLERANCES[setting]) for _ in range(repeats(first.seconds)))]
    return score(problem, min(calls, key=lambda each: each.seconds), setting)


def peak_bytes(problem: Problem) -> int:
    """Return the most that a default call allocates at once, which leaves out X."""
    with peak_memory() as peak:
        _call(problem, None)
    return peak[0]


def warm_up(problem: Problem) -> None:
    """Compile or load the kernels that this problem needs."""
    _call(problem, TOLERANCES["tol=1e-03"])


def tight_objective(problem: Problem) -> float:
    """Return the objective of a tight fit in float64, to stand in for an unknown optimum."""
    with warnings.catch_warnings(action="ignore", category=fs.ConvergenceWarning):
        fit = _call(problem._replace(X=problem.X.astype(np.float64)), 1e-8)
    return objective(problem.X, problem.y, fit.weights, fit.bias, C=problem.C)


def scaling() -> list[tuple[int, float, int]]:
    """Return rows, seconds and peak bytes of the default call at each size."""
    sizes = []
    for rows in SCALING_ROWS:
        problem = generate(rows, SCALING_FEATURES, SCALING_CLASSES)
        warm_up(problem)
        sizes.append((rows, min(_call(problem, None).seconds for _ in range(3)), peak_bytes(problem)))
    return sizes
