"""The thresholds and choices of dual ascent."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastsoftmax.kernels.fitting.algebra import TINY
from fastsoftmax.kernels.fitting.dual_shares import MOST_SLICES, TILE_ROWS
from fastsoftmax.kernels.fitting.visits import run_credit, run_draw
from fastsoftmax.kernels.runtime import costs, cpu
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import plan
from fastsoftmax.support.arrays import Array

# -- The metric

# No feature may give the rows more than MOST_SHARE of their stiffness, or EVEN_SHARES / features if that is
# more.
MOST_SHARE, EVEN_SHARES = 1 / 20, 4
# Sparse rows' common columns are held back further if that makes batches HELD_GAIN times as large. It slows
# those columns unless the rows are many and the penalty leaves the load at 1. So their share is HELD_ROWS
# over the rows, but at least LEAST_SHARE.
HELD_GAIN, HELD_ROWS, LEAST_SHARE = 2, 1000, 1 / 80
# A row's load is its stiffness times its curvature. Their mean starts at 1, and stays under this.
MOST_LOAD = 6.0
# A strong penalty keeps the load under 1. The bias and any features that are held back then get the metric of
# a load of at least this, or they would stall.
LEAST_LOAD = 0.1
# The load is steered so that the rows' divergence is BALANCE times the proximal term. It follows the fourth
# root of their ratio, by at most a factor of MOST_STEERING in an epoch.
BALANCE, MOST_STEERING = 12.0, 1.25
# Momentum piles up what sweeps leave undone. It is cut if the divergence has not fallen in this many epochs.
LAG = 3

# -- Rows and batches

# Every row is visited in at least this share of the epochs.
LEAST_VISITS = 0.2
LEAST_BATCH, MOST_BATCH = 4, 256
# Each slice of the features costs a partial sum for every score. So a dense slice has at least SLICE_VECTORS,
# and n slices need a mean sparse row of SLICE_VALUES × n² values.
SLICE_VECTORS, SLICE_VALUES = 24, 2
# Rows of a shuffled copy are visited in runs of 2**RUN_BITS, so that memory is read in order.
RUN_BITS = 5

# Threads take a microsecond or two to pass a batch's scores and changes between them. So a batch of sparse
# rows grows until it reads BATCH_LINES lines of LINE_CLASSES weights, counting ROW_LINES more for each row.
BATCH_LINES, ROW_LINES, LINE_CLASSES = 8192, 16, 16
# But its rows may together give one direction only a load of CROWD, and be only a share of all.
CROWD, MOST_BATCH_SHARE = 2.5, 1 / 64
# Columns that this share of the rows store are centred, by the mean of a sample of the rows.
COMMON_DENSITY, SAMPLE_ROWS = 1 / 32, 1024
# The rows' lengths are not centred, so a column counts as keeping at least this much of its mean square.
LEAST_SPREAD = 1 / 20
# Of the power iteration that finds the most crowded direction.
POWER_STEPS = 6

# -- Progress

# A proof is tried once it would give about PROOF_TOLS × tol. After a failure, the gap must first fall by a
# factor of RETRY_FALL.
PROOF_TOLS, RETRY_FALL = 3, 3
# The objective is measured after this many epochs, which make an iteration.
ITERATION_EPOCHS = 8
# Dual ascent gives way to other steps unless PATIENCE epochs shrink the gap by a factor of PATIENT_FALL.
PATIENCE, PATIENT_FALL = 50, 3
# The epochs needed grow as √(metric / L2 penalty), while factors of a dense Hessian do as well at any
# penalty. So dual ascent also gives way once that ratio has settled above WEAK_PENALTY. It gives way above
# MILD_PENALTY if the summed loss is over LASTING_LOSS for each parameter, for the Hessian then changes little
# and one factor lasts.
WEAK_PENALTY, MILD_PENALTY, LASTING_LOSS = 200, 10, 3


def count_slices(objective: ScaledObjective, itemsize: int) -> int:
    """Into how many parts the features are cut, for threads to own."""
    if objective.layout.sparse:
        most = math.sqrt(objective.stored_per_row / SLICE_VALUES)
    else:
        most = math.ceil(objective.layout.features / cpu.lanes_of(itemsize)) / SLICE_VECTORS
    return min(1 << int(math.log2(max(most, 1))), MOST_SLICES)


def copies_rows(objective: ScaledObjective, itemsize: int, slices: int) -> bool:
    """Whether X is sparse, and the budget has room for a copy of it and its targets."""
    if not objective.layout.sparse:
        return False
    index_size = objective.data.X.indices.itemsize
    row_bytes = objective.stored_per_row * (itemsize + index_size) + slices * index_size
    for by_class in (objective.data.targets.soft.data, objective.data.targets.offsets):
        row_bytes += 0 if by_class is None else by_class[0].nbytes
    return plan.fits_dual_budget(objective, itemsize, objective.rows * row_bytes)


def first_batch(objective: ScaledObjective, crowding: float) -> int:
    """Rows that step side by side get in each other's way, but less so the more classes they spread over.

    `crowding` is the part of sparse rows' load that lies along one direction.
    """
    spread = int(math.sqrt(1 / objective.shares.max()))
    batch = TILE_ROWS * spread
    if objective.layout.sparse:
        lines = (objective.stored_per_row + ROW_LINES) * math.ceil(objective.layout.classes / LINE_CLASSES)
        wanted = min(
            BATCH_LINES / lines, CROWD * spread / max(crowding, TINY), MOST_BATCH_SHARE * objective.rows
        )
        batch = max(batch, int(wanted / TILE_ROWS) * TILE_ROWS)
    return min(batch, MOST_BATCH)


class Motion(NamedTuple):
    """What an epoch has shown."""

    load: float  # the rows' mean
    divergence: float  # of the rows' probabilities from those that the weights give
    moved: float  # the proximal term
    onward: float  # negative if the sweep has undone some of the extrapolation


class Metric:
    """A large metric lets one sweep solve the proximal problem, and a small one lets that solution go far.

    Its shape is the size of each feature's stored values. Its scale follows the rows' curvature.
    """

    def __init__(
        self, objective: ScaledObjective, spreads: Array, ridges: Array, loss: float, most_share: float
    ) -> None:
        """The spreads are about the centre that the steps use."""
        sizes = np.sqrt(objective.spreads / np.maximum(objective.densities, TINY))
        usual = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
        plain = shape = np.where(sizes > 0, sizes / usual, 1.0)
        for _ in range(4):  # holding some features back lowers the total, and so the limit
            most = float((spreads / shape).sum()) * max(most_share, EVEN_SHARES / len(spreads)) or 1.0
            shape = np.maximum(plain, spreads / most)
        self.shape = np.append(shape, 1 / most)  # the bias is a column of ones that is held at the limit
        self._least = float(np.median(ridges[:-1]))
        self._load, self._steps = 1.0, 0
        self._divergences: list[float] = []
        self._scales: list[float] = []
        curvature = -math.expm1(-loss) / (1 + objective.data.targets.sigmoid)
        scale = float((spreads / shape).sum()) * curvature / objective.rows
        # Below the penalty, the scale acts only on the features that are held back, and on the bias.
        self._floor = max(min(self._least, scale / LEAST_LOAD), plan.LEAST_CURVATURE)
        self._set(scale)
        self.first_load = scale / self.scale

    def _set(self, scale: float) -> None:
        self.scale = max(scale, self._floor)
        self._scales.append(self.scale)

    def favours_factors(self, objective: ScaledObjective, loss: float) -> bool:
        features, classes, sparse, *_ = objective.layout
        fit = classes * features**2 * objective.dtype.itemsize < plan.FACTOR_BYTES
        if sparse or not fit or len(objective.far):  # far columns would take a whole Hessian
            return False
        ratio = self._scales[-1] / self._least
        if objective.rows * loss > LASTING_LOSS * features * classes:
            return bool(ratio > MILD_PENALTY)
        # The metric of rows that can be separated starts high too, but keeps falling.
        has_settled = len(self._scales) > ITERATION_EPOCHS and self._scales[-1] > self._scales[-1 - LAG] / 2
        return has_settled and bool(ratio > WEAK_PENALTY)

    def adapt(self, motion: Motion) -> float:
        """Change the scale, and return the anchor's momentum."""
        steering = (BALANCE * motion.moved / max(motion.divergence, TINY)) ** (1 / 4)
        self._load = min(self._load * min(max(steering, 1 / MOST_STEERING), MOST_STEERING), MOST_LOAD)
        self._set(self._scales[-1] * motion.load / self._load)
        self._steps = 0 if motion.onward < 0 else self._steps + 1
        self._divergences.append(motion.divergence)
        if len(self._divergences) > ITERATION_EPOCHS and motion.divergence > self._divergences[-1 - LAG]:
            self._steps //= 2
        return max(self._steps - 1, 0) / (self._steps + 2)


def first_metric(
    objective: ScaledObjective, spreads: Array, ridges: Array, loss: float, crowding: Callable[[Array], float]
) -> tuple[Metric, int]:
    """The metric to start with, and the size of a batch that suits it."""

    def with_share(share: float) -> tuple[Metric, int]:
        metric = Metric(objective, spreads, ridges, loss, share)
        crowded = crowding(np.maximum(metric.scale * metric.shape, ridges))
        return metric, first_batch(objective, crowded * metric.first_load)

    (metric, batch), share = with_share(MOST_SHARE), max(HELD_ROWS / objective.rows, LEAST_SHARE)
    may_hold = share < MOST_SHARE and metric.first_load >= 1
    if may_hold and first_batch(objective, 0.0) >= HELD_GAIN * batch:
        held, larger = with_share(share)
        if larger >= HELD_GAIN * batch:
            return held, larger
    return metric, batch


class Visits:
    """Which rows an epoch takes. Those that are well fitted have little to give, and take turns."""

    def __init__(self, count: int, is_shuffled: bool) -> None:
        self._random, self._run_bits = np.random.default_rng(0), RUN_BITS if is_shuffled else 0
        self._credits, self._order = 1 + self._random.random(count), np.empty(count, np.int64)
        self._work = count * 8 * costs.MEMORY_WORK

    def note(self, activity: Array, used: Array | None) -> tuple[float, float]:
        """Return the rows' summed load and divergence. One with the mean of either is always visited."""
        count, limits = len(self._credits), (plan.LEAST_CURVATURE, LEAST_VISITS)
        return run_credit[activity.dtype](team_for(self._work), activity, used, count, *limits, self._credits)

    def draw(self) -> Array:
        """Positions, in an array that the next draw overwrites."""
        key = int(self._random.integers(1 << 62))
        credits, team = self._credits, team_for(self._work)
        return self._order[: run_draw[FLOAT64](team, credits, len(credits), key, self._run_bits, self._order)]


class Headway:
    """When to measure, to try a proof, and to give up; by about what a proof would give after each epoch."""

    def __init__(self, tol: float, batch: int, first_order: bool) -> None:
        """A bound of first order falls as the root of the true gap does."""
        self._fall = math.sqrt(PATIENT_FALL) if first_order else PATIENT_FALL
        self._tol, self._wanted, self.batch = tol, PROOF_TOLS * tol, batch
        self._gaps, self._value = [math.inf], math.inf

    def note_epoch(self, gap: float) -> None:
        self._gaps.append(gap)

    @property
    def wants_proof(self) -> bool:
        return self._gaps[-1] <= self._wanted

    def note_failed_proof(self) -> None:
        self._wanted = self._gaps[-1] / RETRY_FALL

    @property
    def wants_measure(self) -> bool:
        return len(self._gaps) % ITERATION_EPOCHS == 2  # the first epoch too

    def note_value(self, value: float) -> None:
        """If the objective has risen, the rows of a batch have been in each other's way."""
        if not value < self._value * (1 + self._tol):
            self.batch = max(self.batch // 2, LEAST_BATCH)
        self._value = value

    @property
    def has_stalled(self) -> bool:
        recent, earlier = self._gaps[-PATIENCE:], self._gaps[:-PATIENCE]
        return bool(earlier) and not min(recent) < min(earlier) / self._fall
