"""The thresholds and choices of the compiled descent."""

import enum
import functools
import math

from fastsoftmax.kernels.fitting.lasso import Admission, LassoRules
from fastsoftmax.kernels.fitting.matrix_lasso import SolveRules
from fastsoftmax.kernels.fitting.sites import StepRules
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.problem.objective import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import schedule

# -- Which fits it takes

# An iteration is one call, so its passes must be short enough for Ctrl-C.
MOST_PASS_WORK = costs.CALL_WORK / 2
# Limits for more than two classes: on the classes, and on the probabilities that are in memory at once.
MOST_CLASSES, MOST_PROBABILITIES = 64, 1 << 21
# The same two limits for a lasso on sparse rows, which needs no matrix.
MOST_COLUMN_CLASSES, MOST_COLUMN_PROBABILITIES = 1024, 1 << 23
# A problem is small if a pass costs under SMALL_PASS_WORK, or if it has at most FEW_PARAMETERS. On larger
# ones, steps that are driven from Python repay their overhead.
SMALL_PASS_WORK, FEW_PARAMETERS = 4e7, 512
# Under L1 a small problem's pass may cost this many times more, for only the working set needs a Hessian.
LASSO_LARGER = 8

# -- When it gives up

# It gives up after MOST_ITERATIONS, or after PATIENCE idle ones in a row. An iteration is idle if the bound
# has not halved, and its step promises under IDLE_SHARE of that bound.
MOST_ITERATIONS, PATIENCE, IDLE_SHARE = 66, 8, 0.01

# -- Curvature without L1

# The Hessian is sampled from at most this many evenly spaced rows.
MOST_CANDIDATES = 1 << 16
# Scaling the features is enough while the Hessian's trace is under WELL_CONDITIONED times the penalty. Beyond
# that the Hessian is factorised, if it has at most MOST_FACTORED parameters.
WELL_CONDITIONED, MOST_FACTORED = 300, 1536
# The sample has ENTRIES_EACH terms for each parameter. It has more if LEAST_ENTRY_WORK or ENTRY_PASSES buy
# more.
ENTRIES_EACH, LEAST_ENTRY_WORK, ENTRY_PASSES = 10, 2e6, 1.5
# A factor that costs up to FIRST_FACTOR_STEPS is built at once. A costlier one waits until as much work has
# been done without it, or NEAR_WAIT times as much if the gap is already under NEAR_GAP.
FIRST_FACTOR_STEPS, NEAR_WAIT, NEAR_GAP = 12, 3, 0.01
# A factor serves for FACTOR_WAIT times its own work. It is then renewed if the objective is under
# FACTOR_CHANGE of what it was. If instead a step promises over SLOW of the last one's fall, it is renewed
# with twice the terms.
FACTOR_WAIT, FACTOR_CHANGE, SLOW = 2.5, 0.97, 0.1
# A scaling costs a pass. It is renewed every SCALING_WAIT steps, if the objective is under SCALING_CHANGE of
# what it was.
SCALING_WAIT, SCALING_CHANGE = 3, 0.8
# Added to the diagonal of a whole Hessian, which rounds more than one class's correlations do.
HESSIAN_JITTER = {4: 2e-6, 8: 1e-11}
# L-BFGS keeps MANY_PAIRS if the parameters are few, or if a pass costs SWEEPS_PER_PASS sweeps over them.
FEW_PAIRS, MANY_PAIRS, SWEEPS_PER_PASS = 3, 8, 100

# -- L1

# A working set may double at each step. Screening looks further ahead, for it must last a whole fit.
STEPPING, SCREENING = Admission(0.95, 32, 1.0), Admission(0.75, 48, 1.5)
# Screened columns are copied if they are at most SCREENED_SHARE of all, and have at most MOST_COPIED values.
SCREENED_SHARE, MOST_COPIED = 0.25, 1 << 22
# The most parameters of a matrix. With its Gram matrices and its factor, it then takes about 128 MiB.
MOST_MATRIX = 2048
# The same for two classes on dense X. Each row then adds to the whole matrix, which soon costs more than
# first-order steps.
MOST_DENSE_SIGMOID = 1024
# The same for the grouped penalty. It adds curvature of its own, which makes first-order steps quick.
MOST_GROUPED = 1024
# A nearly exact Hessian saves steps, so its terms may cost LEAST_LASSO_WORK or LASSO_PASSES, whichever is
# more.
LEAST_LASSO_WORK, LASSO_PASSES = 2e9, 8
# A lasso on sparse rows goes by columns once a matrix would have over LEAST_MATRIX parameters, and as many
# cells as MATRIX_SHARE of X's stored values. A sweep costs VALUE_WORK for each value that it visits.
LEAST_MATRIX, MATRIX_SHARE, VALUE_WORK = 128, 0.1, 32
# The working set's columns may have this many values, or as many as X stores. Each takes 12 bytes.
MOST_LISTED_VALUES = 1 << 25
SOLVING = SolveRules(
    closest=0.03,
    loosest=0.1,
    most_sweeps=300,
    least_sweeps=4,
    parameters_per_sweep=32,
    cut=0.25,
    most_cuts=12,
    jitter=HESSIAN_JITTER[8],
    damping=0.1,
    dropped=0.003,
    most_values=costs.CALL_WORK / VALUE_WORK,
    most_listed=0,
    most_common=0,
    outward=1.5,
)


def suits(objective: ScaledObjective, penalty: Penalty) -> bool:
    """Whether a fit is clean and plain, and has two classes or is small."""
    data, classes = objective.data, objective.layout.classes
    if not (objective.is_plain and penalty.strength > 0 and objective.pass_work < MOST_PASS_WORK):
        return False
    if objective.factors is not None:
        return False
    if data.targets.sigmoid:
        return True
    if goes_by_columns(objective, penalty.grouped) and not penalty.l2:
        return classes <= MOST_COLUMN_CLASSES and data.count * classes <= MOST_COLUMN_PROBABILITIES
    kept = data.count if penalty.l1 else min(data.count, MOST_CANDIDATES)
    fits = classes <= MOST_CLASSES and kept * classes <= MOST_PROBABILITIES
    return fits and is_small(objective, penalty)


def is_small(objective: ScaledObjective, penalty: Penalty) -> bool:
    most = SMALL_PASS_WORK * (LASSO_LARGER if penalty.l1 else 1)
    return objective.pass_work < most or _size(objective) <= FEW_PARAMETERS


def is_well_conditioned(objective: ScaledObjective, l2: float) -> bool:
    shares = objective.shares
    return float((shares * (1 - shares)).mean()) * objective.total_spread <= WELL_CONDITIONED * l2


def _size(objective: ScaledObjective) -> int:
    return (objective.layout.features + objective.fit_bias) * objective.layout.classes


@functools.lru_cache(8)
def step_rules(tol: float, itemsize: int) -> StepRules:
    return StepRules(
        schedule.BOUNDED * tol,
        schedule.PROVING_MOVE,
        noise=2.0**-21 if itemsize == 4 else 2.0**-47,
        sufficient_decrease=1e-4,
        overshoot=0.8,
        most_trials=8,
        least_cut=0.1,
        most_cut=0.5,
    )


def goes_by_columns(objective: ScaledObjective, grouped: bool) -> bool:
    return objective.layout.sparse and not grouped


def lasso_rules(objective: ScaledObjective, grouped: bool) -> LassoRules:
    layout, rows = objective.layout, objective.data.X.shape[0]
    screened = 0 if layout.sparse else min(SCREENED_SHARE * layout.features, MOST_COPIED / rows)
    most_matrix, stepping, solving = MOST_GROUPED if grouped else MOST_MATRIX, STEPPING, SOLVING
    if goes_by_columns(objective, grouped):
        stored = objective.rows * objective.stored_per_row + 1
        side = max(int(math.sqrt(MATRIX_SHARE * stored * layout.classes)), LEAST_MATRIX)
        most_matrix = min(side, most_matrix) if layout.classes <= MOST_CLASSES else 0
        stepping = STEPPING._replace(least=max(int(math.sqrt(stored)), STEPPING.least))
        solving = SOLVING._replace(
            most_listed=max(MOST_LISTED_VALUES, int(stored)),
            most_common=most_matrix // 2 if objective.data.targets.sigmoid else 0,
        )
    elif objective.data.targets.sigmoid:
        most_matrix = MOST_DENSE_SIGMOID
    return LassoRules(
        stepping,
        SCREENING,
        int(screened),
        most_screened_steps=8,
        screened_gap=0.5,
        most_matrix=most_matrix,
        least_entries=8000.0,
        least_each=float(ENTRIES_EACH),
        most_each=100.0,
        entry_work=max(LEAST_LASSO_WORK, LASSO_PASSES * objective.pass_work),
        most_chords=8,
        chord_gain=0.6,
        chord_fall=0.01,
        solving=solving,
    )


def after_step(rules: LassoRules, length: float) -> LassoRules:
    """Columns are damped more after a step that was cut short, and then return to the usual."""
    damping = rules.solving.damping
    damping = (
        min(damping / length, schedule.MOST_CAUTION) if length < 1 else max(damping / 2, SOLVING.damping)
    )
    return rules._replace(solving=rules.solving._replace(damping=damping))


def lbfgs_pairs(objective: ScaledObjective) -> int:
    cheap = SWEEPS_PER_PASS * objective.vector_work < objective.pass_work
    return MANY_PAIRS if cheap or _size(objective) <= FEW_PARAMETERS else FEW_PAIRS


class Renewal(enum.Enum):
    NONE = enum.auto()
    SCALING = enum.auto()
    FACTOR = enum.auto()


class Pacing:
    """When curvature is renewed, and in which form. It lasts for a path of fits."""

    def __init__(self, objective: ScaledObjective) -> None:
        self._objective, (features, _, sparse, *_) = objective, objective.layout
        self._size, self._step_work = _size(objective), objective.pass_work + 20 * objective.vector_work
        stored = objective.stored_per_row + 1
        self._entry_work = (
            24 * stored**2 if sparse else features**2 / 2 + 24 * features
        ) + 20 * costs.EXP_WORK
        cheap = max(LEAST_ENTRY_WORK, ENTRY_PASSES * objective.pass_work) / self._entry_work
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
        self._may_factor = self._size <= MOST_FACTORED and not is_well_conditioned(self._objective, l2)
        self._steps, self._value, self._promised = 0, math.inf, math.inf

    def renewal(self, value: float, promised: float, gap: float) -> Renewal:
        """Before a step, given the fall that the last one promised."""
        first, slow = self._value == math.inf, promised > SLOW * self._promised
        self._steps, self._promised = self._steps + 1, promised or math.inf
        if self._may_factor and not self.factored:
            credit = FIRST_FACTOR_STEPS if first else self._steps / (NEAR_WAIT if gap < NEAR_GAP else 1)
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
        if self.factored or not (
            first or (value < SCALING_CHANGE * self._value and self._steps % SCALING_WAIT == 1)
        ):
            return Renewal.NONE
        self._value = value
        return Renewal.SCALING


class Watch:
    """Whether steps still lead towards a proof."""

    def __init__(self) -> None:
        self._steps, self._idle, self._gap = 0, 0, math.inf

    def has_stalled(self, gap: float, fall: float) -> bool:
        """Both are shares of the objective."""
        self._steps += 1
        if gap < self._gap / 2 or fall > IDLE_SHARE * min(gap, 1.0):
            self._gap, self._idle = gap, 0
        else:
            self._idle += 1
        return self._steps >= MOST_ITERATIONS or self._idle >= PATIENCE
