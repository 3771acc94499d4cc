"""Newton's method by conjugate gradients, for many parameters. It sees every row, and ends by a bound."""

import numpy as np

from fastsoftmax.kernels.fitting.algebra import TINY, combine, dot
from fastsoftmax.kernels.fitting.line_search import Probe
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.certificate import score_rounding
from fastsoftmax.solvers.exact.methods.barrier import Barrier, PenaltyModel
from fastsoftmax.solvers.exact.methods.base import Method, Setting
from fastsoftmax.solvers.exact.methods.newton_cg_proof import Proof, Prover
from fastsoftmax.solvers.exact.methods.newton_preconditioner import NewtonPreconditioner
from fastsoftmax.solvers.exact.methods.newton_system import NewtonSystem
from fastsoftmax.solvers.exact.plan import Verdict, newton_cg
from fastsoftmax.solvers.exact.plan.newton_cg import Caution, Restraint
from fastsoftmax.solvers.exact.point import Point, line_search
from fastsoftmax.support.arrays import Array


class NewtonCG(Method):
    """Under L1 it steps through the barrier's interior. `here` is that point with exact zeros."""

    only_descends = False
    _is_accurate = False  # whether the last step was unrestrained, and solved closely
    _proof: Proof | None = None

    def _begin(self, start: Array, setting: Setting) -> None:
        objective, penalty = self._objective, self._penalty
        self._curvature = setting.carried.curvature_of(objective)
        self._curvature.begin_fit(penalty, self._trace, is_cold=False)
        self.here = self._inner = Point(objective, penalty, start)
        self.here.measure_start()
        self._step, self._barrier = (
            objective.zeros(),
            Barrier(self.here, newton_cg.FIRST_BARRIER * self.here.value),
        )
        self._caution = Caution(objective, penalty, self.here.value, self._tol, setting.gap)

    def _system(self) -> NewtonSystem:
        model = self._barrier.model(self._objective.layout.weights(self._inner.parameters))
        return NewtonSystem(self._inner, model, self._caution.restraint, self._curvature)

    def _note(self, proof: Proof, system: NewtonSystem) -> None:
        self.here = self._pruned(system)
        self.bound = max(proof.bound + (self.here.value - self._inner.value), 0.0)
        self.gap = self.bound / max(self._inner.value, TINY)

    def step(self) -> None:
        """The solve that finds a direction may instead prove that no step is needed."""
        inner, barrier, system = self._inner, self._barrier, self._system()
        decrement, self._proof = self._solve(system, self._tol)
        if self._proof is not None:
            self._note(self._proof, system)
            return
        damped = system.damped(self._step)
        self._trace.length = length = self._move(system)
        self.here = self._pruned(system)
        self.gap = (decrement + barrier.gap) / max(inner.value, TINY)
        barrier.gap = self._caution.note_step(self._inner.value, length, decrement, damped, barrier.gap)

    def certify(self) -> Verdict | None:
        # An outlier's fading curvature could hide a slope.
        is_sure = self._is_accurate and not len(self._objective.far)
        self.has_little_left = is_sure and self.gap < newton_cg.SEPARATED_FALL * self._tol
        if self._proof is not None:
            return self._proof.verdict
        if not self._caution.has_stalled:
            return None
        if self._tol < newton_cg.FALLBACK_TOL:
            _, proof = self._solve(system := self._system(), newton_cg.FALLBACK_TOL)
            if proof is not None and proof.verdict is Verdict.PROVED:
                self._note(proof, system)
        return Verdict.STALLED

    def _solve(self, system: NewtonSystem, tol: float) -> tuple[float, Proof | None]:
        """Find Newton's step and its decrement. If that is small, go on while that brings a proof nearer."""
        step, value, timed = self._step, self._inner.value, self._trace.timed
        bounded = self._objective.bounds(self._inner.penalty)
        allowed = (newton_cg.BOUND_TOLS if bounded else newton_cg.UNBOUNDED_TOLS) * tol * value
        self._is_accurate = False
        inverse = NewtonPreconditioner(system)
        states = system.solving(system.loss_slopes, inverse.apply, step)
        for state in states:
            if newton_cg.is_step_found(state):
                break
        if state.energy > allowed or not self._caution.is_relaxed(self._barrier.gap, tol * value):
            return state.energy, None
        prover, self._is_accurate = Prover(system, inverse, allowed), True
        # Separation shows in a long step, but only in an accurate one.
        patience = 1.0 if bounded else newton_cg.SOLVED
        short = False
        found = state
        for state in newton_cg.at_intervals(found, states):
            if state.energy > allowed or not timed("proof", prover.is_in_reach, step, state):
                break
            short = short or timed("moves", prover.is_short, step)
            if not short and state.size <= patience * state.first_size:
                break
            if short and (proof := timed("proof", prover.attempt, step, state)):
                return state.energy, proof
        return state.energy, None

    def _smoothed(self, length: float) -> tuple[Point, float, float]:
        """A point along the step; with the barrier, its objective and its slope along the step."""
        step, weights = self._step, self._objective.layout.weights
        point = self._inner
        if length:
            point = point.another()
            combine(point.parameters, length, step, 1.0, self._inner.parameters)
            self._trace.timed("pass", point.measure)
        added, slope = self._barrier.excess(weights(point.parameters), weights(step))
        return point, point.value + added, dot(point.gradient, step) + slope

    @np.errstate(over="ignore", invalid="ignore")  # a step that overflows is not taken
    def _move(self, system: NewtonSystem) -> float:
        """Search along the step, and return its length."""
        inner, barrier, weights = self._inner, self._barrier, self._objective.layout.weights
        self._step = system.levelled(self._step)
        there, first_value, first_slope = self._smoothed(0.0)

        def probe(length: float) -> Probe:
            nonlocal there
            there, value, slope = self._smoothed(length)
            return Probe(value - first_value, length * first_slope, length * slope)

        noise = plan.value_noise(self._objective) * inner.value + score_rounding(
            inner, inner.parameters, system.diagonal
        )
        flatness = newton_cg.search_flatness(self._objective, inner.penalty)
        if not first_slope < 0 or (accepted := line_search(probe, flatness, noise)) is None:
            return 0.0
        barrier.follow(weights(inner.parameters), weights(self._step), weights(there.parameters))
        self._inner = there
        return accepted.length

    def _pruned(self, system: NewtonSystem) -> Point:
        """The interior point, with zero for the weights that only the barrier keeps from it."""
        inner, objective, barrier = self._inner, self._objective, self._barrier
        if not barrier.groups:
            return inner
        curvatures = (
            objective.layout.weights(system.diagonal) + objective.per_feature(inner.penalty.l2)[:, None]
        )
        # A tiny weight may be what saturates an outlier's row, and has no curvature there.
        curvatures[objective.far] = objective.spreads[objective.far, None]
        pruned = Point(objective, inner.penalty, aligned_copy(inner.parameters))
        allowed = self._tol * inner.value
        barrier.prune(objective.layout.weights(pruned.parameters), curvatures, newton_cg.PRUNED * allowed)
        self._trace.timed("pass", pruned.measure)
        return pruned if pruned.value <= inner.value + allowed else inner

    def runaway(self, has_ended: bool) -> Array | None:
        return self._flat_part() if has_ended else self._step

    def _flat_part(self) -> Array:
        """The part of the unpenalised parameters along which the loss has no curvature left.

        The first look takes in all that a separated row can have while its slope counts as rounding. That
        bends the direction a little, so it is found again: from further along it, if it nearly separates.
        Each look allows less curvature, for the difference of nearly equal columns has very little too.
        """
        objective, point = self._objective, self._inner
        flat = newton_cg.forgiven_curvature(objective, point.penalty)
        part = self._without_curvature(point, point.unpenalised_part(point.parameters), flat)
        for retries in range(newton_cg.MOST_FLAT_RETRIES):
            gain, loss = objective.margin_changes(part)
            if plan.is_escape(gain, loss):
                break
            if newton_cg.nearly_separates(gain, loss):
                combine(part, plan.FLAT_LEAP / gain, part)
                further = point.another()
                combine(further.parameters, 1.0, point.parameters, 1.0, part)
                further.measure()
                point = further
            elif retries or gain < plan.ESCAPE_MOVE:
                break
            part = self._without_curvature(point, part, plan.ESCAPE_FLAT / newton_cg.FLAT_FALL**retries)
        return part

    def _without_curvature(self, point: Point, vector: Array, flat: float) -> Array:
        """A vector less the solution of (Hessian + a little damping) x = Hessian vector."""
        objective, step, slopes = self._objective, self._objective.zeros(), self._objective.zeros()
        held = ~objective.unpenalised(point.penalty) * objective.spreads / plan.ESCAPE_FLAT
        model = PenaltyModel(np.zeros(objective.layout[:2]), held[:, None])
        system = NewtonSystem(point, model, Restraint(flat, 0.0), self._curvature)
        objective.hessian_product(point.parameters, vector, slopes)
        for state in system.solving(slopes, NewtonPreconditioner(system).apply, step):
            if (
                state.size < newton_cg.FLAT_SOLVE * state.first_size
                or state.steps >= newton_cg.MOST_SOLVE_STEPS
            ):
                break
        combine(step, 1.0, step, 1.0, vector)
        return step
