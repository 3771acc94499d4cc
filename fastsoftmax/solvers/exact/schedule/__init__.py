"""The thresholds of the Exact solver, and the choices made with them. No vector is touched here.

The other modules here have those of one kind of step each; `budget.py` and `course.py` are for L-BFGS.

Choices follow from counted work and never from a clock, so that a fit repeats exactly. Work is in the
multiply-adds of `kernels.runtime.costs`. A value without a derivation was measured on the benchmark problems.
"""

import enum
import math
from typing import Any

import numpy as np

from fastsoftmax.kernels.runtime import costs
from fastsoftmax.problem.hessian.exact import row_work
from fastsoftmax.problem.objective import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact.active_set import ActiveSetRules
from fastsoftmax.solvers.exact.groups import GroupRules
from fastsoftmax.solvers.exact.line_search import SearchRules
from fastsoftmax.support.arrays import Array

# -- Accuracy

# The least gap that each size of float can show.
LEAST_TOL = {4: 1e-10, 8: 1e-15}
# A converged fit is promised to be within 10 tol. Its bound may use BOUNDED of those, and the rounding of the
# model ROUNDED.
BOUNDED, ROUNDED = 6, 3
# The bound costs a sweep, so it is tried only once a step predicts a fall of under this many tol.
BOUND_FALL = 1e3
# A Newton step proves its bound if no score moves by more than 1; half leaves room for rounding.
PROVING_MOVE = 0.5
# Pulling in the rows with huge cells may change the objective by this share of tol. The entropy of those rows
# is some 20 times as much.
TAMED_SHARE = 0.05
# At a margin of about this, a row's probabilities are 0 and 1 to every digit of float64.
SATURATING_MARGIN = 40
# L-BFGS steps have settled once they predict a fall of under this many tol.
SETTLED = 2
# The most Newton steps on the bias that are taken to prove a bound for an unfinished fit.
MOST_BALANCING_STEPS = 20

# -- Polishing, for the estimators

# A problem of up to this many rows × features × classes is always polished, for that costs next to nothing.
TINY_SIZE = 10_000
# Even the least gap fixes only half the digits of the weights. Each restart takes one more step, and gains
# about one more digit. A restart may take RESTART_STEPS iterations.
RESTARTS, RESTART_STEPS = 2, 20
# Where the last digits are costly to prove, polishing ends after this many steps in a row that gain nothing.
IDLE_POLISH_STEPS = 3
# The least gap that polishing asks of compiled steps, whose bound rests on the gradient and so can be far
# smaller than the objective's rounding. Under L1 the bound is of first order, and cannot be so small.
LEAST_BOUND, LEAST_L1_BOUND = {4: LEAST_TOL[4], 8: 1e-21}, 1e-12

# -- Newton's method on the exact Hessian

# The most parameters of an exact Hessian. It then takes 50 MiB, and a solve needs about six such matrices.
MOST_LISTED = 2560
# Under L1, a weight at zero joins the Hessian if its slope is at least this share of the penalty's.
NEARLY_FREE = 0.9
# Among many parameters, far and unpenalised columns get an exact Hessian up to this size.
MOST_FAR_PARAMETERS = 1024
# A Hessian is affordable if it costs under AFFORDABLE_PASSES, or under AFFORDABLE_WORK, which takes some 20
# ms.
AFFORDABLE_PASSES, AFFORDABLE_WORK = 20, 5e8
# Under L1, one step factorises the Hessian about this many times.
FACTORS_PER_STEP = 20
# L-BFGS reuses an exact Hessian for as much work as a new one would take, but for at most MOST_QUASI_STEPS.
# It stops once a step predicts a fall of QUASI_FALL × tol, for the next exact step is then short enough for a
# proof.
MOST_QUASI_STEPS, QUASI_FALL = 40, 1e-5
# The penalty's bound is out of reach where it is this many times the predicted fall.
LOOSE_BOUND = 1e5
# A pivot under `flat` of its diagonal is rounding. One quadratic model is factorised at most `most_rounds`
# times.
ACTIVE_SET = ActiveSetRules(flat=1e-14, most_rounds=100)
# The penalty's quadratic model holds while a group moves by a small share of its length.
GROUPS = GroupRules(
    dampings=tuple(30.0**power for power in range(-4, 5)),
    most_rounds=12,
    sweeps=3,
    lengths=tuple(4.0**-cuts for cuts in range(1, 12)),
    settled=1e-3,
    rounding=1e-14,
    most_pinned=8,
    turn=0.1,
)
# A slope under SLOPE_NOISE of a feature's scale is the rounding of float64's sums. The rounding of a float32
# X is unrelated to the labels, so it gives a slope under FLOAT32_NOISE / √rows.
SLOPE_NOISE, FLOAT32_NOISE = 1e-13, 2.0**-23
# Under this relative decrease, the slope along a step is rounding. The step is then taken whole.
UNMEASURABLE = 1e-27
# Newton's method has stalled after this many steps that together gain under tol. Following an exponential
# tail can take half as many.
NEWTON_PATIENCE = 40
# A last step is kept though its objective is higher by this share, which is rounding.
ROUNDING = 1e-14
# Without a penalty, a step is kept only if it gains this many tol.
WORTH_KEEPING = 0.5
# A direction separates if it widens some margin by ESCAPE_MOVE, and narrows none by more than ESCAPE_LOSS of
# that. The candidates are Newton's steps, and directions with under ESCAPE_FLAT of their usual curvature.
ESCAPE_MOVE, ESCAPE_LOSS, ESCAPE_FLAT = 0.5, 1e-4, 1e-12
# A direction without curvature is tried by following it until some margin has grown by this much.
FLAT_LEAP = 10
# Rows with under LIGHT_ROW of the mean weight may hide a separation. A second fit then looks for one with
# even weights, and with a tol of ESCAPE_TOL.
LIGHT_ROW, ESCAPE_TOL = 1e-2, 1e-6
# A lasso of strength NAMING_L1 finds the features that separate. The warning names those that move the scores
# by at least NAMING_SHARE of the most.
NAMING_L1, NAMING_SHARE = 1e-3, 0.1

# -- Newton's method by conjugate gradients

# What a product with the Hessian costs, and about what a whole descent does, in passes.
PRODUCT_PASSES, NEWTON_CG_PASSES = 1.5, 300
# If a pass costs under SMALL_PASS_WORK, Newton-CG takes over once L-BFGS has spent NEWTON_CG_PASSES.
# Otherwise it takes over after MOST_SAMPLED_STEPS. But L-BFGS goes on while its bound halves within
# BOUND_STEPS.
SMALL_PASS_WORK, MOST_SAMPLED_STEPS, BOUND_STEPS = 1e8, 110, 3
# Newton-CG's preconditioner gets Cholesky factors if building them costs under SOLVE_FACTOR_PASSES, and a
# solve with them under FACTOR_SOLVE_PASSES.
SOLVE_FACTOR_PASSES, FACTOR_SOLVE_PASSES = 50, 3
# If the terms of a typical score add up to this in size, they cancel, and a matrix has too few digits for the
# Hessian.
MOST_CANCELLING = 1e6
# Past this squared relative residual, a solve is accurate enough to show separation.
SOLVED = 1e-8
# With separation found, a fit ends once a step promises under this many tol.
SEPARATED_FALL = 0.3

# -- L-BFGS

# After this many iterations, L-BFGS may hand over to Newton's method even though it still gains.
PATIENCE = 30
# A full first step overshoots into confident mistakes, where there is no curvature to steer by.
FIRST_LENGTH = 0.5
# A start from a model is taken to be about this far from the optimum.
WARM_FALL = 0.01
# The preconditioner's damping is caution * √(predicted fall). Caution rises by FAILED_CAUTION when no step is
# found, and by CAUTION_FACTOR when one is cut short. It falls by CAUTION_FACTOR after a timid step: one that
# ends with over TIMID of its first slope.
MOST_CAUTION, FAILED_CAUTION, CAUTION_FACTOR, TIMID = 1e3, 100, 2, 0.05
# L-BFGS's scale is capped, for a pair along which nothing curves would make it infinite.
MOST_SCALE = 1e6
# L-BFGS keeps more than LEAST_PAIRS only within PAIR_BYTES, and while they cost less than a pass. Vectors
# under CACHED_VECTOR_BYTES stay in the cache, so it keeps MOST_PAIRS of those.
LEAST_PAIRS, MOST_PAIRS, PAIR_BYTES, CACHED_VECTOR_BYTES = 3, 12, 128 << 20, 1 << 18
# Wolfe's curvature condition: the usual loose one, and a close one that carries a step through a fading tail.
LOOSE_SEARCH, CLOSE_SEARCH = 0.9, 0.2

# -- The sampled Hessian

# A sample has this many entries for each parameter. To stay cheap beside a pass, it has at most
# SHARE_OF_SCORES of all (row, class) pairs or SHARE_OF_ROWS for each row, whichever is more.
ENTRIES_PER_PARAMETER = 8
SHARE_OF_SCORES, SHARE_OF_ROWS = 0.03, 0.7
LEAST_ENTRIES, MOST_ENTRIES = 4096, 4_000_000
# A sample points into X if that is in memory, and otherwise copies rows, up to this much.
COPIED_BYTES = 192 << 20
# With fewer copied rows than this for each parameter, a sample is too thin for a factor for each class.
THIN_ROWS = 2
# A class is drawn more readily the less curvature it has, down to this share of the mean.
LEAST_BALANCE = 1e-9
# A feature adds to a row's leverage by its spread, down to where this many penalties outweigh its curvature.
LEVERAGE_PENALTIES = 10
# Where every probability is 0 or 1 a sample is empty, and a slope there must still count.
LEAST_CURVATURE = 1e-30
# The Python of drawing one sample.
SAMPLE_WORK = 300 * costs.PYTHON_WORK
# A new sample waits until CHANGED_WAIT times its own work has been done. While the objective is above
# UNCHANGED of what it was, the Hessian has hardly changed, and it waits UNCHANGED_WAIT times.
CHANGED_WAIT, UNCHANGED_WAIT, UNCHANGED = 1.5, 6, 0.98

# -- The preconditioner

# Correlations are factorised when the Hessian's trace is this many times the penalty, and they fit.
ILL_CONDITIONED = 1e4
FACTOR_BYTES = 256 << 20
# A factor is built from ROWS_PER_FEATURE × features + FACTOR_ROWS rows.
ROWS_PER_FEATURE, FACTOR_ROWS = 5, 1000
# With at most FEW_FEATURES a factor is cheap, so its rows are thinned out only if there are SPARE_ROWS times
# too many.
FEW_FEATURES, SPARE_ROWS = 64, 1.2
# Factors are built at once if they cost under this many passes: one for each class, or one that all share.
# Costlier ones wait until as much work has been done without them.
CLASS_FACTOR_PASSES, SHARED_FACTOR_PASSES = 3, 10
# The Python of one iteration. On a small problem it costs more than the pass does.
ITERATION_WORK = 1000 * costs.PYTHON_WORK
# Added to a correlation matrix's diagonal, by the size of the dtype: a little more than its rounding.
JITTER = {4: 2e-6, 8: 1e-13}
# With no penalty, factors get this share of the curvature, or weights that a sample misses would run away.
UNPENALISED_RIDGE = 1e-3
# The damping of the first step on dense X, whose correlations the curvature at zero weights leaves out.
FIRST_DAMPING = 10


def lbfgs_pairs(objective: ScaledObjective) -> int:
    size = objective.layout.size * objective.dtype.itemsize
    if size < CACHED_VECTOR_BYTES:
        return MOST_PAIRS
    affordable = min(PAIR_BYTES / (2 * size), objective.pass_work / (8 * objective.vector_work))
    return int(min(max(affordable, LEAST_PAIRS), MOST_PAIRS))


def has_few_parameters(objective: ScaledObjective) -> bool:
    return (objective.layout.features + objective.fit_bias) * objective.layout.classes <= MOST_LISTED


def most_far_columns(objective: ScaledObjective) -> int:
    return MOST_FAR_PARAMETERS // objective.layout.classes


def hessian_work(objective: ScaledObjective, size: int) -> float:
    return objective.rows * row_work(objective.layout, size, objective.stored_per_row) + size**3 / 2


def is_affordable(objective: ScaledObjective, work: float) -> bool:
    return work < max(AFFORDABLE_PASSES * objective.pass_work, AFFORDABLE_WORK)


def affords_newton(objective: ScaledObjective, size: int) -> bool:
    """On an exact Hessian of this size. With few parameters it always does."""
    work = hessian_work(objective, size) + FACTORS_PER_STEP * size**3 / 2
    return has_few_parameters(objective) or is_affordable(objective, work)


def factor_rows(features: int) -> int:
    return ROWS_PER_FEATURE * features + FACTOR_ROWS


def leverage_metric(objective: ScaledObjective, penalty: Penalty) -> Array:
    penalties = LEVERAGE_PENALTIES * penalty.l2 * objective.layout.classes
    return 1 / np.maximum(objective.spreads + penalties, LEAST_CURVATURE)


def slope_noise(objective: ScaledObjective, penalty: Penalty) -> Array:
    """For each column and then the bias, the share of its scale under which a slope is rounding.

    Without a penalty, a float32 column that repeats others would get huge weights for its rounding.
    """
    if objective.bounds(penalty) or objective.model_dtype.itemsize == 8:
        return np.full(objective.layout.features + 1, SLOPE_NOISE)
    free = np.append(objective.unpenalised(penalty), True)
    return np.where(free, FLOAT32_NOISE / math.sqrt(objective.rows), SLOPE_NOISE)


def search_rules(flatness: float, value: float, dtype: np.dtype[Any]) -> SearchRules:
    return SearchRules(
        flatness,
        sufficient_decrease=1e-4,
        noise=4 * float(np.finfo(dtype).eps) * value,
        overshoot=0.8,
        most_trials=30,
        hasty_trials=15,
        gentle_trials=3,
        growth=(3, 10),
        wall=4,
        secant_range=(0.1, 0.9),
        wall_range=(1e-3, 0.95),
    )


class Phase(enum.Enum):
    COMPILED = "compiled"  # a clean problem that is small, or has two classes
    DUAL = "dual"  # dual coordinate ascent, on rows in memory with many parameters
    SAMPLED = "sampled"  # L-BFGS, preconditioned by a sample of the Hessian
    NEWTON = "Newton"  # on the exact Hessian
    NEWTON_CG = "Newton-CG"  # on its products


class Verdict(enum.Enum):
    """Why a descent is over."""

    PROVED = enum.auto()
    JUDGED = enum.auto()  # a bound, but with slopes at the level of rounding counted as zero in every column
    STALLED = enum.auto()
    NEEDS_CARE = enum.auto()  # the compiled descent or dual ascent has faltered
    NEEDS_NEWTON = enum.auto()
    NEEDS_NEWTON_CG = enum.auto()


def quasi_newton_steps(objective: ScaledObjective, penalty: Penalty) -> int:
    """How many may follow an exact step. Under L1 or with outliers, the Hessian changes too abruptly."""
    if penalty.l1 or not objective.bounds(penalty) or len(objective.far):
        return 0
    size = (objective.layout.features + 1) * objective.layout.classes
    return int(min(hessian_work(objective, size) / objective.pass_work, MOST_QUASI_STEPS))


class NewtonWatch:
    """Whether Newton's steps on every row still lead anywhere."""

    def __init__(self, value: float, tol: float) -> None:
        self._value, self._tol, self._idle = value, tol, 0

    def has_stalled(self, moved: bool, value: float) -> bool:
        self._idle += 1
        if value < (1 - self._tol) * self._value:
            self._value, self._idle = value, 0
        return not moved or self._idle > NEWTON_PATIENCE


def is_escape(gain: float, loss: float) -> bool:
    """Of a direction, by how much it widens some margin and narrows any."""
    return gain > ESCAPE_MOVE and loss <= ESCAPE_LOSS * gain


def has_light_rows(objective: ScaledObjective) -> bool:
    weights = objective.data.targets.weights
    return weights is not None and weights[weights > 0].min() < LIGHT_ROW * weights[weights > 0].mean()


def first_descent(objective: ScaledObjective, penalty: Penalty) -> Verdict | None:
    """None for a sample, which outliers mislead, and whose flat directions only a penalty checks."""
    features, classes, *_ = objective.layout
    if not has_few_parameters(objective):
        return Verdict.NEEDS_NEWTON_CG if len(objective.far) else None
    is_cheap = is_affordable(objective, hessian_work(objective, features * classes))
    is_unchecked = is_cheap and not objective.bounds(penalty)
    return Verdict.NEEDS_NEWTON if len(objective.far) or is_unchecked else None
