"""Why a fit has not converged, and what to change."""

from fastsoftmax.objective import Objective, Penalty
from fastsoftmax.solvers.base import Outcome


def _failure(penalty: Penalty, reason: str) -> Outcome:
    return Outcome(False, f"The fit at C={penalty.C:g} has not converged: {reason}")


def out_of_iterations(penalty: Penalty, max_iter: int) -> Outcome:
    return _failure(
        penalty, f"it used all of max_iter={max_iter} iterations. Raise max_iter or tol, or lower C."
    )


def out_of_digits(objective: Objective, penalty: Penalty, symptom: str) -> Outcome:
    remedy = "Pass X as float64, raise tol" if objective.model_dtype.itemsize == 4 else "Raise tol"
    return _failure(penalty, f"{symptom} in {objective.model_dtype}. {remedy}, or lower C.")


def rounded_away(penalty: Penalty) -> Outcome:
    return _failure(
        penalty,
        "float32 weights and bias cannot hold the optimum, as when the features lie far from zero. "
        "Subtract their means, or pass X as float64.",
    )


def separable(penalty: Penalty) -> Outcome:
    return _failure(
        penalty,
        "the classes can be separated, so without a penalty no finite weights are best. Set a finite C.",
    )
