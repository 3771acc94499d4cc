"""L-BFGS, preconditioned by the curvature at a recent point. Under L1 it is OWL-QN."""

import math

from fastsoftmax.kernels.fitting.algebra import TINY, combine
from fastsoftmax.kernels.fitting.groups import run_level
from fastsoftmax.kernels.fitting.line_search import Probe
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.methods.base import Setting
from fastsoftmax.solvers.exact.methods.lbfgs import LBFGS
from fastsoftmax.solvers.exact.methods.orthant import Orthant
from fastsoftmax.solvers.exact.methods.quick import QuickMethod
from fastsoftmax.solvers.exact.plan import pacing
from fastsoftmax.solvers.exact.point import Point, line_search
from fastsoftmax.support.arrays import Array


class QuasiNewton(QuickMethod):
    _orthant: Orthant | None = None

    def _begin(self, start: Array, setting: Setting) -> None:
        objective, penalty = self._objective, self._penalty
        self._curvature = setting.carried.curvature_of(objective)
        self._curvature.begin_fit(penalty, self._trace, is_cold=not start.any())
        self.here = Point(objective, penalty, start)
        self.here.measure_start()
        self._there, self._direction = self.here.another(), objective.zeros()
        self._memory = LBFGS(objective.layout.size, objective.dtype, plan.lbfgs_pairs(objective))
        self._watch = plan.Watch(self._tol, plan.lbfgs_patience(objective))
        self._kinks = objective.vector_of(objective.per_feature(penalty.l1)[:, None]) if penalty.l1 else None

    def step(self) -> None:
        self._find_direction()
        self._search()

    def _find_direction(self) -> None:
        here, memory = self.here, self._memory
        if self._curvature.renew(here, self._watch.share_left) in pacing.REPLACE_PAIRS:
            memory.forget()
        self._slopes = here.gradient
        if self._kinks is not None:
            self._orthant = Orthant(here, self._kinks, self._curvature.diagonal)
            self._slopes = self._orthant.pseudo_gradient
        scale = min(memory.secant_scale(self._precondition), plan.MOST_SCALE)
        memory.direction(self._slopes, self._precondition, scale, self._direction)

    def _precondition(self, vector: Array, out: Array) -> None:
        layout = self._objective.layout
        if self._orthant:
            self._curvature.inverse(self._orthant.restricted(vector), out)
            out[:] = self._orthant.restricted(out)
        else:
            self._curvature.inverse(vector, out)
        if layout.classes > 1:  # only L1 on single weights can favour another level than zero
            run_level[out.dtype](layout, self._penalty.grouped or not self._penalty.l1, out)

    def _probe(self, length: float) -> Probe | None:
        """The memory's spare pair receives the step and the change of gradient."""
        here, there, (step, change) = self.here, self._there, self._memory.spare()
        combine(there.parameters, length, self._direction, 1.0, here.parameters)
        if self._orthant:
            self._orthant.confine(there.parameters)
        first = combine(step, 1.0, there.parameters, -1.0, here.parameters, self._slopes)
        if first < 0:
            there.measure()
            bend = combine(change, 1.0, there.gradient, -1.0, here.gradient, step)
            return Probe(there.value - here.value, first, first + bend)
        if not self._orthant and math.isfinite(first):
            return None
        # Overflow, or so many weights stopped at zero that it is uphill.
        return Probe(math.nan, math.nan, math.nan)

    def _search(self) -> None:
        noise = plan.value_noise(self._objective) * self.here.value
        accepted = self._trace.timed("pass", line_search, self._probe, plan.LOOSE_SEARCH, noise)
        if accepted is None:
            self._fall = 0.0
            return
        self._trace.length, (_, first, last), trials = accepted
        self.here, self._there = self._there, self.here
        self._memory.keep(last - first)
        self._curvature.pacing.spend_step(trials)
        self._fall = -first / max(self.here.value, TINY)
