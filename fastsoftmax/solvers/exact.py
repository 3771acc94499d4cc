"""The solver that finds the optimum without tuning."""

import math
from dataclasses import KW_ONLY, dataclass

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.solver.algebra import dot
from fastsoftmax.objective import Objective
from fastsoftmax.solvers.base import Outcome, Solver, State, Steps
from fastsoftmax.solvers.curvature import Curvature
from fastsoftmax.solvers.memory import Memory
from fastsoftmax.solvers.orthant import keep_signs, newton_step, suits_coordinates
from fastsoftmax.solvers.search import Point, Stride, search
from fastsoftmax.solvers.stopping import examine, penalty_bound

# The least gap that each size of float can show.
LEAST_TOL = {4: 1e-10, 8: 1e-15}
# The promise is 10 tol. A proof may use this many, an estimate this many, and the bias's rounding the rest.
PROVED, ESTIMATED, ROUNDED = 6, 2, 3
# First-order steps go on while each takes this share off the objective. Newton's would be wild so early.
EARLY_FALL = 0.2
# After so many iterations the problem counts as hard: each further step is Newton's, on a fresh and growing
# sketch, solved closely. The first count applies where that is cheap.
PATIENCE, LONG_PATIENCE = 30, 80
# Examinations in a row that may fail without halving the gap, or find it small but the step unsteady.
MOST_STALLS, MOST_DRIFTS = 12, 25
# After this many such failures, float32 data is computed in float64.
STALLS_IN_FLOAT32 = 2
MOST_CAUTION = 1e3


@dataclass(frozen=True)
class Exact(Solver):
    """Run to the optimum: until (f - f*) / f* is about `tol`, and at most ten times that."""

    _: KW_ONLY
    tol: float = 1e-6
    max_iter: int = 1000

    def __post_init__(self) -> None:
        checks.in_range("tol", self.tol, 0, 1)
        checks.whole_number("max_iter", self.max_iter, 1)

    def _minimise(self, objective: Objective, parameters: Array, state: State) -> Steps:
        descent = _Descent(objective, parameters)
        tol = max(self.tol, LEAST_TOL[objective.model_dtype.itemsize])
        for _ in range(self.max_iter):
            if descent.stalls >= STALLS_IN_FLOAT32 and objective.dtype.itemsize == 4:
                descent = _Descent(objective, objective.widen(descent.here.parameters))
            outcome = descent.iterate(tol)
            yield descent.here.figures, descent.here.parameters
            if outcome is not None:
                break
        else:
            return _failure(
                objective,
                f"it used all of max_iter={self.max_iter} iterations. Raise max_iter or tol, or lower C.",
            )
        if outcome.converged and tol > self.tol:
            return _out_of_digits(objective, f"tol={self.tol:g} is too small to check")
        allowed = ROUNDED * tol * descent.here.figures.objective
        if outcome.converged and not objective.survives_rounding(descent.here.parameters, allowed):
            return _failure(
                objective,
                "float32 weights and bias cannot hold the optimum, as when the features lie far from zero. "
                "Subtract their means, or pass X as float64.",
            )
        return outcome


def _failure(objective: Objective, reason: str) -> Outcome:
    return Outcome(False, f"The fit at C={objective.C:g} has not converged: {reason}")


def _out_of_digits(objective: Objective, symptom: str) -> Outcome:
    remedy = "Pass X as float64, raise tol" if objective.model_dtype.itemsize == 4 else "Raise tol"
    return _failure(objective, f"{symptom} in {objective.model_dtype}. {remedy}, or lower C.")


def _separable(objective: Objective) -> Outcome:
    return _failure(
        objective,
        "the classes can be separated, so without a penalty no finite weights are best. Set a finite C.",
    )


class _Descent:
    """L-BFGS around a sketch of the Hessian. Where the sketch is cheap to solve, that is a Newton method."""

    def __init__(self, objective: Objective, parameters: Array) -> None:
        self.objective, self.memory = objective, Memory(objective)
        if objective.curvature is None:
            objective.curvature = Curvature(objective)
        self.curvature: Curvature = objective.curvature
        self.here, self._there = Point(objective, parameters), Point(objective, objective.zeros())
        self._direction, self._remainder, self._solved = (objective.zeros() for _ in range(3))
        from_scratch = not parameters.any()
        self._begin()
        if not from_scratch and not self.here.figures.objective <= math.log(objective.layout.classes):
            parameters.fill(0)  # a start that is worse than none is saturated, and slow to leave
            from_scratch = True
            self._begin()
        self._values = [self.here.figures.objective]
        self._early, self._careful = from_scratch, False
        self._sketched, self._examined_value = False, math.inf
        self._stale = not (from_scratch and self.curvature.guess(self._values[0], 1.0))
        # A full first step overshoots into confident mistakes, where there is no curvature to steer by.
        self._length = 0.5 if from_scratch else 1.0
        self._caution = 1.0
        self._fall = 1.0 if from_scratch else 0.01  # the last step's predicted decrease, over the objective
        self._examine_below = float(ESTIMATED)  # in units of tol
        self._least_gap, self.stalls, self._drifts = math.inf, 0, 0

    def _begin(self) -> None:
        self.objective.prepare_start(self.here.parameters)
        self.here.measure()

    @property
    def _damping(self) -> float:
        """As a share of the curvature. It keeps steps to where the sketch holds, and fades with the gap."""
        return self._caution * math.sqrt(min(self._fall, 1.0))

    def iterate(self, tol: float) -> Outcome | None:
        """Take a step, and give the outcome if it is the last."""
        objective, moved = self.objective, self._step()
        figures, unpenalised = self.here.figures, not (objective.l1 or objective.l2)
        if unpenalised and figures.error == 0 and objective.certain and figures.loss < tol:
            return _separable(objective)
        if (
            self._fall < 1e3 * tol
            and penalty_bound(objective, self.here.steepest) <= PROVED * tol * figures.objective
        ):
            return Outcome(True)
        if moved and self._fall > self._examine_below * tol:
            return None
        verdict = examine(
            objective, self.curvature, self.here, ESTIMATED * tol * figures.objective, self._direction
        )
        if verdict.steady:
            return Outcome(True)
        if verdict.settled:  # some rows' curvature is still fading, and may hide a slope beneath it
            self._drifts += 1
        else:
            gap = verdict.gap / figures.objective
            falling = figures.objective < (1 - 10 * tol) * self._examined_value
            self.stalls = 0 if falling or gap < self._least_gap / 2 else self.stalls + 1
            self._examined_value = figures.objective
            self._least_gap = gap if not self.stalls else self._least_gap
            self._examine_below = ESTIMATED * min(1.0, max(self._fall / max(gap, tol), 1e-3))
        if objective.l1 and not suits_coordinates(objective, self.curvature):
            keep_signs(objective, self.curvature, self.here, self._damping, self._direction)
        stride = self._move(1.0, 0.2 if verdict.settled else 0.9)
        if stride is None or stride.length < 0.3:
            self.curvature.enlarge()
        if verdict.settled and (stride is None or self._drifts > MOST_DRIFTS):
            return _separable(objective) if unpenalised else Outcome(True)
        if self.stalls > MOST_STALLS:
            return _out_of_digits(objective, "the objective has stopped falling")
        return None

    def _wants_newton(self) -> bool:
        objective, curvature = self.objective, self.curvature
        # Under L1, a step through correlations is of no use unless it keeps the signs.
        if self._careful or (objective.l1 and (curvature.factors.blocks or len(self._values) > PATIENCE)):
            return True
        return not self._early and (curvature.repays_solving or suits_coordinates(objective, curvature))

    def _find_direction(self, newton: bool) -> None:
        curvature, here, memory, scale = self.curvature, self.here, self.memory, 1.0
        if self.objective.l1:
            if newton:
                newton_step(self.objective, curvature, here, self._damping, self._direction)
                return
            curvature.hold_still(here.parameters, here.steepest)
        memory.unwind(here.steepest, self._remainder)
        if newton:
            curvature.solve(self._remainder, self._damping, self._solved, closely=self._careful)
        else:
            if memory.pairs:
                change, product = memory.latest()
                curvature.precondition(change, self._solved)
                scale = min(product / max(dot(change, self._solved), 1e-300), 1e6)
            curvature.precondition(self._remainder, self._solved)
        memory.rewind(self._solved, scale, self._direction)

    def _step(self) -> bool:
        curvature, memory, value = self.curvature, self.memory, self.here.figures.objective
        if self._early and len(self._values) > 3:
            self._early = self._values[-3] - value > 2 * EARLY_FALL * value
        if len(self._values) > (PATIENCE if curvature.is_cheap else LONG_PATIENCE):
            self._careful = True
        if self._wants_newton():
            due = curvature.is_due(value) or bool(self.objective.l1) or self._careful or not self._sketched
        else:
            due = curvature.is_due(value) and not (
                self._early and (curvature.repays_solving or curvature.is_cheap)
            )
        if self._careful and len(self._values) % 5 == 0:
            curvature.enlarge()
        if self._stale or due:
            self._sketched = True
            curvature.refresh(self.here.parameters, value, self._damping)
            if curvature.repays_solving or self._careful:
                memory.pairs = 0  # they tell of curvature that is older than the sketch
        newton, length, self._length = self._wants_newton(), self._length, 1.0
        self._find_direction(newton)
        stride = self._move(length, 0.9)
        self._stale = stride is None
        if stride is None:
            memory.pairs, self._caution = 0, min(max(100 * self._caution, 1.0), MOST_CAUTION)
            return False
        if newton or not (curvature.repays_solving or curvature.is_cheap):
            self._adjust_caution(stride, length, newton)
        return True

    def _adjust_caution(self, stride: Stride, length: float, newton: bool) -> None:
        """Damp more after a step that was cut short or overshot, and less after one that fell short."""
        ratio = stride.last_slope / stride.first_slope
        if stride.length < length or (newton and ratio < -0.5 and not self._careful):
            self._caution = min(self._caution * min(max(0.7 * length / stride.length, 2), 5), MOST_CAUTION)
        elif ratio > 0.05:
            self._caution /= 4 if self._careful else 2

    def _move(self, length: float, flatness: float) -> Stride | None:
        stride = search(self.here, self._direction, length, flatness, self._there, self.memory.spare())
        if stride is not None:
            self.here, self._there = self._there, self.here
            self.memory.keep(stride.last_slope - stride.first_slope)
            self.curvature.spend(stride.trials * self.objective.pass_work + self.memory.work)
            self._values.append(self.here.figures.objective)
            self._fall = -stride.first_slope / 2 / max(self._values[-1], 1e-300)
        return stride
