"""How much curvature is sampled and factorised, and when."""

import math

import numpy as np

from fastsoftmax.kernels.fitting.algebra import TINY
from fastsoftmax.kernels.fitting.correlations import SOLVE_WORK
from fastsoftmax.kernels.fitting.scaling import Ridge
from fastsoftmax.kernels.operands.layout import padded
from fastsoftmax.problem.hessian.drawing import Quota
from fastsoftmax.problem.hessian.sampled import Picking, SampledHessian, moments_work
from fastsoftmax.problem.objective import Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.support.arrays import Array


class Budget:
    """How much curvature is sampled and factorised, and when. It lasts for a path of fits."""

    def __init__(self, objective: ScaledObjective, penalty: Penalty) -> None:
        self.objective, self.penalty, layout = objective, penalty, objective.layout
        useful = schedule.ENTRIES_PER_PARAMETER * (layout.features + 1) * layout.classes
        cheap = objective.rows * max(schedule.SHARE_OF_SCORES * layout.classes, schedule.SHARE_OF_ROWS)
        self._entries = min(max(min(useful, cheap), schedule.LEAST_ENTRIES), schedule.MOST_ENTRIES)
        self._balance = 1 / np.maximum(objective.shares * layout.classes, schedule.LEAST_BALANCE)
        self._rate = 1.0
        self._since_sample, self._since_factors = math.inf, 0.0  # work
        self.spent, self._sampled_value = 0.0, math.inf
        self._independence = 1.0  # the share of a feature's spread that the others do not explain
        self.blocks = 0  # of correlations, in the preconditioner
        self._most_rows = (
            math.inf if objective.data.in_memory else max(schedule.COPIED_BYTES / objective.row_bytes, 1)
        )
        thin = (
            min(objective.rows, self._entries) > self._most_rows
            and self._most_rows < schedule.THIN_ROWS * layout.size
        )
        fitting = schedule.FACTOR_BYTES // ((layout.features + 16) ** 2 * objective.dtype.itemsize)
        self._most_blocks = min(fitting, 1) if thin else fitting
        self._mean = float(objective.first_curvatures.mean())  # of one class's bias
        self._solve_work = SOLVE_WORK * layout.classes * layout.features**2  # with factors
        self._whole_pass_work = objective.pass_work + schedule.ITERATION_WORK / 10
        self._has_cheap_solves = self._solve_work < schedule.FACTOR_SOLVE_PASSES * self._whole_pass_work
        self._factors = None if objective.factors is None else padded(objective.factors, objective.dtype)
        self._moments_work = 0.0

    # -- Costs

    def spend(self, work: float) -> None:
        self.spent += work
        self._since_sample += work
        self._since_factors += work

    @property
    def preconditioner_work(self) -> float:
        return 3 * self.objective.vector_work + (self._solve_work if self.blocks else 0)

    # -- Samples

    def quota(self) -> Quota:
        objective = self.objective
        metric = schedule.leverage_metric(objective, self.penalty)
        return Quota(
            self._entries,
            self._balance.astype(objective.dtype),
            self._rate,
            metric,
            self._most_rows,
        )

    def sample_everything(self) -> None:
        """For a preconditioner that serves many products with every row, beside which a sample is cheap."""
        entries = self.objective.rows * self.objective.layout.classes
        self._entries = max(self._entries, min(entries, schedule.MOST_ENTRIES))

    def is_sample_due(self, value: float) -> bool:
        """Whether enough work has been done with the old sample to repay a new one."""
        objective = self.objective
        cost = (
            objective.pass_work + 2 * self._moments_work + 12 * objective.vector_work + schedule.SAMPLE_WORK
        )
        has_changed = value < schedule.UNCHANGED * self._sampled_value
        return self._since_sample >= cost * (
            schedule.CHANGED_WAIT if has_changed else schedule.UNCHANGED_WAIT
        )

    def note_sample(self, hessian: SampledHessian, value: float) -> None:
        self._rate = hessian.rate
        self._moments_work = hessian.work
        self._since_sample, self._sampled_value = 0.0, value
        by_class = hessian.by_class
        self._mean = float(by_class.mean())
        # Below this curvature the penalty outweighs a class's Hessian, so it needs no more entries.
        floor = (
            self.penalty.l2 / max(self.objective.total_spread, TINY)
            + schedule.LEAST_BALANCE * self._mean
            + TINY
        )
        self._balance = np.maximum((self._mean + floor) / (by_class + floor), 1)

    def spares_first_sample(self, by_class: Array, value: float) -> bool:
        """Whether the known curvature at zero weights will do. It will not if correlations are needed."""
        objective, (features, classes, *_) = self.objective, self.objective.layout
        self._mean = float(by_class.mean())
        # With fewer rows than weights, most of this curvature fades as the rows are fitted.
        lasting = min(1.0, objective.rows / (classes * features + 1))
        fits = features**2 * objective.dtype.itemsize < schedule.FACTOR_BYTES
        if self._is_ill_conditioned(lasting) and fits:
            return False
        rows = min(objective.rows, self._entries)
        entries = min(rows + self._entries, objective.rows * classes)
        self._moments_work = moments_work(objective.row_size, entries, rows)
        self._since_sample, self._sampled_value = 0.0, value
        return True

    # -- The preconditioner

    def ridge(self, damping: float) -> Ridge:
        """The L2 penalty, and damping by a share of the mean curvature."""
        share = damping * self._mean * self._independence + schedule.LEAST_CURVATURE
        return Ridge(self.penalty.l2, share, self.objective.reaches, self._factors)

    def first_ridge(self) -> Ridge:
        return self.ridge(1.0 if self.objective.layout.sparse else schedule.FIRST_DAMPING)

    def scaling_ridge(self, damping: float, blocks: int) -> Ridge:
        """For a preconditioner with so many blocks of correlations."""
        ridge = self.ridge(damping)
        if blocks and not self.objective.bounds(self.penalty):
            return ridge._replace(damping=max(ridge.damping, schedule.UNPENALISED_RIDGE * self._mean))
        return ridge

    def _is_ill_conditioned(self, lasting: float = 1.0) -> bool:
        return self._mean * lasting * self.objective.total_spread > schedule.ILL_CONDITIONED * self.penalty.l2

    def picking(self, blocks: int) -> Picking:
        few = self.objective.layout.features <= schedule.FEW_FEATURES
        return Picking(
            blocks,
            schedule.factor_rows(self.objective.layout.features),
            schedule.SPARE_ROWS * blocks if few else 1.0,
        )

    def _factor_work(self, rows: float) -> float:
        features = self.objective.layout.features
        return features**2 * (min(schedule.factor_rows(features), rows) / 2 + features / 3)

    def smooth_blocks(self, entries: int, uniform: bool) -> int:
        """Correlation matrices to build for a solve on every row, which costs many passes.

        One for all classes needs a `uniform` penalty.
        """
        classes = self.objective.layout.classes
        if not self._has_cheap_solves:
            return 0
        allowed = max(schedule.SOLVE_FACTOR_PASSES * self._whole_pass_work, self._since_factors)
        if classes <= self._most_blocks and classes * self._factor_work(entries / classes) < allowed:
            return classes
        shared = uniform and self._most_blocks >= 1 and self.blocks <= 1
        return int(shared and self._factor_work(entries) < allowed)

    def blocks_due(self, entries: int) -> int:
        """Correlation matrices to build now: one for each class once as much work has been done without."""
        objective, classes, work = self.objective, self.objective.layout.classes, self._factor_work
        is_needed = self.blocks or self._is_ill_conditioned()
        # Under L1 the factors would have to change whenever a weight reaches or leaves zero.
        if self.penalty.l1 or not (is_needed or self._has_cheap_solves):
            return 0
        each = classes * work(entries / classes)
        allowed = objective.pass_work + schedule.ITERATION_WORK if is_needed else 0
        fits = classes <= self._most_blocks
        if fits and each < max(self._since_factors, schedule.CLASS_FACTOR_PASSES * allowed):
            return classes
        worth = max(self._since_factors, 0 if self.blocks else schedule.SHARED_FACTOR_PASSES * allowed)
        return int(self._most_blocks >= 1 and work(entries) < worth and not (self.blocks and fits))

    def note_factors(self, blocks: int, independence: float) -> None:
        self.blocks, self._independence = blocks, independence
        if blocks > 1 or self.objective.layout.classes > self._most_blocks:
            self._since_factors = 0.0
