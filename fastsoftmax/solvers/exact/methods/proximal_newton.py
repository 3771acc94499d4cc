"""Proximal Newton under L1, for clean rows in memory. Each step is one compiled call, in float64."""

import numpy as np

from fastsoftmax.kernels.drivers.blocks import Block
from fastsoftmax.kernels.drivers.gradient import run_pass
from fastsoftmax.kernels.fitting.algebra import TINY
from fastsoftmax.kernels.fitting.column_model import Transposed
from fastsoftmax.kernels.fitting.lasso import LassoPlan
from fastsoftmax.kernels.fitting.points import Fitting
from fastsoftmax.kernels.fitting.roots import empty_roots, run_roots
from fastsoftmax.kernels.fitting.screening import run_lasso_step
from fastsoftmax.kernels.runtime.compiler import FLOAT64
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.problem.scaled_objective import ScaledObjective
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.methods.base import Setting
from fastsoftmax.solvers.exact.methods.quick import QuickMethod
from fastsoftmax.solvers.exact.plan.proximal import aim, lasso_plan
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.support.arrays import Array


def _transposed(block: Block) -> Transposed:
    """A sparse block by columns: centred, and without its rows of weight 0."""
    X = computable(block.X if block.used is None else block.X[block.used]).tocsc()
    values = X.data = X.data.astype(np.float64, copy=False)
    if block.center is not None:
        values -= np.repeat(block.center[: X.shape[1]], np.diff(X.indptr))
    X.sum_duplicates()
    positions, values = X.indices.astype(np.int32, copy=False), X.data
    if not block.targets.sigmoid:  # a sigmoid's bias needs no column of ones
        positions = np.append(positions, np.arange(block.count, dtype=np.int32))
        values = np.append(values, np.ones(block.count))
    return Transposed(np.append(X.indptr.astype(np.int64), len(values)), positions, values)


def _plan_for(objective: ScaledObjective, grouped: bool) -> LassoPlan:
    steps = lasso_plan(objective, grouped)
    if plan.goes_by_columns(objective, grouped) and objective.parameter_count > steps.most_matrix:
        return steps._replace(X=_transposed(objective.data.first_block()))
    return steps


class ProximalNewton(QuickMethod):
    def _begin(self, start: Array, setting: Setting) -> None:
        """Later fits of a path screen by the last one's gradient, and need not measure their start."""
        objective, penalty, self._carried = self._objective, self._penalty, setting.carried
        self.here, block = Point(objective, penalty, start), objective.data.first_block()
        self._is_measured = self._carried.lasso is None or not objective.bounds(penalty)
        if self._carried.lasso is None:
            steps = _plan_for(objective, penalty.grouped)
        else:
            steps, self.here.gradient[:] = self._carried.lasso
        if self._is_measured:
            self.here.measure_start()
        self._plan, self._there = steps._replace(allowed=aim(objective) * self._tol), self.here.another()
        self._watch = plan.Watch(self._tol, plan.PATIENCE)
        self._fitting = Fitting(
            block.rows,
            block.targets,
            1 / objective.data.total_weight,
            objective.fit_bias,
            objective.own_penalty(penalty),
            plan.value_noise(objective),
            empty_roots(block.layout, block.count, FLOAT64),
            run_pass.address(FLOAT64),
            run_roots.address(FLOAT64),
        )

    def step(self) -> None:
        trace, before = self._trace, self.here.value if self._is_measured else np.inf
        arguments = self._fitting, self._plan, self._is_measured, self.here, self._there
        trace.length, trace.inner_steps, has_roots = trace.timed(
            "step", run_lasso_step[FLOAT64], team_for(self._objective.pass_work), *arguments
        )
        self._roots = self._fitting.roots.lines if has_roots else None
        self._is_measured, self._fall = True, 0.0
        if trace.length:
            self.here, self._there = self._there, self.here
            self._fall = max(before / max(self.here.value, TINY) - 1, TINY)
        self._carried.lasso = self._plan, self.here.gradient
