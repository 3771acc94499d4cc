"""The penalty, the exact step on a quadratic model, and the bounds that they prove, against NumPy."""

import judge
import newton
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

from fastsoftmax.data.labels import encode_targets
from fastsoftmax.kernels.fitting.supports import whole_columns
from fastsoftmax.kernels.operands.layout import lay_out
from fastsoftmax.problem.objective import objective_of
from fastsoftmax.problem.scaled_objective import prepare, survey
from fastsoftmax.solvers.exact import plan
from fastsoftmax.solvers.exact.certificate import bias_step, bound_from, certify
from fastsoftmax.solvers.exact.methods.active_set import QuadraticModel, minimise
from fastsoftmax.solvers.exact.methods.newton_step import newton_step
from fastsoftmax.solvers.exact.point import Point
from fastsoftmax.solvers.exact.trace import Trace


@given(
    st.integers(0, 10**6), st.sampled_from([0, 0.003, 0.05]), st.sampled_from([0, 0.01]), st.integers(2, 5)
)
def test_the_active_set_method_meets_the_optimality_conditions(seed, l1, l2, classes):
    random, support = np.random.default_rng(seed), whole_columns(lay_out(6, classes, False, 8), np.arange(7))
    listed = support.columns, support.classes
    X = random.standard_normal((25, 6))
    point = random.standard_normal((7, classes)) * (random.random((7, classes)) < 0.5) / 3
    X[:, 5] = X[:, 4]
    hessian = ref.hessian(X, point, np.ones(25))[listed][(slice(None), *listed)]
    gradient = hessian @ random.standard_normal(len(hessian))
    weights = support.columns < 6
    ones = np.ones(len(hessian))
    model = QuadraticModel(
        support, hessian, gradient, point[listed], l1 * weights, l2 * weights, ones, 1e-12 * ones
    )
    solution = minimise(model, classes, plan.FLAT_PIVOT)
    reached = model.x + solution.step
    slopes = gradient + hessian @ solution.step + model.l2 * reached
    assert solution.exact
    assert (
        np.where(reached == 0, abs(slopes) - model.l1, abs(slopes + model.l1 * np.sign(reached))).max() < 1e-9
    )


@given(
    seed=st.integers(0, 999),
    features=st.integers(1, 20),
    classes=st.integers(3, 10),
    l1_ratio=st.sampled_from([0.0, 0.4]),
    grouped=st.booleans(),
    store=st.sampled_from([np.asarray, sparse.csr_array]),
)
def test_the_penalty_has_its_value_and_its_conjugate(seed, features, classes, l1_ratio, grouped, store):
    random, targets = np.random.default_rng(seed), encode_targets(np.arange(10) % classes, 10, None)[1]
    factors = random.uniform(0.2, 5, (features, 1))
    objective = survey(
        objective_of(store(random.random((10, features))), targets, classes, False, factors[:, 0])
    )
    weights, slopes = random.standard_normal((2, features, classes))
    weights *= random.random((features, 1 if grouped else classes)) < 0.6
    penalty, l1, l2 = objective.penalty(0.1, l1_ratio, grouped), l1_ratio * factors, (1 - l1_ratio) * factors

    def sizes(values):
        return np.linalg.norm(values, axis=1, keepdims=True) if grouped else abs(values)

    cost = (l1 * sizes(weights) + l2 * sizes(weights) ** 2 / 2).sum()
    conjugate = (np.maximum(sizes(slopes) - l1, 0) ** 2 / (2 * l2)).sum()
    assert objective.figures(objective.vector_of(weights), penalty, 0.0, 0.0).objective == pytest.approx(cost)
    # With so large a loss, no smaller share of the residuals does better.
    bound = bound_from(
        objective, penalty, 1e9, objective.vector_of(weights), objective.vector_of(slopes), 0.25
    )
    assert bound == pytest.approx(0.25 + cost + conjugate + (weights * slopes).sum())


def test_a_slope_without_a_penalty_leaves_no_bound():
    X, y = ref.learnable()
    objective = survey(objective_of(X, encode_targets(y, len(y), None)[1], 3, True, np.arange(7.0)))
    bounds = [
        bound_from(
            objective, objective.penalty(1.0, 0.0), 1.0, objective.zeros(), objective.vector_of(slopes), 0.0
        )
        for slopes in (1e-30 * np.eye(7, 3), 1e-30 * np.eye(7, 3, -1))
    ]
    assert bounds[0] == np.inf
    assert bounds[1] < 1e-50


@pytest.mark.parametrize("classes", [2, 3, 21])
def test_the_step_on_the_bias_solves_its_equations_however_rare_a_class(classes):
    random = np.random.default_rng(0)
    objective = survey(
        objective_of(np.ones((21, 1)), encode_targets(np.arange(21) % classes, 21, None)[1], classes, True)
    )
    roots = random.random((classes, 50)) * np.geomspace(1e-12, 1, classes)[:, None]
    pairs, wanted = roots @ roots.T, random.standard_normal(classes)
    slopes = (pairs * (wanted - wanted[:, None])).sum(axis=1)
    step, divergence, move = bias_step(objective, pairs, slopes)
    assert_allclose(step, wanted - wanted[-1], atol=1e-9)
    assert (divergence, move) == pytest.approx((-slopes @ wanted, np.ptp(wanted)))


def near_the_optimum(classes, distance, form):
    """A measured point, and its true f - f*."""
    X, y = ref.learnable()
    best = newton.solve(X, y % classes, C=0.1)
    objective = form(objective_of(X, encode_targets(y % classes, len(y), None)[1], classes, True))
    point = np.vstack([best.weights, best.bias]) + ref.normal((8, classes), scale=distance)
    point -= point.mean(axis=1, keepdims=True)
    here = Point(objective, objective.penalty(0.1, 0.0), objective.parameters_of(point[:-1], point[-1]))
    here.measure()
    return here, judge.Objective(X, y % classes, C=0.1)(point) - best.objective


@pytest.mark.parametrize("features", [0, 7])
@pytest.mark.parametrize("distance", [1e-4, 1e-3, 1e-2])
def test_a_newton_steps_bound_is_above_the_true_gap_and_not_far(features, distance):
    here, gap = near_the_optimum(3, distance, survey)
    support = here.objective.whole_columns(np.arange(features))
    assert gap <= newton_step(here, here.another(), support, 0.1, Trace()).bound <= 10 * gap


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("distance", [1e-4, 1e-2])
def test_the_certificate_is_above_the_true_gap_and_closer_if_it_must_be(classes, distance):
    here, gap = near_the_optimum(classes, distance, prepare)
    assert gap <= certify(here, 0.0) <= 10 * gap
    assert certify(here, 0.0) < certify(here, 1.0) < 1000 * gap
