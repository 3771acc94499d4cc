"""The methods that one fit goes through, each on its form of the objective, and the best point so far."""

import math

import numpy as np

from fastsoftmax.data.outliers import HUGE_DEVIATION
from fastsoftmax.kernels.operands.layout import aligned_copy
from fastsoftmax.problem.scaled_objective import ScaledObjective, Tamed, tame
from fastsoftmax.solvers.base import Iterate, Task
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.carried import Carried, Forms
from fastsoftmax.solvers.exact.methods.base import Method, Setting
from fastsoftmax.solvers.exact.methods.dual_ascent import DualAscent
from fastsoftmax.solvers.exact.methods.newton import Newton
from fastsoftmax.solvers.exact.methods.newton_cg import NewtonCG
from fastsoftmax.solvers.exact.methods.proximal_newton import ProximalNewton
from fastsoftmax.solvers.exact.methods.quasi_newton import QuasiNewton
from fastsoftmax.solvers.exact.plan import Route, Verdict
from fastsoftmax.solvers.exact.separation import Separation
from fastsoftmax.solvers.exact.trace import Trace
from fastsoftmax.support.arrays import Array

_METHODS: dict[Route, type[Method]] = {
    Route.DUAL: DualAscent,
    Route.PROXIMAL: ProximalNewton,
    Route.LBFGS: QuasiNewton,
    Route.NEWTON: Newton,
    Route.NEWTON_CG: NewtonCG,
}


class Course:
    method: Method
    truth: ScaledObjective  # what figures are measured on, and the model is made from
    best: Iterate
    bound = math.inf  # on the best point's f - f*

    def __init__(self, task: Task, routes: list[Route], tol: float, trace: Trace) -> None:
        """Each route takes over where the one before it gives up."""
        assert isinstance(task.objective, ScaledObjective)
        self.task, self.tol, self._routes, self._trace = task, tol, routes, trace
        self._carried: Carried = task.carried
        self._forms = self._carried.forms = self._carried.forms or Forms(task.objective)
        self._is_bounded = task.objective.bounds(task.penalty)
        self.separation, self.flat_columns = Separation(task.penalty, tol), frozenset[int]()
        self._enter_form()
        self._begin(self.truth.adopt(task.objective, task.start), math.inf)
        self._keep(self._reached())

    def _enter_form(self) -> None:
        """That of the first route. Steps are taken on the tamed form, which is usually the truth itself."""
        forms, route, penalty = self._forms, self._routes[0], self.task.penalty
        if route in plan.CAREFUL_ROUTES:
            self.truth, self._tamed = forms.refined, forms.tamed
            return
        is_wide = plan.needs_float64(route, forms.given, penalty, self.tol)
        if self._is_bounded:
            self.truth = forms.in_float64 if is_wide else forms.given
        else:  # the look for separation needs every class's weights
            self.truth = forms.refined if is_wide else forms.by_class
        self._tamed = Tamed(self.truth, [])

    def _begin(self, start: Array, gap: float) -> None:
        setting = Setting(self.tol, gap, self._carried, self._trace)
        begin = _METHODS[self._routes[0]]
        self.method = self._trace.timed(
            "start", begin, self._tamed.objective, self.task.penalty, start, setting
        )

    def escalate(self, verdict: Verdict) -> bool:
        """Go on in a more careful way, if the verdict calls for that and there is one."""
        if verdict is Verdict.GIVES_WAY and len(self._routes) > 1:
            self._hand_over()
            return True
        if verdict is Verdict.STALLED and (other := self._other_taming()):
            self._tamed, self._routes = other, plan.careful_routes(self.truth, self.task.penalty)
            self._begin(other.objective.zeros(), math.inf)
            return True
        return False

    def _hand_over(self) -> None:
        before, (route, *self._routes) = self.truth, self._routes
        start = self.best.parameters if self._tamed.objective is before else self.method.here.parameters
        if route in plan.ABANDONED_ROUTES:
            self._carried.faltered.add(route)
        if route not in plan.CAREFUL_ROUTES:
            self._enter_form()
        self._begin(aligned_copy(self.truth.adopt(before, start)), self.method.gap)
        # A quick method's figures may be those of another form, or of rounded rows.
        self._keep(self.best if route in plan.CAREFUL_ROUTES else self._reached())

    def _other_taming(self) -> Tamed | None:
        """If the fit stalls, first retry with the outliers' rows unscaled, for scaling can move the optimum.

        If it stalls again, tie the classes' weights.
        """
        if self._tamed.ties:
            return None
        if self._tamed.objective is not self.truth:
            return Tamed(self.truth, [])
        tied = tame(self.truth, tying=True)
        return tied if tied.ties else None

    def _centre_lead(self) -> float:
        """Pulled-in rows land near the centre, so their huge cells must overcome any class's lead there."""
        if self._tamed.objective is self.truth:
            return 0.0
        return float(np.ptp(self.truth.layout.bias(self.method.here.parameters)))

    def _taming_cost(self, value: float) -> float:
        """About what the weights cost that saturate pulled-in rows, and that the true rows would not need."""
        if self._tamed.objective is self.truth:
            return 0.0
        columns = self.truth.huge_columns
        slopes = (
            4 * value + self.truth.per_feature(self.task.penalty.l1)[columns] / self.truth.typical[columns]
        )
        margin = plan.SATURATING_MARGIN + self._centre_lead()
        return float(slopes.sum()) * self.truth.layout.classes * margin / HUGE_DEVIATION

    def _reached(self) -> Iterate:
        if self._tamed.objective is self.truth:
            return self.method.here.iterate
        parameters = self._tamed.untamed(self.method.here.parameters)
        return Iterate(self.truth, parameters, self.truth.measure(parameters, self.task.penalty))

    @property
    def _keeps_every_step(self) -> bool:
        """Most steps only go down. But outliers blur the figures, and unpenalised weights may run away."""
        is_blurred = self._routes[0] in plan.CAREFUL_ROUTES and len(self.truth.far)
        return self._is_bounded and self.method.only_descends and not is_blurred

    def _keep(self, reached: Iterate) -> None:
        copied = reached.parameters if self._keeps_every_step else aligned_copy(reached.parameters)
        self.best = Iterate(reached.objective, copied, reached.figures)

    def judge(self, verdict: Verdict | None) -> Verdict | None:
        """Keep the method's point if it is the best, and check its verdict against the true rows."""
        method, reached = self.method, self._reached()
        value, allowed = reached.figures.objective, self.tol * method.here.value
        self.flat_columns = method.flat_columns or self.flat_columns
        # A method that stalls by itself hands over. One that only fails the check below needs another taming.
        is_blocked = verdict is Verdict.STALLED and len(self._routes) > 1
        distortion = abs(value - method.here.value) * (plan.TAMED_MARGIN + self._centre_lead())
        is_faithful = not self._tamed.ties and distortion <= allowed
        if verdict in plan.CONVERGED and not is_faithful:
            verdict = Verdict.STALLED
        if not self._is_bounded:
            verdict = self._trace.timed("separation", self.separation.look, method, reached, verdict)
        margin = 0.0 if self._is_bounded else plan.WORTH_KEEPING * allowed
        if verdict in plan.CONVERGED and self.separation.escape is None:
            margin = -plan.ROUNDING * value
        if self._keeps_every_step or value < self.best.figures.objective - margin:
            self._keep(reached)
        if is_faithful and method.bound < math.inf:
            untamed = distortion + self._taming_cost(value)
            self.bound = method.bound + untamed + max(self.best.figures.objective - value, 0.0)
        self._trace.log(self._routes[0].value, self.best.figures.objective, method.gap)
        return Verdict.GIVES_WAY if is_blocked and self.separation.escape is None else verdict

    def may_hide_separation(self, verdict: Verdict | None) -> bool:
        """Whether little is left to gain, and no separation has shown."""
        is_careful = self._routes[0] in plan.CAREFUL_ROUTES
        is_near = verdict in plan.CONVERGED or (is_careful and self.method.gap < plan.BOUNDED * self.tol)
        return is_near and not self._is_bounded and self.separation.escape is None
