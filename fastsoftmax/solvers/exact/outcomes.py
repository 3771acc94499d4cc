"""Whether a fit has converged. If not: why, and what to change."""

from collections.abc import Iterable

import numpy as np

from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.base import Outcome, Task
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.certificate import relative_gap
from fastsoftmax.solvers.exact.course import Course
from fastsoftmax.solvers.exact.plan import Verdict
from fastsoftmax.solvers.exact.separation import at_fault
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.wording import first_few

# A message names at most this many features, and classes of each.
_MOST_NAMED = 8


def _some(items: Iterable[str]) -> str:
    return first_few(items, most=_MOST_NAMED)


class _Failures:
    def __init__(self, task: Task) -> None:
        self._penalty, self._names, self._number = task.penalty, task.names, task.objective.column_number

    def _failure(self, reason: str) -> Outcome:
        C = self._penalty.C * self._names.C_factor
        return Outcome(False, f"The fit at C={C:g} has not converged: {reason}")

    def _column(self, feature: int) -> str:
        number = self._number(feature)
        return f"column {self._names.features[number]!r}" if self._names.features else f"column {number}"

    def _outlier(self, objective: ScaledObjective) -> str:
        """Words on the furthest value, if there is a far column."""
        if not len(objective.far):
            return ""
        column, *others = objective.far.tolist()
        value, row = objective.furthest_value(column)
        return (
            f"X's {self._column(column)} has the outlier {value:.10g} in row {row}, where values "
            f"typically vary by {objective.typical[column]:.2g}. "
            + (f"There are more in {_some(map(self._column, others))}. " if others else "")
            + "If that stands for a missing value, replace it. "
        )

    def _rounding(self, objective: ScaledObjective) -> str:
        cause = self._outlier(objective) or (
            "The features lie far from zero, or nearly repeat each other. Subtract their means, or lower C. "
        )
        remedy = "Or pass X as float64." if objective.model_dtype.itemsize == 4 else ""
        return f"{objective.model_dtype} weights and bias cannot hold the optimum. {cause}{remedy}".rstrip()

    def out_of_iterations(self, objective: ScaledObjective, max_iter: int) -> Outcome:
        remedy = f"{self._outlier(objective)}Raise max_iter or tol, or lower C."
        return self._failure(f"it used all of max_iter={max_iter} iterations. {remedy}")

    def tol_too_small(self, objective: ScaledObjective, tol: float) -> Outcome:
        remedy = "Pass X as float64, or raise tol" if objective.model_dtype.itemsize == 4 else "Raise tol"
        return self._failure(f"tol={tol:g} is too small to check in {objective.model_dtype}. {remedy}.")

    def stalled(self, objective: ScaledObjective, flat: Iterable[int]) -> Outcome:
        cause = self._outlier(objective)
        if not cause and (columns := sorted({int(j) for j in flat} - {objective.layout.features})):
            cause = f"Other columns nearly repeat {_some(map(self._column, columns))}. Drop the repeats. "
        remedy = f"{cause}Otherwise raise tol" if cause else "Raise tol"
        return self._failure(f"float64's digits are too few to go further. {remedy}, or lower C.")

    def rounded_away(self, objective: ScaledObjective) -> Outcome:
        return self._failure(self._rounding(objective))

    def separable(
        self, objective: ScaledObjective, at_fault: dict[int, Array], *, whole: bool, proved: bool
    ) -> Outcome:
        labels = self._names.classes.tolist()

        def classes(numbers: Array) -> str:
            numbers = np.arange(2) if len(labels) == 2 else numbers
            noun = "classes" if len(numbers) > 1 else "class"
            return f"{noun} {_some(repr(labels[c]) for c in numbers)}"

        named = _some(f"{self._column(j)} ({classes(numbers)})" for j, numbers in at_fault.items())
        remedy = "Raise penalty_factor above 0 there" if self._penalty.strength else "Set a finite C"
        if proved:
            cause = (
                "some classes can be separated from the others, "
                "so without a penalty no finite weights are best"
            )
            finding = "The separation is by"
        else:
            cause = "some rows' probabilities are all but 0 or 1, so the data leaves weights undetermined"
            finding = "The likely cause is separation by"
        besides = "" if whole else f" Besides, {self._rounding(objective)}"
        return self._failure(f"{cause}. {finding} {named or 'the bias'}. {remedy}.{besides}")


def outcome_of(course: Course, verdict: Verdict | None, asked_tol: float, max_iter: int) -> Outcome:
    failures, objective, penalty, tol = _Failures(course.task), course.truth, course.task.penalty, course.tol
    if verdict is None:
        return failures.out_of_iterations(objective, max_iter)
    _, parameters, (value, *_), _ = course.best
    # Complete separation leaves no objective for tol to be a share of.
    allowed = plan.ROUNDED * tol * (value if objective.bounds(penalty) or value > tol else 1.0)
    if (escape := course.separation.escape) is not None:
        whole = objective.rounding_cost(parameters, penalty, value, 0.0, 0.0) <= allowed / plan.ROUNDED / 2
        named = at_fault(course.method.here.objective, penalty, escape)
        return failures.separable(objective, named, whole=whole, proved=course.separation.is_proved)
    rounding = objective.rounding_cost(parameters, penalty, value, min(course.bound, value), allowed)
    outcome = Outcome(True)
    if verdict not in plan.CONVERGED:
        outcome = failures.stalled(objective, course.flat_columns)
    elif tol > asked_tol:
        outcome = failures.tol_too_small(objective, asked_tol)
    elif rounding > allowed:
        outcome = failures.rounded_away(objective)
    # A huge value times a rounded weight can swamp the scores, and with them the measure of that rounding.
    is_measured = objective.model_dtype == FLOAT64 or not len(objective.huge_columns)
    if verdict is Verdict.JUDGED or not is_measured:
        return outcome
    return outcome._replace(gap=relative_gap(value, course.bound, rounding))
