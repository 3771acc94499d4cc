"""Every threshold of the Exact solver, and the choices made with them. No vector is touched here.

Choices follow from counted work and never from a clock, so that a fit repeats exactly. Work is in the
multiply-adds of `kernels.runtime.costs`. A value without a derivation was measured on the benchmark problems.
"""

import enum
import math
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.hessian.drawing import Quota
from fastsoftmax.hessian.exact import row_work
from fastsoftmax.hessian.operator import Hessian, Picking
from fastsoftmax.hessian.sampled import product_work
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.solver.algebra import TINY
from fastsoftmax.kernels.solver.correlations import SOLVE_WORK
from fastsoftmax.kernels.solver.scaling import Ridge
from fastsoftmax.objective import Penalty
from fastsoftmax.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact.active_set import ActiveSetRules
from fastsoftmax.solvers.exact.conjugate_gradients import Progress
from fastsoftmax.solvers.exact.line_search import Accepted, SearchRules

# -- Accuracy

# The least gap that each size of float can show.
LEAST_TOL = {4: 1e-10, 8: 1e-15}
# The promise is 10 tol. A bound may use this many, an estimate this many, and the bias's rounding the rest.
BOUNDED, ESTIMATED, ROUNDED = 6, 2, 3
# The bound costs a sweep, so it is tried only once a step predicts a fall of under this many tol.
BOUND_FALL = 1e3
# Curvature changes by at most e to the power of a score's move, so below this a quadratic model holds.
STEADY_MOVE = 0.7
# A Newton step proves its bound if no score moves by more than 1; half leaves room for rounding. The gradient
# after such a step then differs from its linear prediction by at most the second constant. See docs/exact.md.
PROVING_MOVE, SECOND_ORDER = 0.5, 1.2
# Pulled-in cells may change the objective by this share of tol. Their rows' entropy is some 20 times that.
TAMED_SHARE = 0.05
# An estimate of the gap gives up after so many inner steps.
MOST_ESTIMATE_STEPS = 400
# Estimates in a row that may fail without halving the gap, or find it small but the step unsteady.
MOST_STALLS, MOST_DRIFTS = 12, 25
# After this many such failures, float32 data is computed in float64.
STALLS_IN_FLOAT32 = 2
# A fall of this many tol between two estimates is progress, whatever they say.
PROGRESS = 10
# A failed estimate puts off the next until steps predict less, in proportion, but by no more than this.
MOST_DELAY = 1e-3

# -- Newton's method on the exact Hessian

# The most parameters that it lists. Their matrix takes 50 MiB, and a solve needs about six such.
MOST_LISTED = 2560
# Beside a sampled Hessian, columns with outliers get exact steps, up to this many parameters.
MOST_FAR_PARAMETERS = 1024
# A Hessian is affordable at this many passes, or at this much work, which takes some 20 ms.
AFFORDABLE_PASSES, AFFORDABLE_WORK = 20, 5e8
# L-BFGS steps around an exact Hessian go on for as long as a new one would take, but at most so many, and
# until they predict this many tol: by then the next exact step is short enough for a proof.
MOST_QUASI_STEPS, QUASI_FALL = 40, 1e-5
# The penalty's bound is out of reach where it is this many times the predicted fall.
LOOSE_BOUND = 1e5
# A pivot under this share of its diagonal is rounding. One model takes at most so many factorisations.
ACTIVE_SET = ActiveSetRules(flat=1e-14, most_rounds=100)
# A slope under this share of a feature's scale is rounding: of float64's sums, or of X's own float32 digits.
SLOPE_NOISE = {8: 1e-13, 4: 1e-7}
# Under this relative decrease, the slope along a step is rounding. The step is then taken whole.
UNMEASURABLE = 1e-27
# It has stalled after so many steps that together gain under tol. An exponential tail can take half.
NEWTON_PATIENCE = 40
# A last step is kept though its objective is higher by this share, which is rounding.
ROUNDING = 1e-14
# Without a penalty, a step is kept only if it gains this many tol.
WORTH_KEEPING = 0.5
# A separating direction widens some margin by this much, and narrows none by more than this share of that.
# It is looked for among steps, and among directions with under the last share of their curvature.
ESCAPE_MOVE, ESCAPE_LOSS, ESCAPE_FLAT = 0.5, 1e-4, 1e-12
# Its features are found by a lasso of this strength, and named if they move scores by this share of the most.
NAMING_L1, NAMING_SHARE = 1e-3, 0.1

# -- Phases and steps

# First-order steps go on while each takes this share off the objective. Newton's would be wild so early.
EARLY_FALL = 0.2
# After so many iterations the problem counts as hard. The first count applies where inner steps are cheap.
PATIENCE, LONG_PATIENCE = 30, 80
# A hard problem's sample doubles every so many iterations, and any sample after a Newton step this short.
GROWTH_PERIOD, SHORT_STEP = 5, 0.3
# A full first step overshoots into confident mistakes, where there is no curvature to steer by.
FIRST_LENGTH = 0.5
# A start from a model is taken to be about this far from the optimum.
WARM_FALL = 0.01
# Levenberg–Marquardt damping is caution * √(predicted fall). Caution rises by the first factor when no step
# is found, and within the range when one is cut short. It falls, faster on hard problems, when one is timid.
MOST_CAUTION, FAILED_CAUTION, CAUTION_RISE, CAUTION_FALL, CAREFUL_CAUTION_FALL = 1e3, 100, (2, 5), 2, 4
# Damping makes up for this share of a cut. A step has overshot, or was timid, beyond these last slopes.
CUT_SHARE, OVERSHOT, TIMID = 0.7, -0.5, 0.05
# L-BFGS's scale is capped, for a pair along which nothing curves would make it infinite.
MOST_SCALE = 1e6
# More than the least pairs are kept only within the budget, and while they cost less than a pass.
# Vectors under the last size are in cache, and cost next to nothing.
LEAST_PAIRS, MOST_PAIRS, PAIR_BYTES, CACHED_VECTOR_BYTES = 3, 12, 128 << 20, 1 << 18
# Wolfe's curvature condition: the usual loose one, and a close one that carries a step through a fading tail.
LOOSE_SEARCH, CLOSE_SEARCH = 0.9, 0.2

# -- Inner solves

# Along a direction that the sample finds flat, conjugate gradients go far but not without end.
FLAT = 1e-12
# The relative residual that a sampled Hessian deserves, and that a hard problem gets.
LOOSE_SOLVE, CLOSE_SOLVE = 0.25, 0.02
# Past this squared relative residual, float32 has no more digits to give.
SOLVED = 1e-8
# A solve may cost this many passes, or else take so many steps: if cheap or close, under L1, otherwise.
SOLVE_PASSES, CHEAP_SOLVE_STEPS, L1_SOLVE_STEPS, SOLVE_STEPS = 3, 80, 20, 3
# Under L1: rounds of pinning weights at zero or of coordinate descent, dear and cheap; and lengths to try.
MOST_ROUNDS, MOST_CHEAP_ROUNDS, ORTHANT_LENGTHS = 4, 30, (1.0, 1 / 4, 1 / 16, 1 / 64)
# A step goes this much past a weight's zero, so that rounding cannot miss it.
PAST_ZERO = 1 + 1e-5
# Coordinate descent lists the weights at zero whose slope is at least this share of the penalty's.
NEARLY_FREE = 0.9
# Its lists take 16 bytes for each of at most so many values. One sweep in this many visits them all.
MOST_LISTED_VALUES, SWEEPS_PER_ROUND = 1 << 26, 4
# It stops when as many rounds again, each like the last, would add under this share.
DIMINISHED = 0.1

# -- The sampled Hessian

# A sample has this many entries for each parameter, unless its product would then cost too much of a pass.
ENTRIES_PER_PARAMETER = 8
SHARE_OF_SCORES, SHARE_OF_ROWS = 0.03, 0.7
LEAST_ENTRIES, MOST_ENTRIES = 4096, 4_000_000
# Sparse L1 gets this many times more: no ridge stands in for what is missed, and its columns cost little.
SPARSE_L1_ENTRIES = 4
# A sample points into X if that is in memory, and otherwise copies rows, up to this much.
COPIED_BYTES = 192 << 20
# With fewer copied rows than this for each parameter, a sample misleads Newton and factors for each class.
THIN_ROWS = 2
# A class is drawn more readily the less curvature it has, down to this share of the mean.
LEAST_BALANCE = 1e-9
# A feature adds to a row's leverage by its spread, down to where this many penalties outweigh its curvature.
LEVERAGE_PENALTIES = 10
# Where every probability is 0 or 1 a sample is empty, and a slope there must still count.
LEAST_CURVATURE = 1e-30
# An inner step is cheap under this work, which takes well under a millisecond.
CHEAP_WORK = 300 * costs.PYTHON_WORK
# Under this work for a product, the gap is estimated on every row and class.
WHOLE_SAMPLE_WORK = 5e7
# Newton's inner steps repay themselves under this share of a pass.
NEWTON_SHARE = 0.4
# With so few parameters a handful of Newton steps beats any number of cheaper ones.
FEW_PARAMETERS = 1024
# A new sample waits this many times longer if it serves only the preconditioner, and again if the objective,
# and so the Hessian, has hardly changed.
PRECONDITIONER_WAIT, UNCHANGED_WAIT, UNCHANGED = 1.5, 4, 0.98

# -- The preconditioner

# Correlations are factorised when the Hessian's trace is this many times the penalty, and they fit.
ILL_CONDITIONED = 1e4
FACTOR_BYTES = 256 << 20
# A factor is built from so many rows for each feature, and so many more.
ROWS_PER_FEATURE, FACTOR_ROWS = 5, 1000
# With few features a factor is cheap, so its rows are thinned out only if they exceed that by this much.
FEW_FEATURES, SPARE_ROWS = 64, 1.2
# Factors are worth this many passes before any work has been done without them: for each class, or shared.
CLASS_FACTOR_PASSES, SHARED_FACTOR_PASSES = 3, 10
# On a small problem a pass counts as this much dearer, for the rest of an iteration costs as much.
ITERATION_WORK = 1000 * costs.PYTHON_WORK
# Added to a correlation matrix's diagonal, by the size of the dtype: a little more than its rounding.
JITTER = {4: 2e-6, 8: 1e-13}
# Classes that are too many for a whole factor each share an eigenbasis, if they and the features are at least
# this many. Its work is so many times the cube of the features.
LEAST_ROTATED, EIGENBASIS_WORK = 32, 50
# Each factor then covers half the axes, or this many if that is more, within this much memory.
LEAST_WIDTH, ROTATED_BYTES = 256, 448 << 20
# Such a fit draws this share of the scores, waits this many times longer for new curvature, and damps each
# axis by this share of the Hessian's damping. It keeps to L-BFGS until a step predicts under the last share.
ROTATED_SHARE, ROTATED_WAIT, ROTATED_DAMPING, ROTATED_FALL = 0.05, 2, 0.03, 5e-5
# With no penalty, factors get this share of the curvature, or weights that a sample misses would run away.
UNPENALISED_RIDGE = 1e-3
# A sampled diagonal is noisy, so the preconditioner is damped this much more than the Hessian.
EXTRA_DAMPING = 10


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


def _hessian_work(objective: ScaledObjective, size: int) -> float:
    return objective.rows * row_work(objective.layout, size, objective.stored_per_row) + size**3 / 2


def _is_affordable(objective: ScaledObjective, work: float) -> bool:
    return work < max(AFFORDABLE_PASSES * objective.pass_work, AFFORDABLE_WORK)


def starts_with_newton(objective: ScaledObjective, penalty: Penalty) -> bool:
    """Outliers mislead a sample, and with no penalty nothing checks its flat directions."""
    features, classes, *_ = objective.layout
    unchecked = not penalty.strength and _is_affordable(
        objective, _hessian_work(objective, features * classes)
    )
    return has_few_parameters(objective) and (len(objective.far) > 0 or unchecked)


def factor_rows(features: int) -> int:
    return ROWS_PER_FEATURE * features + FACTOR_ROWS


def leverage_metric(objective: ScaledObjective, penalty: Penalty) -> Array:
    penalties = LEVERAGE_PENALTIES * penalty.l2 * objective.layout.classes
    return 1 / np.maximum(objective.spreads + penalties, LEAST_CURVATURE)


def slope_noise(objective: ScaledObjective) -> float:
    return SLOPE_NOISE[objective.model_dtype.itemsize]


def search_rules(flatness: float, value: float, dtype: np.dtype[Any]) -> SearchRules:
    return SearchRules(
        flatness, sufficient_decrease=1e-4, noise=4 * float(np.finfo(dtype).eps) * value, overshoot=0.8,
        most_trials=30, hasty_trials=15, gentle_trials=3, growth=(3, 10), wall=4,
        secant_range=(0.1, 0.9), wall_range=(1e-3, 0.95),
    )  # fmt: skip


def is_solved(state: Progress, looseness: float) -> bool:
    """Whether the residual is small, and further steps add little to the fall (Nash and Sofer, 1990)."""
    return (
        state.size < looseness**2 * state.first_size
        and state.steps * state.gain < 2 * looseness * state.energy
    )


def is_useful(state: Progress) -> bool:
    """Whether an estimate's Newton step is good enough to take, once the gap is known to be too large."""
    return state.steps * state.gain < 0.25 * state.energy and state.size < 0.06 * state.first_size


class Budget:
    """How much curvature is sampled and factorised, and when. It lasts for a path of fits."""

    def __init__(self, objective: ScaledObjective, penalty: Penalty) -> None:
        self.objective, self.penalty, layout = objective, penalty, objective.layout
        useful = ENTRIES_PER_PARAMETER * (layout.features + 1) * layout.classes
        cheap = objective.rows * max(SHARE_OF_SCORES * layout.classes, SHARE_OF_ROWS)
        if penalty.l1 and layout.sparse:
            cheap *= SPARSE_L1_ENTRIES
        self._entries = min(max(min(useful, cheap), LEAST_ENTRIES), MOST_ENTRIES)
        self._balance, self._rate = 1 / np.maximum(objective.shares * layout.classes, LEAST_BALANCE), 1.0
        self._since_sample, self._since_factors = math.inf, 0.0  # work
        self.spent, self._sampled_value = 0.0, math.inf
        self._independence = 1.0  # the share of a feature's spread that the others do not explain
        self.blocks = 0  # of correlations, in the preconditioner
        self._most_rows = math.inf if objective.data.in_memory else max(COPIED_BYTES / objective.row_bytes, 1)
        thin = min(objective.rows, self._entries) > self._most_rows < THIN_ROWS * layout.size
        fitting = FACTOR_BYTES // ((layout.features + 16) ** 2 * objective.dtype.itemsize)
        self._most_blocks = min(fitting, 1) if thin else fitting
        # A cluster's workers can keep a full sample, but coordinate descent needs it all in one place.
        self._on_cluster = thin and objective.data.on_cluster and not (penalty.l1 and layout.sparse)
        self._thin = thin and not self._on_cluster
        self._mean = float(objective.first_curvatures.mean())  # of one class's bias
        self.rotates, self.width = self._needs_eigenbasis(), layout.features  # the latter of a factor
        if self.rotates:
            side = math.sqrt(ROTATED_BYTES / (layout.classes * objective.dtype.itemsize)) - 16
            self.width = (
                max(int(min(side, layout.features, max(layout.features / 2, LEAST_WIDTH))) // 16, 1) * 16
            )
            self._most_blocks = layout.classes
            self._entries = max(
                self._entries, min(ROTATED_SHARE * objective.rows * layout.classes, useful, MOST_ENTRIES)
            )
        self._cost_steps(0.0)

    def _needs_eigenbasis(self) -> bool:
        objective, (features, classes, sparse, *_) = self.objective, self.objective.layout
        if sparse or self.penalty.l1 or not self.penalty.l2 or self._on_cluster or len(objective.far):
            return False
        affordable = EIGENBASIS_WORK * features**3 < SHARED_FACTOR_PASSES * objective.pass_work
        many = classes > self._most_blocks and min(classes, features) >= LEAST_ROTATED and not self._thin
        return many and affordable and self._is_ill_conditioned()

    # -- Costs

    def spend(self, work: float) -> None:
        self.spent += work
        self._since_sample += work
        self._since_factors += work

    def _cost_steps(self, product_work: float) -> None:
        """Work out what inner steps cost, whenever the sample or the factors change."""
        objective, layout = self.objective, self.objective.layout
        self._product_work = product_work
        self.product_work = product_work + 5 * objective.vector_work  # with the vector operations of a step
        solves = SOLVE_WORK * layout.classes * self.width**2 if self.blocks else 0
        turns = 2 * layout.classes * layout.features**2 * self.rotates
        self.preconditioner_work = 3 * objective.vector_work + solves + turns
        self._step_work = self.product_work + self.preconditioner_work
        self.is_cheap = self._step_work < CHEAP_WORK
        # Whether steps on the sample are cheap enough to be worth more than steps on the objective.
        self.repays_solving = not (self._thin or self.rotates) and (
            self._step_work < NEWTON_SHARE * objective.pass_work
            or (self.is_cheap and (self.blocks > 0 or layout.size < FEW_PARAMETERS))
        )

    # -- Samples

    def quota(self) -> Quota:
        objective = self.objective
        metric = leverage_metric(objective, self.penalty)
        return Quota(
            self._entries,
            self._balance.astype(objective.dtype),
            self._rate,
            metric,
            self._most_rows,
            self._on_cluster,
        )

    def enlarge(self) -> None:
        """Draw more entries from now on."""
        self._entries = min(2 * self._entries, MOST_ENTRIES)

    def sample_everything_if_affordable(self) -> None:
        """So that an estimate of the gap misses no row. Outliers make that worth any cost."""
        objective = self.objective
        entries = objective.rows * objective.layout.classes
        if (
            len(objective.far)
            or product_work(objective.row_size, entries, objective.rows) < WHOLE_SAMPLE_WORK
        ):
            self._entries = max(self._entries, min(entries, MOST_ENTRIES))

    def is_sample_due(self, value: float) -> bool:
        """Whether as much work has been done on the old sample as a new one costs."""
        objective = self.objective
        cost = objective.pass_work + 2 * self._product_work + 12 * objective.vector_work + CHEAP_WORK
        cost += self.rotates * objective.rows * objective.layout.features**2
        if not self.repays_solving:
            cost *= ROTATED_WAIT if self.rotates else 1
            cost *= PRECONDITIONER_WAIT
        return self._since_sample >= cost * (1 if value < UNCHANGED * self._sampled_value else UNCHANGED_WAIT)

    def note_sample(self, hessian: Hessian, value: float) -> None:
        self._rate = hessian.rate
        self._cost_steps(hessian.work + 2 * costs.PYTHON_WORK)
        self._since_sample, self._sampled_value = 0.0, value
        by_class = hessian.by_class
        self._mean = float(by_class.mean())
        # Below this curvature the penalty outweighs a class's Hessian, so it needs no more entries.
        floor = self.penalty.l2 / max(self.objective.total_spread, TINY) + LEAST_BALANCE * self._mean + TINY
        self._balance = np.maximum((self._mean + floor) / (by_class + floor), 1)

    def spares_first_sample(self, by_class: Array, value: float) -> bool:
        """Whether the known curvature at zero weights will do. It will not if correlations are needed."""
        objective, (features, classes, *_) = self.objective, self.objective.layout
        self._mean = float(by_class.mean())
        # With fewer rows than weights, most of this curvature fades as the rows are fitted.
        lasting = min(1.0, objective.rows / (classes * features + 1))
        fits = features**2 * objective.dtype.itemsize < FACTOR_BYTES
        if self._is_ill_conditioned(lasting) and fits and not self.rotates:
            return False
        rows = min(objective.rows, self._entries)
        entries = min(rows + self._entries, objective.rows * classes)
        self._cost_steps(product_work(objective.row_size, entries, rows))
        self._since_sample, self._sampled_value = 0.0, value
        return True

    # -- The preconditioner

    def ridge(self, damping: float) -> Ridge:
        """The L2 penalty, and damping by a share of the mean curvature."""
        share = damping * self._mean * self._independence + LEAST_CURVATURE
        return Ridge(self.penalty.l2, share, self.objective.reaches)

    def first_ridge(self) -> Ridge:
        if self.rotates:
            return Ridge(self.penalty.l2, self._mean, None)
        return self.ridge(1.0 if self.objective.layout.sparse else EXTRA_DAMPING)

    def scaling_ridge(self, damping: float, blocks: int) -> Ridge:
        """For a preconditioner with so many blocks. Costly factors are used long after the damping fades."""
        if self.rotates:
            return Ridge(self.penalty.l2, damping * self._mean * ROTATED_DAMPING + LEAST_CURVATURE, None)
        if blocks:
            ridge = self.ridge(damping * (bool(self.blocks) and self.is_cheap))
            least = 0 if self.penalty.strength else UNPENALISED_RIDGE * self._mean
            return ridge._replace(damping=max(ridge.damping, least))
        return self.ridge(damping * EXTRA_DAMPING if self.repays_solving else damping)

    def _is_ill_conditioned(self, lasting: float = 1.0) -> bool:
        return self._mean * lasting * self.objective.total_spread > ILL_CONDITIONED * self.penalty.l2

    def picking(self, blocks: int) -> Picking:
        few = self.objective.layout.features <= FEW_FEATURES
        return Picking(blocks, factor_rows(self.width), SPARE_ROWS * blocks if few else 1.0)

    def blocks_due(self, entries: int, sparing: bool) -> int:
        """Correlation matrices to build now: one for each class once as much work has been done without.

        `sparing` keeps those of each class, unless they are cheap.
        """
        objective, features, classes = self.objective, self.width, self.objective.layout.classes
        if (sparing and self.blocks > 1 and not self.is_cheap) or not (
            self.blocks or self._is_ill_conditioned()
        ):
            return 0

        def work(rows: float) -> float:
            return features**2 * (min(factor_rows(self.width), rows) / 2 + features / 3)

        each, allowed = classes * work(entries / classes), objective.pass_work + ITERATION_WORK
        fits = classes <= self._most_blocks
        if self.penalty.l1:  # they are built anew whenever a weight reaches or leaves zero
            return classes if fits and each < allowed else 0
        if fits and each * (ROTATED_WAIT if self.rotates else 1) < max(
            self._since_factors, CLASS_FACTOR_PASSES * allowed
        ):
            return classes
        if self.rotates:
            return 0
        worth = max(self._since_factors, 0 if self.blocks else SHARED_FACTOR_PASSES * allowed)
        return int(self._most_blocks >= 1 and work(entries) < worth and not (self.blocks and fits))

    def note_factors(self, blocks: int, independence: float) -> None:
        self.blocks, self._independence = blocks, independence
        self._cost_steps(self._product_work)
        if blocks > 1 or self.objective.layout.classes > self._most_blocks:
            self._since_factors = 0.0

    # -- Inner solves

    @property
    def suits_coordinates(self) -> bool:
        """Sparse data has thousands of weights on the edge of zero, and each touches few rows."""
        few = self._entries * self.objective.stored_per_row < MOST_LISTED_VALUES
        return bool(self.penalty.l1) and self.objective.layout.sparse and not self.blocks and few

    def most_solve_steps(self, closely: bool) -> float:
        least = (
            CHEAP_SOLVE_STEPS
            if self.is_cheap or closely
            else L1_SOLVE_STEPS
            if self.penalty.l1
            else SOLVE_STEPS
        )
        return max(least, SOLVE_PASSES * self.objective.pass_work / self._step_work)

    @property
    def least_eigenvalue(self) -> float:
        """What the preconditioned Hessian's eigenvalues are taken to exceed. Where steps are cheap, less."""
        if self.is_cheap:
            return 1e-10
        if not (self.blocks or self.rotates):
            return 1e-5 if self.penalty.l1 else 1e-8
        return 1e-3 if self.blocks > 1 else 1e-4


class Phase(enum.Enum):
    COMPILED = "compiled"  # a clean problem that is small, or has two classes
    EARLY = "early"  # the objective is falling fast: L-BFGS
    MAIN = "main"  # L-BFGS, or Newton's method on the sample where that is cheap
    CAREFUL = "careful"  # a hard problem: Newton's method, solved closely, on a fresh and growing sample
    NEWTON = "Newton"  # on the exact Hessian


class Verdict(enum.Enum):
    """Why a descent is over."""

    PROVED = enum.auto()
    ESTIMATED = enum.auto()
    FADING = enum.auto()  # the gap is small, but scores go on growing
    STALLED = enum.auto()
    NEEDS_CARE = enum.auto()  # the compiled descent has faltered
    NEEDS_NEWTON = enum.auto()
    NEEDS_FLOAT64 = enum.auto()
    TOO_MANY = enum.auto()  # parameters for the exact Hessian


def quasi_newton_steps(objective: ScaledObjective, penalty: Penalty) -> int:
    """How many may follow an exact step. Under L1 or with outliers, the Hessian changes too abruptly."""
    if penalty.l1 or not penalty.l2 or len(objective.far):
        return 0
    size = (objective.layout.features + 1) * objective.layout.classes
    return int(min(_hessian_work(objective, size) / objective.pass_work, MOST_QUASI_STEPS))


class NewtonWatch:
    """Whether steps on the exact Hessian still lead anywhere."""

    def __init__(self, value: float, tol: float) -> None:
        self._value, self._tol, self._idle = value, tol, 0

    def has_stalled(self, moved: bool, value: float) -> bool:
        self._idle += 1
        if value < (1 - self._tol) * self._value:
            self._value, self._idle = value, 0
        return not moved or self._idle > NEWTON_PATIENCE


class StepPlan(NamedTuple):
    """How to take a step."""

    newton: bool
    length: float  # the first to try


class Schedule:
    """The course of one descent: its phase, its damping, and when its gap is estimated."""

    def __init__(self, budget: Budget, tol: float, value: float, cold: bool) -> None:
        self._budget, self.tol, self._values = budget, tol, [value]
        self.phase = Phase.EARLY if cold else Phase.MAIN
        self.stale = True  # whether the preconditioner is unfit for the next step
        self._sampled = False
        self._length, self._caution = FIRST_LENGTH if cold else 1.0, 1.0
        self.fall = 1.0 if cold else WARM_FALL  # that the last step predicted, over the objective
        self._estimate_below = float(ESTIMATED)  # a fall, in units of tol
        self._estimated_value = self._least_gap = math.inf
        self.stalls = self.drifts = 0
        self._tried_bound, self._overtime_from = math.inf, math.inf

    @property
    def damping(self) -> float:
        """As a share of the curvature. It keeps steps to where the sample holds, and fades with the gap."""
        return self._caution * math.sqrt(min(self.fall, 1.0))

    @property
    def careful(self) -> bool:
        return self.phase is Phase.CAREFUL

    def _wants_newton(self) -> bool:
        budget = self._budget
        # Under L1, a step through correlations is of no use unless it keeps the signs.
        if self.careful or (budget.penalty.l1 and (budget.blocks or len(self._values) > PATIENCE)):
            return True
        return self.phase is Phase.MAIN and (budget.repays_solving or budget.suits_coordinates)

    def begin_step(self) -> bool:
        """Move on to the next phase if it is time, and say whether the step needs a new sample."""
        budget, values = self._budget, self._values
        if (
            self.phase is Phase.EARLY
            and len(values) > 3
            and not values[-3] - values[-1] > 2 * EARLY_FALL * values[-1]
        ):
            self.phase = Phase.MAIN
        patience: float = PATIENCE if budget.is_cheap else LONG_PATIENCE
        if budget.rotates:
            patience = PATIENCE if self.fall < ROTATED_FALL else math.inf
        if len(values) > patience:
            self.phase = Phase.CAREFUL
        due = budget.is_sample_due(values[-1])
        if self._wants_newton():
            due = due or bool(budget.penalty.l1) or self.careful or not self._sampled
        elif self.phase is Phase.EARLY and (budget.repays_solving or budget.is_cheap):
            due = False  # Newton's steps will draw their own
        if self.careful and len(values) % GROWTH_PERIOD == 0:
            budget.enlarge()
        self._sampled |= self.stale or due
        return self.stale or due

    @property
    def trusts_old_pairs(self) -> bool:
        """After a new sample. L-BFGS's pairs tell of older curvature, which only a rough inverse needs."""
        return not (self._budget.repays_solving or self.careful)

    def plan(self) -> StepPlan:
        length, self._length = self._length, 1.0
        return StepPlan(self._wants_newton(), length)

    def note_move(self, step: Accepted, value: float) -> None:
        self._values.append(value)
        self.fall = -step.first_slope / 2 / max(value, TINY)

    def end_step(self, plan: StepPlan, step: Accepted | None) -> None:
        """Damp more after a step that failed, was cut short or overshot, and less after a timid one."""
        self.stale = step is None
        if step is None:
            self._caution = min(max(FAILED_CAUTION * self._caution, 1.0), MOST_CAUTION)
        elif plan.newton or not (self._budget.repays_solving or self._budget.is_cheap):
            slope, (least, most) = step.last_slope / step.first_slope, CAUTION_RISE
            if step.length < plan.length or (plan.newton and slope < OVERSHOT and not self.careful):
                rise = min(max(CUT_SHARE * plan.length / step.length, least), most)
                self._caution = min(self._caution * rise, MOST_CAUTION)
            elif slope > TIMID:
                self._caution /= CAREFUL_CAUTION_FALL if self.careful else CAUTION_FALL

    @property
    def wants_bound(self) -> bool:
        return self.fall < BOUND_FALL * self.tol

    def tries_bound(self, likely: float) -> bool:
        """Whether a bound of about this size is worth proving. After a failure it must first halve."""
        worth = (
            likely <= min(ESTIMATED * self.tol, self._tried_bound / 2)
            and self._budget.objective.layout.classes <= MOST_LISTED
        )
        self._tried_bound = likely if worth else self._tried_bound
        return worth

    @property
    def falters(self) -> bool:
        return self.stale or len(self._values) > PATIENCE

    def outgrows_sample(self, likely: float) -> bool:
        """Whether an exact Hessian will be needed in any case, and costs no more than the steps so far."""
        objective, near = (
            self._budget.objective,
            self.wants_bound and LOOSE_BOUND * self.fall < likely < math.inf,
        )
        if not (near and has_few_parameters(objective)) or self._budget.penalty.l1:
            return False
        work = _hessian_work(objective, (objective.layout.features + 1) * objective.layout.classes)
        return work < max(self._budget.spent, AFFORDABLE_WORK)

    def affords_newton(self, size: int) -> bool:
        """With few parameters it always does. Under L1 a short list will do, if cheap or much needed."""
        objective = self._budget.objective
        needed = self.stalls > 0 and (self.careful or len(objective.far) > 0)
        return (
            has_few_parameters(objective)
            or needed
            or _is_affordable(objective, _hessian_work(objective, size))
        )

    def gives_way(self, size: int, likely: float) -> bool:
        """Cheap steps may still bring the penalty's bound within reach, for half the work of a Hessian."""
        budget = self._budget
        self._overtime_from = min(self._overtime_from, budget.spent)
        overtime = budget.spent - self._overtime_from + ITERATION_WORK / 10
        spent = self.stale or self.fall < LEAST_TOL[budget.objective.dtype.itemsize]
        return spent or not likely < math.inf or overtime > _hessian_work(budget.objective, size) / 2

    @property
    def wants_estimate(self) -> bool:
        return self.stale or not self.fall > self._estimate_below * self.tol

    def note_large_gap(self, gap: float) -> None:
        """An estimate has found this relative gap, which is too large."""
        falling = self._values[-1] < (1 - PROGRESS * self.tol) * self._estimated_value
        self.stalls = 0 if falling or gap < self._least_gap / 2 else self.stalls + 1
        self._estimated_value = self._values[-1]
        self._least_gap = self._least_gap if self.stalls else gap
        self._estimate_below = ESTIMATED * min(1.0, max(self.fall / max(gap, self.tol), MOST_DELAY))
