"""A descent whose iterations are one compiled call each, and which ends only by a proof.

It serves clean problems that are small or have two classes. Where it falters, the other descents go on.
"""

import functools
import math

import numpy as np

from fastsoftmax.data import scales
from fastsoftmax.data.spacing import spread_evenly
from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.fitting import sites
from fastsoftmax.kernels.fitting.algebra import TINY
from fastsoftmax.kernels.fitting.column_model import Transposed
from fastsoftmax.kernels.fitting.lasso import run_lasso_step
from fastsoftmax.kernels.fitting.pair_hessian import Support
from fastsoftmax.kernels.fitting.pairs import Candidates, run_roots
from fastsoftmax.kernels.fitting.scaling import Ridge, Scaling
from fastsoftmax.kernels.fitting.sites import Code, Fitting, Site, run_measure
from fastsoftmax.kernels.fitting.smooth import Inverse, run_factor, run_smooth_step
from fastsoftmax.kernels.operands.layout import aligned_zeros, lay_out
from fastsoftmax.kernels.operands.matrices import Order
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.problem.hessian.exact import whole_columns
from fastsoftmax.problem.hessian.preconditioner import Preconditioner
from fastsoftmax.problem.objective import Figures, Penalty
from fastsoftmax.problem.scaled_objective import ScaledObjective, refine
from fastsoftmax.solvers.base import Iterate, Task
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.lbfgs import LBFGS
from fastsoftmax.solvers.exact.schedule import Phase, Verdict, compiled
from fastsoftmax.solvers.exact.schedule.compiled import Pacing, Renewal, Watch
from fastsoftmax.solvers.exact.trace import Trace
from fastsoftmax.support.arrays import Array

_NO_SUPPORT = Support(0, 0, None, None, None)


class Stepper:
    """What a path keeps from one fit to the next."""

    method: str

    def __init__(self, objective: ScaledObjective, penalty: Penalty, most_candidates: float) -> None:
        self.objective, self._first_penalty = objective, penalty
        self._block = block = objective.data.first_block()
        self._most_spread, order = float(objective.spreads.max(initial=0.0)), block.rows.order
        if block.count > most_candidates:
            order = self._spaced(int(most_candidates))
        self._candidates = Candidates(order, order.length / block.count, None)
        self._gradients = objective.zeros(), objective.zeros()

    def _spaced(self, count: int) -> Order:
        """Rows from all over, with no period that a sorted table could share."""
        edges = np.arange(count + 1) * self._block.count // count
        places = edges[:-1] + (spread_evenly(0, count) * np.diff(edges)).astype(np.int64)
        return Order(self._block.row_numbers(places), count, True)

    @functools.cached_property
    def _ranked(self) -> Candidates:
        """With each one's leverage, so that no sample misses a rare column."""
        objective, order = self.objective, self._candidates.order
        metric = schedule.leverage_metric(objective, self._first_penalty)
        lengths = scales.row_lengths(self._block, order, metric, objective.dtype)
        lengths *= order.length / lengths.sum()
        return self._candidates._replace(importance=lengths)

    def begin(self, penalty: Penalty, tol: float, start: Array) -> tuple[Site, Site]:
        objective, block = self.objective, self._block
        self._team, self.rules = team_for(objective.pass_work), compiled.step_rules(tol, start.itemsize)
        self._fitting = Fitting(
            block.rows,
            block.targets,
            1 / objective.data.total_weight,
            objective.fit_bias,
            *objective.own_penalty(penalty)[1:3],
            objective.total_spread,
            self._most_spread,
            penalty.grouped,
            Code(run_measure.address(objective.dtype), run_roots.address(objective.dtype)),
        )
        first, second = np.zeros((2, sites.FIGURES))
        return Site(start, self._gradients[0], first), Site(objective.zeros(), self._gradients[1], second)

    def _measure_start(self, here: Site, penalty: Penalty) -> bool:
        """Say whether it has zero weights. A start that is worse than those is saturated, and is dropped."""
        cold = not here.parameters.any()
        self.objective.prepare_start(here.parameters, penalty)
        run_measure[here.parameters.dtype](self._team, self._fitting, here)
        if cold or here.figures[sites.OBJECTIVE] <= self.objective.saturated_value:
            return cold
        here.parameters.fill(0)
        return self._measure_start(here, penalty)

    def step(self, here: Site, there: Site, trace: Trace) -> float:
        """Step to `there`, and return the relative gap there; or here, if the step's length is 0."""
        raise NotImplementedError


class SmoothStepper(Stepper):
    method = "L-BFGS"

    def __init__(self, objective: ScaledObjective, penalty: Penalty) -> None:
        super().__init__(objective, penalty, compiled.MOST_CANDIDATES)
        self._memory = LBFGS(objective.layout.size, objective.dtype, compiled.lbfgs_pairs(objective))
        self._pacing, self._gap = Pacing(objective), math.inf

    def begin(self, penalty: Penalty, tol: float, start: Array) -> tuple[Site, Site]:
        here, there = super().begin(penalty, tol, start)
        self._pacing.begin_fit(self._fitting.l2)
        self._at_zero = self._measure_start(here, penalty)
        self._memory.forget()
        return here, there

    @functools.cached_property
    def _scaled(self) -> tuple[Preconditioner, Inverse]:
        scaler = Preconditioner(self.objective.layout, self.objective.dtype, self.objective.fit_bias)
        return scaler, Inverse(scaler.layout, scaler.whole, _NO_SUPPORT, None, schedule.MOST_SCALE)

    @functools.cached_property
    def _factored(self) -> Inverse:
        objective, layout = self.objective, self.objective.layout
        listed = whole_columns(np.arange(layout.features + objective.fit_bias), layout.classes)
        size = len(listed.columns)
        starts = np.searchsorted(listed.classes, np.arange(len(objective.shares) + 1))
        pitch = lay_out(size, 1, False, objective.dtype.itemsize).pitch
        support = Support(size, pitch, starts, listed.columns, listed.places(layout))
        factor = aligned_zeros((size + 4) * pitch, objective.dtype)
        return Inverse(layout, Scaling(None, None), support, factor, schedule.MOST_SCALE)

    def _rescale(self, here: Site) -> None:
        objective, (scaler, self._inverse) = self.objective, self._scaled
        ridge = Ridge(self._fitting.l2, schedule.LEAST_CURVATURE, objective.reaches)
        if self._at_zero and not objective.layout.sparse:
            scaler.assume(objective.spreads, objective.first_curvatures, ridge)
        else:
            self._block.sums(here.parameters, scaler.whole.means, self._fitting.scale, curvatures=True)
            scaler.recentre(objective.spreads, ridge)

    def _factorise(self, here: Site) -> None:
        self._inverse = inverse = self._factored
        jitter, team = compiled.HESSIAN_JITTER[here.parameters.itemsize], team_for(self._pacing.factor_work)
        run_factor[here.parameters.dtype](
            team,
            self._fitting,
            self._ranked,
            here.parameters,
            self._pacing.entries,
            jitter,
            inverse.support,
            inverse.factor,
        )
        self._memory.forget()

    def step(self, here: Site, there: Site, trace: Trace) -> float:
        memory, figures = self._memory, here.figures
        renewal = self._pacing.renewal(figures.item(sites.OBJECTIVE), figures.item(sites.PROMISED), self._gap)
        if renewal is Renewal.FACTOR:
            trace.timed("factorise", self._factorise, here)
        elif renewal is Renewal.SCALING:
            trace.timed("scale", self._rescale, here)
        self._at_zero = False
        product, self._gap = run_smooth_step[here.parameters.dtype](
            self._team,
            self._fitting,
            self._candidates,
            self.rules,
            self._inverse,
            memory.ring,
            memory.next,
            memory.pairs,
            here,
            there,
        )
        memory.keep(product)
        return self._gap


def _transposed(block: Block) -> Transposed:
    """A sparse block by columns: centred, and without its rows of weight 0."""
    X = computable(block.X if block.used is None else block.X[block.used]).tocsc()
    values = X.data = X.data.astype(np.float64, copy=False)
    if block.center is not None:
        values -= np.repeat(block.center[: X.shape[1]], np.diff(X.indptr))
    X.sum_duplicates()
    starts, positions, values = X.indptr.astype(np.int64), X.indices.astype(np.int32, copy=False), X.data
    if block.targets.sigmoid:
        return Transposed(starts, positions, values)
    rows = np.arange(block.count, dtype=np.int32)
    return Transposed(
        np.append(starts, X.nnz + len(rows)),
        np.append(positions, rows),
        np.append(values, np.ones(len(rows))),
    )


class LassoStepper(Stepper):
    method = "proximal Newton"

    def __init__(self, objective: ScaledObjective, penalty: Penalty) -> None:
        super().__init__(objective, penalty, math.inf)
        self._lassos, self._has_gradient = compiled.lasso_rules(objective, penalty.grouped), False
        self._transposed = Transposed(None, None, None)
        may_outgrow = (objective.layout.features + 1) * objective.layout.classes > self._lassos.most_matrix
        if may_outgrow and compiled.goes_by_columns(objective, penalty.grouped):
            self._transposed = _transposed(self._block)

    def begin(self, penalty: Penalty, tol: float, start: Array) -> tuple[Site, Site]:
        """Later fits of a path screen by the last one's gradient, and need not measure their start."""
        here, there = super().begin(penalty, tol, start)
        self._measured = not self._has_gradient
        if self._measured:
            self._measure_start(here, penalty)
        return here, there

    def step(self, here: Site, there: Site, trace: Trace) -> float:
        gap = run_lasso_step[here.parameters.dtype](
            self._team,
            self._fitting,
            self._ranked,
            self.rules,
            self._lassos,
            self._transposed,
            self._measured,
            here,
            there,
        )
        self._measured = self._has_gradient = True
        if there.figures[sites.LENGTH]:
            self._gradients = there.gradient, here.gradient
            if self._transposed.starts is not None:
                self._lassos = compiled.after_step(self._lassos, there.figures.item(sites.LENGTH))
        return gap


def stepper_for(objective: ScaledObjective, penalty: Penalty) -> Stepper:
    """The proof of an L1 fit needs float64's digits."""
    return LassoStepper(refine(objective), penalty) if penalty.l1 else SmoothStepper(objective, penalty)


class CompiledDescent:
    best: Iterate
    bound = math.inf  # on its f - f*, once that is proved

    def __init__(self, stepper: Stepper, task: Task, tol: float, trace: Trace) -> None:
        objective, penalty, start, *_ = task
        self._stepper = stepper
        self.truth, self._trace, self._watch = self._stepper.objective, trace, Watch()
        start = self.truth.adopt(objective, start)
        self._here, self._there = trace.timed("pass", self._stepper.begin, penalty, tol, start)

    def iterate(self) -> Verdict | None:
        trace, stepper = self._trace, self._stepper
        trace.methods.append(stepper.method)
        sweeps = self._here.figures.item(sites.SWEEPS)
        gap = trace.timed("step", stepper.step, self._here, self._there, trace)
        trace.length = length = self._there.figures.item(sites.LENGTH)
        if length:
            self._here, self._there = self._there, self._here
        figures = self._here.figures.tolist()
        trace.inner_steps = int(figures[sites.SWEEPS] - sweeps)
        self.best = Iterate(self.truth, self._here.parameters, Figures(*figures[:3]))
        trace.log(Phase.COMPILED.value, figures[sites.OBJECTIVE], gap)
        if gap <= stepper.rules.allowed:
            self.bound = max(gap, 0.0) * figures[sites.OBJECTIVE]
            return Verdict.PROVED
        stalled = self._watch.has_stalled(gap, figures[sites.PROMISED] / max(figures[sites.OBJECTIVE], TINY))
        return Verdict.NEEDS_CARE if stalled or not length else None
