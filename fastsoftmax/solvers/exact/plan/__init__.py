"""Which methods a fit takes, when each gives up, and the thresholds of the steps that Python drives.

A kernel's own constants stand beside it, and so do those of the estimators' `polish`.
The other modules here pace one method each. Choices follow from counted work and never from a clock, so that
a fit repeats exactly. Work is in the multiply-adds of `kernels.runtime.costs`. A value without a derivation
was measured on the benchmark problems.
"""

import enum
import math

import numpy as np

from fastsoftmax.data.matrices import size_in_bytes
from fastsoftmax.kernels.fitting.penalty import Penalty
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import FLOAT32, FLOAT64
from fastsoftmax.problem.hessian.matrix import row_work
from fastsoftmax.problem.objective import Objective
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.support.arrays import Array


class Route(enum.Enum):
    DUAL = "dual ascent"
    PROXIMAL = "proximal Newton"
    LBFGS = "L-BFGS"
    NEWTON = "Newton"
    NEWTON_CG = "Newton-CG"


class Verdict(enum.Enum):
    """Why a method has ended."""

    PROVED = enum.auto()
    JUDGED = enum.auto()  # a bound, but with slopes at the level of rounding counted as zero in every column
    GIVES_WAY = enum.auto()  # to the next method
    STALLED = enum.auto()  # for lack of digits


CONVERGED = Verdict.PROVED, Verdict.JUDGED
# These see every row's curvature in float64, so they cope with outliers and can tell separation.
CAREFUL_ROUTES = Route.NEWTON, Route.NEWTON_CG
# Once one of these has given way, the rest of a path does without it.
ABANDONED_ROUTES = Route.DUAL, Route.PROXIMAL

# -- Accuracy

# The least gap that each size of float can show.
LEAST_TOL = {4: 1e-10, 8: 1e-15}
# A converged fit is promised to be within 10 tol. Its bound may use BOUNDED of those, and the rounding of the
# model ROUNDED.
BOUNDED, ROUNDED = 6, 3
# A Newton step proves its bound if no score moves by more than 1; half leaves room for rounding.
PROVING_MOVE = 0.5
# Pulling in the rows with huge cells costs their loss times the scores that they need: about this margin, and
# any lead that they must overcome.
TAMED_MARGIN = 20
# At a margin of about this, a row's probabilities are 0 and 1 to every digit of float64.
SATURATING_MARGIN = 40
# A last step is kept though its objective is higher by this share, which is rounding.
ROUNDING = 1e-14
# A slope under SLOPE_NOISE of a feature's scale is the rounding of float64's sums. The rounding of a float32
# X is unrelated to the labels, so it gives a slope under FLOAT32_NOISE / √rows.
SLOPE_NOISE, FLOAT32_NOISE = 1e-13, 2.0**-23
# An unfinished fit takes at most so many Newton steps in search of a bound.
PROVING_STEPS = 20
# A pivot under this share of its diagonal is rounding.
FLAT_PIVOT = 1e-14
# Where every probability is 0 or 1 there is no curvature, and a slope there must still count.
LEAST_CURVATURE = 1e-30

# -- Routes

# A problem is small if a pass costs under SMALL_PASS_WORK, or if it has at most FEW_PARAMETERS. Under L1 its
# pass may cost LASSO_LARGER times more, for only the working set needs a Hessian.
SMALL_PASS_WORK, FEW_PARAMETERS, LASSO_LARGER = 4e7, 512, 8
# Scaling the features is enough while the Hessian's trace is under this many times the penalty.
WELL_CONDITIONED = 300
# The most parameters of an exact Hessian. It then takes 50 MiB, and a solve needs about six such matrices.
MOST_LISTED = 2560
# A Hessian is affordable if it costs under AFFORDABLE_PASSES, or under AFFORDABLE_WORK: some 20 ms.
AFFORDABLE_PASSES, AFFORDABLE_WORK = 20, 5e8
# Under L1, a step on it needs about FACTORS_PER_STEP factors, and Newton-CG about BARRIER_PASSES in all.
FACTORS_PER_STEP, BARRIER_PASSES = 10, 1000
# The memory of a preconditioner's factors, and of dual ascent's residuals and copies unless X takes more.
FACTOR_BYTES, DUAL_BYTES = 256 << 20, 1 << 30
# Dual ascent takes its steps in float32 for a tol down to this, and in float64 down to float32's least.
FLOAT32_TOL = 1e-6
# A dense column this many deviations from zero keeps three digits in float32. Further out, steps stall.
FLOAT32_OFFSET = 1e4
# For two classes and fewer dense features than this, a factor of the whole Hessian beats dual ascent.
MOST_SIGMOID_FEATURES = 1536
# Proximal Newton's limits on the classes and on the probabilities in memory: with a matrix, and by columns.
MOST_PAIRED_CLASSES, MOST_PROBABILITIES = 64, 1 << 21
MOST_COLUMN_CLASSES, MOST_COLUMN_PROBABILITIES = 1024, 1 << 23
# A fit starts among its rows with FEATURES_PER_ROW or more, if their products cost under MOST_GRAM_PASSES.
FEATURES_PER_ROW, MOST_GRAM_PASSES = 4, 60

# -- Giving way

# L-BFGS and proximal Newton give way after PATIENCE idle steps in a row. A step is idle if the bound has not
# halved, and it gains under IDLE_SHARE of that bound.
PATIENCE, IDLE_SHARE = 8, 0.01
# L-BFGS waits for LONG_PATIENCE where a Hessian is not affordable. Neither takes over MOST_QUICK_STEPS.
LONG_PATIENCE, MOST_QUICK_STEPS = 24, 300
# Newton's method has stalled after this many steps that together gain under tol, and do not halve the gap.
# Following an exponential tail can take half as many.
NEWTON_PATIENCE = 40
# If the terms of a typical score add up to this in size, they cancel, and a matrix has too few digits for the
# Hessian.
MOST_CANCELLING = 1e6

# -- Steps

# Wolfe's curvature condition: the usual loose one, and a close one that carries a step through a fading tail.
LOOSE_SEARCH, CLOSE_SEARCH = 0.9, 0.2
# L-BFGS's scale is capped, for a pair along which nothing curves would make it infinite.
MOST_SCALE = 1e6
# L-BFGS keeps MOST_PAIRS, or as few as LEAST_PAIRS where more would cost more than a pass.
LEAST_PAIRS, MOST_PAIRS = 3, 12
# Under L1, a weight at zero joins the Hessian if its slope is at least this share of the penalty's.
NEARLY_FREE = 0.9
# Among many parameters, far and unpenalised columns get an exact Hessian up to this size.
MOST_FAR_PARAMETERS = 1024

# -- Separation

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


def _is_small(objective: ScaledObjective, penalty: Penalty) -> bool:
    most = SMALL_PASS_WORK * (LASSO_LARGER if penalty.l1 else 1)
    return objective.pass_work < most or objective.parameter_count <= FEW_PARAMETERS


def _is_easy(objective: ScaledObjective, penalty: Penalty) -> bool:
    """Under L2, L-BFGS is quick enough where a pass is cheap, or the penalty strong."""
    trace = float(objective.first_curvatures.mean()) * objective.total_spread
    return objective.pass_work <= SMALL_PASS_WORK or trace <= WELL_CONDITIONED * penalty.l2


def has_few_parameters(objective: ScaledObjective) -> bool:
    return (objective.layout.features + objective.fit_bias) * len(objective.shares) <= MOST_LISTED


def most_far_columns(objective: ScaledObjective) -> int:
    return MOST_FAR_PARAMETERS // objective.layout.classes


def hessian_work(objective: ScaledObjective, size: int) -> float:
    return objective.rows * row_work(objective.layout, size, objective.stored_per_row) + size**3 / 2


def affords_newton(objective: ScaledObjective, size: int) -> bool:
    """On an exact Hessian of this size. With few parameters it always does."""
    work = hessian_work(objective, size) + FACTORS_PER_STEP * size**3 / 2
    return has_few_parameters(objective) or work < BARRIER_PASSES * objective.pass_work


def _has_cheap_hessian(objective: ScaledObjective) -> bool:
    work = hessian_work(objective, objective.parameter_count)
    return work < max(AFFORDABLE_PASSES * objective.pass_work, AFFORDABLE_WORK)


def goes_by_columns(objective: ScaledObjective, grouped: bool) -> bool:
    return objective.layout.sparse and not grouped


def _rounds_away(objective: ScaledObjective) -> bool:
    """Whether float32 would lose a feature's digits, for dense rows are rounded before they are centred."""
    if objective.dtype == FLOAT32 or objective.layout.sparse or objective.center is None:
        return False
    deviations = np.sqrt(np.where(objective.spreads > 0, objective.spreads, 1.0))
    return bool((abs(objective.center) > FLOAT32_OFFSET * deviations).any())


def needs_float64(route: Route, objective: ScaledObjective, penalty: Penalty, tol: float) -> bool:
    """Without an L2 part the bound is of first order, and needs twice the digits."""
    if route is Route.DUAL:
        fits = objective.fits_float32 and not _rounds_away(objective)
        return not (penalty.l2 and tol >= FLOAT32_TOL and fits)
    has_free_columns = objective.factors is not None and not objective.factors.all()  # for an exact step
    return route is Route.PROXIMAL or (penalty.l1 > 0 and not penalty.l2) or has_free_columns


def _suits_dual(objective: ScaledObjective, penalty: Penalty, tol: float) -> bool:
    """Whether the rows can be visited in any order, and an exact Hessian would cost more than dual ascent."""
    data, classes = objective.data, objective.layout.classes
    if not (data.in_memory and objective.bounds(penalty)) or len(objective.huge_columns):
        return False
    if tol < LEAST_TOL[4] or classes > MOST_LISTED or _has_cheap_hessian(objective):
        return False
    dtype = FLOAT64 if needs_float64(Route.DUAL, objective, penalty, tol) else FLOAT32
    return fits_dual_budget(objective, dtype.itemsize, objective.bytes_for_any_order(dtype))


def fits_dual_budget(objective: ScaledObjective, itemsize: int, copied_bytes: float) -> bool:
    X = objective.data.X
    size = X.shape[0] * (objective.layout.classes + 2) * itemsize + copied_bytes
    return bool(size <= max(DUAL_BYTES, size_in_bytes(X)))


def _suits_proximal(objective: ScaledObjective, penalty: Penalty) -> bool:
    """A step is one call, so its passes must be short enough for Ctrl-C."""
    data, classes = objective.data, objective.layout.classes
    is_clean = data.in_memory and not (len(objective.far) or len(objective.absent))
    if not (is_clean and objective.layout.features and objective.pass_work < costs.CALL_WORK / 2):
        return False
    if data.targets.sigmoid:
        return True
    if goes_by_columns(objective, penalty.grouped) and not penalty.l2:
        return classes <= MOST_COLUMN_CLASSES and data.count * classes <= MOST_COLUMN_PROBABILITIES
    fits = classes <= MOST_PAIRED_CLASSES and data.count * classes <= MOST_PROBABILITIES
    return fits and _is_small(objective, penalty)


def _l2_routes(objective: ScaledObjective, penalty: Penalty, tol: float) -> list[Route]:
    features, _, sparse, *_ = objective.layout
    if objective.data.targets.sigmoid:
        is_quick = _is_easy(objective, penalty) or (not sparse and features < MOST_SIGMOID_FEATURES)
    else:
        is_quick = _is_easy(objective, penalty) and _is_small(objective, penalty)
    dual = [Route.DUAL] if _suits_dual(objective, penalty, tol) else []
    return [Route.LBFGS, *dual] if is_quick else [*dual, Route.LBFGS]


def _l1_routes(objective: ScaledObjective, penalty: Penalty, tol: float) -> list[Route]:
    dual = [Route.DUAL] if _suits_dual(objective, penalty, tol) else []
    proximal = [Route.PROXIMAL] if _suits_proximal(objective, penalty) else []
    is_quick = objective.data.targets.sigmoid or _is_small(objective, penalty)
    return [*(proximal + dual if is_quick else dual + proximal), Route.LBFGS]


def careful_routes(objective: ScaledObjective, penalty: Penalty) -> list[Route]:
    """Under L1 a matrix needs only the working set, which may be small even among many parameters."""
    has_matrix = has_few_parameters(objective) or (penalty.l1 > 0 and not len(objective.far))
    return [Route.NEWTON, Route.NEWTON_CG] if has_matrix and not penalty.grouped else [Route.NEWTON_CG]


def routes(objective: ScaledObjective, penalty: Penalty, tol: float) -> list[Route]:
    """The methods that suit a fit, from the quickest to the most careful."""
    careful = careful_routes(objective, penalty)
    # A sample's flat directions are held in check only by a penalty.
    if not penalty.strength and has_few_parameters(objective) and _has_cheap_hessian(objective):
        return careful
    quick = (_l1_routes if penalty.l1 else _l2_routes)(objective, penalty, tol)
    # Outliers mislead a sample of the Hessian.
    return [route for route in quick if not (route is Route.LBFGS and len(objective.far))] + careful


def starts_among_rows(objective: ScaledObjective, penalty: Penalty) -> bool:
    data, rows, (features, _, sparse, *_) = objective.data, objective.rows, objective.layout
    if sparse or not data.in_memory or rows * FEATURES_PER_ROW > features:
        return False
    if penalty.l1 or not penalty.l2 or objective.factors is not None or _is_easy(objective, penalty):
        return False
    fits = rows * data.X.shape[0] <= MOST_LISTED**2  # rows of weight 0 take room too
    is_cheap = rows**2 * features < MOST_GRAM_PASSES * objective.pass_work
    return fits and is_cheap and objective.fits_float32 and not len(objective.far)


class Watch:
    """Whether quick steps still lead towards a proof."""

    def __init__(self, tol: float, patience: int) -> None:
        self._tol, self._patience, self._steps, self._idle = tol, patience, 0, 0
        self._wanted = BOUNDED * tol
        self._first_gap = self._gap = math.inf
        self.share_left = 1.0  # of the work so far, if the bound goes on falling as it has

    def wants_proof(self, gap: float) -> bool:
        """After each attempt, the gap must first halve."""
        if is_near := gap <= self._wanted:
            self._wanted = gap / 2
        return is_near

    def has_stalled(self, gap: float, fall: float) -> bool:
        """Both are shares of the objective. A fall of 0 means that the step has failed."""
        self._steps += 1
        self._first_gap = gap if self._first_gap == math.inf else self._first_gap
        if 0 < gap < self._first_gap:
            self.share_left = math.log(gap / (BOUNDED * self._tol)) / math.log(self._first_gap / gap)
        gap = max(gap, IDLE_SHARE * self._tol)  # below that, only a proof is progress
        if gap < self._gap / 2 or fall > IDLE_SHARE * min(gap, 1.0):
            self._gap, self._idle = gap, 0
        else:
            self._idle += 1
        # With no proof to be had, the steps go on while they gain.
        is_spent = fall < self._tol if gap == math.inf else self._idle >= self._patience
        return is_spent or not fall or self._steps >= MOST_QUICK_STEPS


class NewtonWatch:
    """Whether Newton's steps on every row still lead anywhere."""

    def __init__(self, value: float, tol: float) -> None:
        self._value, self._gap, self._tol, self._idle = value, tol, tol, 0

    def has_stalled(self, moved: bool, value: float, gap: float) -> bool:
        """`gap` is what the step has promised, as a share of the objective."""
        self._idle += 1
        if value < (1 - self._tol) * self._value:
            self._value, self._gap, self._idle = value, self._tol, 0
        elif ROUNDING < gap < self._gap / 2:  # nearly saturated rows can keep steps short long after that
            self._gap, self._idle = gap, 0
        return not moved or self._idle > NEWTON_PATIENCE


def lbfgs_patience(objective: ScaledObjective) -> int:
    return PATIENCE if _has_cheap_hessian(objective) else LONG_PATIENCE


def lbfgs_pairs(objective: ScaledObjective) -> int:
    return int(min(max(objective.pass_work / (8 * objective.vector_work), LEAST_PAIRS), MOST_PAIRS))


def leverage_metric(objective: ScaledObjective) -> Array:
    """Under this, a row's length tells how much it alone says about some weights."""
    return 1 / np.maximum(objective.spreads, LEAST_CURVATURE)


def value_noise(objective: Objective) -> float:
    """A rise below this share of the objective may be rounding."""
    return 4 * 2.0 ** (-23 if objective.dtype == FLOAT32 else -52)


def slope_noise(objective: ScaledObjective, penalty: Penalty) -> Array:
    """For each column and then the bias, the share of its scale under which a slope is rounding.

    Without a penalty, a float32 column that repeats others would get huge weights for its rounding.
    """
    if objective.bounds(penalty) or objective.model_dtype.itemsize == 8:
        return np.full(objective.layout.features + 1, SLOPE_NOISE)
    free = np.append(objective.unpenalised(penalty), True)
    return np.where(free, FLOAT32_NOISE / math.sqrt(objective.rows), SLOPE_NOISE)


def is_escape(gain: float, loss: float) -> bool:
    """Of a direction, by how much it widens some margin and narrows any."""
    return gain > ESCAPE_MOVE and loss <= ESCAPE_LOSS * gain


def has_light_rows(objective: ScaledObjective) -> bool:
    weights = objective.data.targets.weights
    return weights is not None and weights[weights > 0].min() < LIGHT_ROW * weights[weights > 0].mean()
