"""Newton's method by conjugate gradients, for many parameters. It sees every row, and ends by a proof."""

import math
from functools import partial

import numpy as np

from fastsoftmax.hessian.exact import whole_columns
from fastsoftmax.kernels.operands.layout import Array, aligned_copy
from fastsoftmax.kernels.solver.algebra import TINY, combine, dot
from fastsoftmax.objective import Penalty
from fastsoftmax.solvers.exact import schedule
from fastsoftmax.solvers.exact.barrier import Barrier, PenaltyModel
from fastsoftmax.solvers.exact.certificate import duality_gap, score_rounding
from fastsoftmax.solvers.exact.curvature import Curvature
from fastsoftmax.solvers.exact.line_search import Probe, line_search
from fastsoftmax.solvers.exact.newton_system import NewtonSystem
from fastsoftmax.solvers.exact.point import Point, starting_point
from fastsoftmax.solvers.exact.schedule import Phase, Verdict
from fastsoftmax.solvers.exact.trace import Trace


class NewtonCGDescent:
    """Under L1 it steps through the barrier's interior. `here` is that point with its zeros made exact."""

    phase = Phase.NEWTON_CG
    flat = ()

    def __init__(self, curvature: Curvature, penalty: Penalty, start: Array, tol: float, trace: Trace) -> None:
        objective = self._objective = curvature.objective
        self._curvature, self._tol, self._trace = curvature, tol, trace
        curvature.budget.penalty, curvature.trace = penalty, trace
        self._inner, _ = trace.timed("pass", starting_point, objective, penalty, start)
        self.here, self._there = self._inner, Point(objective, penalty, objective.zeros())
        self._barrier = Barrier(self.here, schedule.FIRST_BARRIER * self.here.value)
        self._damping = self._usual_damping = schedule.usual_damping(objective, penalty)
        self._step, self._cushion = objective.zeros(), schedule.FIRST_CUSHION * self.here.value / objective.layout.classes
        self._watch = schedule.NewtonWatch(self.here.value, tol, schedule.NEWTON_CG_PATIENCE)
        self.gap = self.bound = math.inf

    def iterate(self) -> Verdict | None:
        inner, barrier, layout = self._inner, self._barrier, self._objective.layout
        self._trace.methods.append("Newton by conjugate gradients")
        model = barrier.model(layout.weights(inner.parameters))
        vars(self).pop("_system", None)  # its factors must go before the next come
        self._system = NewtonSystem(inner, model, self._damping, self._cushion, self._curvature)
        allowed = schedule.BOUNDED * self._tol * inner.value
        decrement, bound, verdict = self._solve(model, allowed / 2)
        if verdict is not None:
            self.here = self._pruned()
            self.bound = max(bound + (self.here.value - inner.value), 0.0)
            self.gap = self.bound / max(inner.value, TINY)
            return verdict
        self.gap = (decrement + barrier.mu * barrier.groups) / max(inner.value, TINY)
        damped = self._system.damped(self._step) / max(inner.value, TINY)
        length = self._trace.length = self._move(model)
        self.here = self._pruned()
        damping = self._damping
        self._damping = schedule.next_damping(damping, self._usual_damping, damped, decrement / max(inner.value, TINY))
        cushion = self._cushion
        self._cushion = schedule.next_cushion(cushion, length or float(self.gap < self._tol), (decrement + barrier.mu * barrier.groups) / layout.classes, self._tol * inner.value / layout.classes)
        least = schedule.LAST_BARRIER * self._tol * inner.value / max(barrier.groups, 1)
        mu = barrier.mu
        if barrier.groups:
            barrier.mu = max(schedule.next_barrier(mu, decrement / barrier.groups, length), min(least, mu))
        eased = barrier.mu < mu
        moved = length > 0 or eased or self._damping != damping or self._cushion != cushion
        return Verdict.STALLED if not eased and self._watch.has_stalled(moved, self._inner.value) else None

    def _solve(self, model: PenaltyModel, allowed: float) -> tuple[float, float, Verdict | None]:
        """Find Newton's step. If it gains little, go on for as long as that brings a proof nearer."""
        inner, system, step, objective = self._inner, self._system, self._step, self._objective
        slopes, barrier = inner.loss_slopes(), self._barrier
        near = barrier.mu * barrier.groups <= 2 * schedule.LAST_BARRIER * self._tol * inner.value
        near = near and not self._cushion
        system.balance(slopes)
        next_check, steady = math.inf, False
        for state in system.solving(system.target(slopes), step):
            if state.steps >= schedule.MOST_NEWTON_CG_STEPS:
                break
            if not (state.size < next_check and schedule.is_solved(state, schedule.NEWTON_CG_SOLVE)):
                if state.size > 0:
                    continue
            if not near or state.energy > allowed:
                break
            next_check = state.size * schedule.CHECK_FALL
            if not (steady := steady or self._is_steady(step)):
                if state.size < schedule.SOLVED * state.first_size:
                    break
                continue
            exact = objective.zeros()
            objective.layout.weights(exact)[:] = -system.penalty_slopes(step)
            if self._gap(model, exact, state.energy, judged=True) > allowed:
                break
            combine(expected := objective.zeros(), 1.0, exact, -1.0, state.residual)
            places = whole_columns(system.block, objective.layout.classes).places(objective.layout)
            expected[places] = exact[places]
            rest = aligned_copy(state.residual)
            rest[places] = 0
            at_floor = bool((abs(rest) <= self._noise(judged=True)).all())
            if at_floor or self._gap(model, expected, state.energy, judged=False) <= allowed:
                trial = aligned_copy(step)
                system.add_block_step(state.residual, trial)
                objective.hessian_product(inner.parameters, trial, change := objective.zeros())
                curvature = max(dot(trial, change), 0.0)
                combine(change, 1.0, change, 1.0, slopes)
                bounds = [self._gap(model, change, curvature, judged=each) for each in (False, True)]
                sound = score_rounding(inner, inner.parameters, system.diagonal) <= max(
                    allowed, schedule.SLOPE_NOISE * inner.value
                )
                if bounds[1] <= allowed and sound and self._is_steady(trial):
                    if bounds[0] <= allowed:
                        return state.energy, bounds[0], Verdict.PROVED
                    if at_floor:
                        return state.energy, bounds[1], Verdict.JUDGED
                steady = False
            if state.size < schedule.EXHAUSTED * state.first_size:
                break
        return state.energy, math.inf, None

    def _is_steady(self, step: Array) -> bool:
        move = self._trace.timed("moves", self._objective.largest_move, self._inner.parameters, step)
        return move <= schedule.PROVING_MOVE

    def _noise(self, *, judged: bool) -> Array:
        """The slopes that count as rounding: in the block's columns, or if `judged` in all."""
        objective, inner, layout = self._objective, self._inner, self._objective.layout
        shares = schedule.slope_noise(objective, inner.penalty) * math.sqrt(inner.value)
        if not judged:
            shares[np.setdiff1d(np.arange(layout.features + 1), self._system.block)] = 0
        noise = objective.zeros()
        layout.weights(noise)[:] = (shares[:-1] * objective.typical)[:, None]
        layout.bias(noise)[:] = shares[-1]
        return noise

    def _gap(self, model: PenaltyModel, slopes: Array, curvature: float, *, judged: bool) -> float:
        layout, noise = self._objective.layout, self._noise(judged=judged)
        if (abs(layout.bias(slopes)) > layout.bias(noise)).any():
            return math.inf
        slopes, noise = layout.weights(slopes), layout.weights(noise)
        forgiven = np.clip(-model.slopes, slopes - noise, slopes + noise)
        weights = layout.weights(self._inner.parameters)
        doubt = float(abs((forgiven - slopes) * weights).sum())
        return duality_gap(self._inner, weights, forgiven, curvature) + doubt

    def _move(self, model: PenaltyModel) -> float:
        """Search along the step, and return its length."""
        inner, there, step, barrier = self._inner, self._there, self._step, self._barrier
        weights = self._objective.layout.weights
        weights(step)[:] = self._system.weights_of(step)

        def measured(point: Point) -> tuple[float, float]:
            added, slopes = barrier.excess(weights(point.parameters))
            return added, dot(point.gradient, step) + float(np.einsum("jc,jc->", slopes, weights(step)))

        def probe(length: float) -> Probe | None:
            combine(there.parameters, length, step, 1.0, inner.parameters)
            there.measure()
            added, slope = measured(there)
            return Probe(there.value - inner.value + added - first_added, length * first_slope, length * slope)

        first_added, first_slope = measured(inner)
        rules = schedule.search_rules(schedule.LOOSE_SEARCH if barrier.groups else schedule.CLOSE_SEARCH, inner.value, step.dtype)
        rules = rules._replace(noise=rules.noise + score_rounding(inner, inner.parameters, self._system.diagonal))
        with np.errstate(over="ignore", invalid="ignore"):
            accepted = self._trace.timed("pass", line_search, probe, 1.0, rules) if first_slope < 0 else None
        if accepted is None:
            return 0.0
        barrier.follow(weights(inner.parameters), weights(step), weights(there.parameters))
        self._inner, self._there = there, inner
        return accepted.length

    def _pruned(self) -> Point:
        """The interior point, with zero for the weights that only the barrier keeps from it."""
        inner, objective, barrier = self._inner, self._objective, self._barrier
        if not barrier.groups:
            return inner
        curvatures = objective.layout.weights(self._system.diagonal) + objective.per_feature(inner.penalty.l2)[:, None]
        curvatures[objective.far] = objective.spreads[objective.far, None]
        pruned = Point(objective, inner.penalty, aligned_copy(inner.parameters))
        weights = objective.layout.weights(pruned.parameters)
        weights *= ~barrier.negligible(weights, curvatures, max(barrier.mu, schedule.PRUNED * self._tol * inner.value))
        self._trace.timed("pass", pruned.measure)
        return pruned if pruned.value <= (1 + self._tol) * inner.value else inner

    def last_step(self) -> Array:
        return self._step

    def flat_part(self) -> Array:
        """The part of the parameters along which the loss has no curvature left."""
        inner, objective = self._inner, self._objective
        zeros = np.zeros(objective.layout[:2])
        fixed = np.where(objective.unpenalised(inner.penalty), 0, inner.value / schedule.ESCAPE_FLAT * objective.spreads)
        system = NewtonSystem(inner, PenaltyModel(zeros, fixed[:, None], None), schedule.ESCAPE_FLAT, 0.0, self._curvature)
        free = aligned_copy(inner.parameters)
        objective.layout.weights(free)[~objective.unpenalised(inner.penalty)] = 0
        objective.hessian_product(inner.parameters, free, slopes := objective.zeros())
        for state in system.solving(system.target(slopes), step := objective.zeros()):
            if state.steps >= schedule.MOST_NEWTON_CG_STEPS or state.size < schedule.ESCAPE_FLAT**2 * state.first_size * 1e6:
                break
        objective.layout.weights(step)[:] = system.weights_of(step)
        combine(step, 1.0, step, 1.0, free)
        return step
