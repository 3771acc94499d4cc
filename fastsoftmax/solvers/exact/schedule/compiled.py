"""The thresholds and choices of the compiled descent."""

import enum
import math

from fastsoftmax.kernels.descent.lasso import Admission, LassoRules
from fastsoftmax.kernels.descent.matrix_lasso import SolveRules
from fastsoftmax.kernels.descent.sites import StepRules
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.objective import Penalty
from fastsoftmax.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import schedule

# -- Which fits it takes

# An iteration is one call, so its passes must be short enough for Ctrl-C.
MOST_PASS_WORK = costs.CALL_WORK / 2
# With more classes than two: the most of those, and of the probabilities that are kept at once.
MOST_CLASSES, MOST_PROBABILITIES = 64, 1 << 21
# Beyond this work for a pass, a sampled Hessian repays its calls from Python, unless parameters are so few.
SMALL_PASS_WORK, FEW_PARAMETERS = 4e7, 512
# Under L1, it is this many times more, for only the working set needs a Hessian.
LASSO_LARGER = 8

# -- When it gives up

# After so many iterations; or after so many in which the objective is settled, but the bound has not halved.
MOST_ITERATIONS, PATIENCE = 100, 8
# Under L1 every step is Newton's, and counts as this many.
NEWTON_COUNTS = 3

# -- Curvature

# Without L1, it comes from at most this many evenly spaced rows.
MOST_CANDIDATES = 1 << 16
# The most parameters of a factorised Hessian.
MOST_FACTORED = 1536
# A Hessian has so many terms for each parameter, or as many as this work buys. Slow steps double that.
ENTRIES_EACH, LEAST_ENTRY_WORK, SHARE_OF_PASS = 10, 2e6, 1.5
# The first is worth this many steps, before any has been taken without.
FIRST_FACTOR_STEPS = 12
# A scaling will do while the Hessian's trace is under this many times the penalty.
WELL_CONDITIONED = 300
# Curvature is renewed once the objective is under this share of what it was: for a factor, and a scaling.
FACTOR_CHANGE, SCALING_CHANGE = 0.97, 0.8
# A step is slow if it promises over this share of the last one's fall.
SCALING_WAIT, MOST_PILOT_STEPS = 3, 6
SLOW, FACTOR_WAIT, FAR_GAP, NEAR_WAIT = 0.1, 2.5, 0.01, 3
# A cold fit first takes steps on one row in so many, if that leaves so many for each parameter, until they fall by this share.
PILOT_STRIDE, PILOT_ROWS, PILOT_FALL, PILOT_WORK = 6, 200, 0.03, 1e7
# Added to a correlation matrix's diagonal, by the size of the dtype.
JITTER = {4: 2e-6, 8: 1e-11}
# L-BFGS's pairs, beside a factor and beside a scaling.
FACTOR_PAIRS, SCALING_PAIRS = 8, 3

# -- L1

STEPPING, SCREENING = Admission(0.95, 32, 1.0), Admission(0.75, 48, 1.5)
# Columns are copied if they are at most this share of all, and take at most so many values.
SCREENED_SHARE, MOST_COPIED = 0.25, 1 << 22
# A sigmoid on sparse rows goes by columns once a matrix would have over this share of the stored values.
MATRIX_SHARE = 0.1
CHORD_GAIN, CHORD_FALL = 0.6, 1e-2
CUBE_PER_VALUE, SETTLED = 4000, 1.02
LEAST_ENTRIES, LASSO_ENTRIES_EACH = 8000.0, 100.0
MOST_LASSO_MATRIX = 2048
SOLVING = SolveRules(
    closest=0.03, loosest=0.1, most_sweeps=300, least_sweeps=4, parameters_per_sweep=32, cut=0.25, jitter=JITTER[8],
    damping=0.1, relaxation=1.9, relaxing_sweeps=8.0,
)  # fmt: skip


def suits(objective: ScaledObjective, penalty: Penalty) -> bool:
    """Whether a fit is clean and plain, and has two classes or is small."""
    data, classes = objective.data, objective.layout.classes
    if not (objective.is_plain and penalty.strength > 0 and objective.pass_work < MOST_PASS_WORK):
        return False
    if data.targets.sigmoid:
        return True
    small = objective.pass_work < SMALL_PASS_WORK * (LASSO_LARGER if penalty.l1 else 1)
    kept = data.count if penalty.l1 else min(data.count, MOST_CANDIDATES)
    fits = classes <= MOST_CLASSES and kept * classes <= MOST_PROBABILITIES
    return fits and (small or _size(objective) <= FEW_PARAMETERS)


def _size(objective: ScaledObjective) -> int:
    return (objective.layout.features + objective.fit_bias) * objective.layout.classes


def step_rules(tol: float, itemsize: int) -> StepRules:
    return StepRules(
        schedule.BOUNDED * tol, schedule.PROVING_MOVE, noise=2.0**-21 if itemsize == 4 else 2.0**-50,
        sufficient_decrease=1e-4, overshoot=0.8, most_trials=8, least_cut=0.1, most_cut=0.5,
    )  # fmt: skip


def lasso_rules(objective: ScaledObjective) -> LassoRules:
    layout, rows = objective.layout, objective.data.X.shape[0]
    screened = 0 if layout.sparse else min(SCREENED_SHARE * layout.features, MOST_COPIED / rows)
    most_matrix, stored = MOST_LASSO_MATRIX, objective.rows * objective.stored_per_row
    if layout.sparse and objective.data.targets.sigmoid:
        most_matrix = min(most_matrix, int(math.cbrt(CUBE_PER_VALUE * stored)))
    return LassoRules(
        STEPPING, SCREENING, int(screened), most_screened_steps=8, screened_gap=0.5, most_matrix=most_matrix,
        most_early_matrix=min(most_matrix, int(math.sqrt(MATRIX_SHARE * stored))), settled=SETTLED,
        least_entries=LEAST_ENTRIES, entries_each=LASSO_ENTRIES_EACH,
        most_chords=8, chord_gain=CHORD_GAIN, chord_fall=CHORD_FALL, solving=SOLVING,
    )  # fmt: skip


def lbfgs_pairs(objective: ScaledObjective) -> int:
    return (
        FACTOR_PAIRS
        if _size(objective) <= FEW_PARAMETERS or objective.vector_work * 100 < objective.pass_work
        else SCALING_PAIRS
    )


class Renewal(enum.Enum):
    NONE = ""
    SCALING = "scaling"
    FACTOR = "factor"


class Pacing:
    """When curvature is renewed, and in which form. It lasts for a path of fits."""

    def __init__(self, objective: ScaledObjective) -> None:
        self._objective, (features, _, sparse, *_) = objective, objective.layout
        self._size, self._step_work = _size(objective), objective.pass_work + 20 * objective.vector_work
        stored = objective.stored_per_row + 1
        self._entry_work = (
            24 * stored**2 if sparse else features**2 / 2 + 24 * features
        ) + 20 * costs.EXP_WORK
        cheap = max(LEAST_ENTRY_WORK, SHARE_OF_PASS * objective.pass_work) / self._entry_work
        self.entries = max(ENTRIES_EACH * self._size, cheap)
        self.factored, self._factor_steps = False, self.factor_work / self._step_work

    @property
    def factor_work(self) -> float:
        objective, size, classes = self._objective, self._size, max(self._objective.layout.classes, 2)
        rows = min(objective.rows, MOST_CANDIDATES)
        terms = min(self.entries, rows * classes * (classes - 1) / 2) * self._entry_work
        scoring = objective.pass_work / 2 * rows / objective.rows + 2 * rows * classes**2
        return scoring + terms + size**3 / 4 + 64 * size**2

    def begin_fit(self, l2: float) -> None:
        shares = self._objective.shares
        trace = float((shares * (1 - shares)).mean()) * self._objective.total_spread
        self._may_factor = self._size <= MOST_FACTORED and trace > WELL_CONDITIONED * l2
        self._steps, self._value, self._promised = 0, math.inf, math.inf

    @property
    def pilot_rows(self) -> int:
        """How many rows a cold fit tries first, or 0."""
        rows = min(self._objective.rows // PILOT_STRIDE, MOST_CANDIDATES)
        worth = self._may_factor and self._factor_steps < FIRST_FACTOR_STEPS
        return rows if worth and rows > PILOT_ROWS * self._size and self._objective.pass_work > PILOT_WORK else 0

    def renewal(self, value: float, promised: float, gap: float) -> Renewal:
        """Before a step, given the fall that the last one promised."""
        first, slow = self._value == math.inf, promised > SLOW * self._promised
        self._steps, self._promised = self._steps + 1, promised or math.inf
        if self._may_factor and not self.factored:
            credit = FIRST_FACTOR_STEPS if first else self._steps / (1 if gap > FAR_GAP else NEAR_WAIT)
            due = self.factored = self._factor_steps < credit
        elif self._may_factor:
            changed = value < FACTOR_CHANGE * self._value
            due = first or (self._steps >= self._factor_steps * FACTOR_WAIT and (changed or slow))
            if due and not changed:
                self.entries *= 2
                self._factor_steps = self.factor_work / self._step_work
        else:
            due = self.factored = False
        if due:
            self._steps, self._value, self._promised = 0, value, math.inf
            return Renewal.FACTOR
        if self.factored or not (first or (value < SCALING_CHANGE * self._value and self._steps % SCALING_WAIT == 1)):
            return Renewal.NONE
        self._value = value
        return Renewal.SCALING


class Watch:
    """Whether steps still lead towards a proof."""

    def __init__(self, tol: float, newton: bool) -> None:
        self._tol, self._counts = tol, NEWTON_COUNTS if newton else 1
        self._steps, self._idle, self._gap = 0, 0, math.inf

    def has_stalled(self, gap: float, fall: float) -> bool:
        """Both are shares of the objective."""
        self._steps += self._counts
        if gap < self._gap / 2 or fall > self._tol:
            self._gap, self._idle = gap, 0
        else:
            self._idle += self._counts
        return self._steps >= MOST_ITERATIONS or self._idle >= PATIENCE
