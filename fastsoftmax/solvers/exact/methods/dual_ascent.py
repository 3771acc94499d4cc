"""Stochastic dual coordinate ascent (Shalev-Shwartz and Zhang, 2013), inside an accelerated proximal method.

Each row keeps residuals. With V their gradient, M a metric and λ the L2 penalty, the weights are
((M - λ) anchor - V) / M, shrunk by any L1 penalty. A sweep over the rows nearly minimises the objective plus
(M - λ) ‖weights - anchor‖² / 2. The anchor is then extrapolated, as in Catalyst (Lin, Mairal and Harchaoui,
2015). `plan/dual.py` chooses the metric, the rows and the size of a batch.
"""

import math
from contextlib import AbstractContextManager

import numpy as np

from fastsoftmax.kernels.fitting.algebra import TINY, team_of
from fastsoftmax.kernels.fitting.anchors import Anchors, run_compare, run_extrapolate
from fastsoftmax.kernels.fitting.dual_metric import MetricLines, MetricShape, run_metric
from fastsoftmax.kernels.fitting.dual_shares import Weights, run_settle
from fastsoftmax.kernels.fitting.dual_sweep import Sweep, run_sweep
from fastsoftmax.kernels.operands.layout import aligned_copy, padded
from fastsoftmax.kernels.operands.matrices import stored_matrix
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import FLOAT32, FLOAT64
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.problem.objective import Figures
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.methods.base import Method, Setting
from fastsoftmax.solvers.exact.methods.dual_bound import dual_bound
from fastsoftmax.solvers.exact.methods.dual_centring import CommonColumns
from fastsoftmax.solvers.exact.methods.dual_rows import SweptRows
from fastsoftmax.solvers.exact.plan import Route, Verdict, dual
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array

# For each feature: two divisions and a root, in float64.
_METRIC_WORK = 150


class DualAscent(Method):
    """Steps may be taken on a rounded copy of X, but only the true rows prove anything."""

    def _begin(self, start: Array, setting: Setting) -> None:
        truth, penalty = self._objective, self._penalty
        self._dtype = dtype = (
            FLOAT64 if plan.needs_float64(Route.DUAL, truth, penalty, self._tol) else FLOAT32
        )
        self._rows = SweptRows(truth, dtype)
        self._stepped = objective = self._rows.objective
        self._common = CommonColumns(objective)
        self._centring = self._common.for_sweeps(self._rows.slice_of, self._rows.slices, dtype)
        self._block, self._own_penalty = objective.data.first_block(), objective.own_penalty(penalty)
        self._ridges = np.append(objective.per_feature(self._own_penalty.l2), 0.0)
        self._residuals = np.zeros((objective.data.X.shape[0], objective.layout.classes), dtype)
        self._activity = np.zeros((objective.data.X.shape[0], 2), dtype)
        self._visits = dual.Visits(objective.rows, self._rows.is_copied)
        first = Point(objective, penalty, start := objective.adopt(truth, start), sloped=False)
        first.measure_start()
        self._keep(self._true_copy(start), first.iterate.figures)
        self._common.centre(objective.layout, start)
        self._anchors = Anchors(aligned_copy(start), aligned_copy(start))
        self._shape_metric()
        lines, slopes = self._lines, objective.zeros()
        sums = aligned_copy(start) if penalty.l1 else start
        self._weights = Weights(objective.layout, sums, start, lines.rates, lines.thresholds, penalty.grouped)
        if objective.layout.weights(start).any():  # with no rates, a sweep sets each row's residuals to p - t
            self._sweep(np.arange(objective.rows))
            slopes = self._prove()
        self._use_metric(self._metric.scale, 0.0)
        self._follow(slopes)

    def _shape_metric(self) -> None:
        """Choose the metric and the batch. The rates stay at zero until `_use_metric`."""
        objective, common, l1 = self._stepped, self._common, self._penalty.l1
        self._metric, batch = dual.first_metric(
            objective, common.spreads, self._ridges, self._loss, common.crowding
        )
        self._headway = dual.Headway(self._tol, batch, not self._penalty.l2)
        kinks = np.append(objective.per_feature(l1), 0.0) if l1 else None
        reliefs = np.append(objective.per_feature(1.0) ** -0.5, 0.0)
        self._shape = MetricShape(len(reliefs), self._metric.shape, self._ridges, kinks, reliefs)
        values, rates, thresholds, *others = (padded(0 * reliefs, self._dtype) for _ in range(7))
        self._lines = MetricLines(values, rates, thresholds if l1 else None, *others)

    def _keep(self, parameters: Array, figures: Figures) -> None:
        self.here, self._loss = Point(self._objective, self._penalty, parameters, sloped=False), figures.loss
        self.here.figures[: len(figures)] = figures

    def _true_copy(self, parameters: Array) -> Array:
        adopted = self._objective.adopt(self._stepped, parameters)
        return aligned_copy(adopted) if adopted is parameters else adopted

    def _uncentred(self) -> AbstractContextManager[Array]:
        return self._common.uncentred(self._stepped.layout, self._weights.parameters)

    def _use_metric(self, old_scale: float, momentum: float) -> None:
        team, lines = team_for(self._shape.length * _METRIC_WORK), self._lines
        run_metric[self._dtype](team, self._shape, old_scale, self._metric.scale, momentum, lines)
        lines.rates[self._shape.length - 1] *= self._objective.fit_bias

    def _follow(self, slopes: Array) -> None:
        """Set the weights from the residuals' gradient. This also clears what rounding has added to them."""
        weights, anchor, layout = self._weights, self._anchors.anchor, self._stepped.layout
        rates = weights.rates[: len(self._ridges)]
        self._stepped.feature_combine(weights.sums, 1 - self._ridges * rates, anchor, -rates, slopes)
        layout.bias(weights.sums)[:] = layout.bias(anchor) - rates[-1] * layout.bias(slopes)
        run_settle[self._dtype](team_of(anchor), weights)

    def _sweep(self, positions: Array) -> None:
        block, batch = self._block, self._headway.batch
        rows = self._rows.at(positions)
        scale = block.targets.weight_unit / self._objective.data.total_weight
        sweep = Sweep(
            batch, self._rows.slices, scale, self._centring, stored_matrix(self._residuals), self._activity
        )
        team = team_for(4 * batch * block.row_work)  # workers do not sleep between batches, so they cost less
        for first, end in costs.spans(len(positions), block.row_work, batch):
            run_sweep[self._dtype](team, rows, block.targets, self._weights, sweep, first, end)
        self._trace.inner_steps += 1
        self._trace.length += len(positions) / block.count

    def _motion(self) -> tuple[dual.Motion, float]:
        """What the last sweep has shown, and about what a proof would now give."""
        lines, penalty, value, loss = self._lines, self._own_penalty, self.here.value, self._loss
        moved, onward, squares, largest = run_compare[self._dtype](
            team_of(self._weights.sums), self._weights, self._anchors, lines.values, lines.slack
        )
        load, divergence = self._visits.note(self._activity, self._block.used)
        # The residuals' gradient misses the penalty's by the proximal term's, which a proof charges for.
        of_l2 = squares / (2 * penalty.l2) if penalty.l2 else math.inf
        of_l1 = (value - loss) * largest / penalty.l1 if penalty.l1 and value > loss else math.inf
        gap = (divergence + min(of_l2, of_l1) if moved else divergence) / max(value, TINY)
        return dual.Motion(load / self._block.count, divergence, moved / 2, onward), gap

    def _extrapolate(self, motion: dual.Motion) -> None:
        old_scale, momentum = self._metric.scale, self._metric.adapt(motion)
        self._activity[:, 0] *= old_scale / self._metric.scale  # the loads of rows that the next epoch skips
        self._use_metric(old_scale, momentum)
        run_extrapolate[self._dtype](team_of(self._weights.sums), self._weights, self._anchors, self._lines)

    def _measure(self) -> None:
        with self._uncentred() as parameters:
            figures = self._stepped.measure(parameters, self._penalty)
            if figures.objective < self.here.value:
                self._keep(self._true_copy(parameters), figures)
        self._headway.note_value(figures.objective)

    def _prove(self) -> Array:
        """Keep the weights if the residuals prove them. Return the residuals' gradient."""
        with self._uncentred() as stepped:
            parameters, slopes = self._true_copy(stepped), self._objective.zeros()
        figures, bound = dual_bound(
            self._objective, self._penalty, parameters, self._rows, self._residuals, slopes
        )
        if bound <= plan.BOUNDED * self._tol * figures.objective:
            self._keep(parameters, figures)
            self.bound = bound
        slopes = self._stepped.adopt(self._objective, slopes)
        self._common.centre_slopes(self._stepped.layout, slopes)
        return slopes

    def _run_epochs(self) -> float:
        """Until a proof or a measure of the objective. Return about what a proof would give."""
        timed, headway = self._trace.timed, self._headway
        while True:
            timed("sweep", self._sweep, self._visits.draw())
            motion, gap = self._motion()
            if not all(map(math.isfinite, motion)):
                return math.nan
            headway.note_epoch(gap)
            if headway.wants_proof:
                slopes = timed("proof", self._prove)
                if self.bound < math.inf:
                    return gap
                headway.note_failed_proof()
                self._follow(slopes)
            if is_last := headway.wants_measure:
                timed("pass", self._measure)
            timed("extrapolate", self._extrapolate, motion)
            if is_last:
                return gap

    @np.errstate(over="ignore", invalid="ignore")  # steps that overflow end the ascent
    def step(self) -> None:
        self.gap = 0.0 if self.bound < math.inf else self._run_epochs()

    def certify(self) -> Verdict | None:
        """The epochs have tried a proof if one was near."""
        if self.bound < math.inf:
            return Verdict.PROVED
        is_slow = not self._penalty.l1 and self._metric.favours_factors(self._objective, self._loss)
        has_failed = math.isnan(self.gap) or self._headway.has_stalled
        self.gap = math.inf if has_failed else self.gap
        return Verdict.GIVES_WAY if is_slow or has_failed else None
