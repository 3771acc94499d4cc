"""`converged` and `gap` with many parameters, against optima that independent solvers find."""

import logging
import math
import warnings

import dirty_many
import judge_many
import newton
import numpy as np
import problems
import pytest
import soak
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from threadpoolctl import threadpool_limits

import fastsoftmax as fs
from fastsoftmax.solvers.exact import plan, polish

LEVELS = 900
HARD_MANY = [
    "start_and_end",
    "start_and_end_elastic",
    "start_and_end_unpenalised",
    "start_and_end_alone",
    "many_classes_elastic",
    "slow_soft_targets",
    "slow_wide_l1",
    "slow_wide_grouped",
]
PENALTIES = {
    "L2": {},
    "L1": {"l1_ratio": 1.0},
    "elastic net": {"l1_ratio": 0.5},
    "groups": {"l1_ratio": 1.0, "grouped": True},
}


def beside_levels(*columns):
    """Each level has four rows in turn."""
    return sparse.hstack([np.column_stack(columns), sparse.eye_array(LEVELS, format="csr")[levels()]], "csr")


def levels():
    return np.arange(4 * LEVELS) // 4


def trips(seed=0):
    """Start times in milliseconds, durations, and labels that follow them. Every level has every label."""
    random = np.random.default_rng(seed)
    y = np.arange(4 * LEVELS) % 4 % 3
    starts = np.round(1.6e12 + 3e10 * random.random(len(y)))
    return starts, np.round(1000 * np.exp(y / 2 + random.standard_normal(len(y)) / 2)), y


def value_of(model, X, y, table=0, **options):
    return judge_many.Objective(X, y, table, **options)(np.vstack([model.weights, model.bias]).astype(float))


def methods_of(caplog):
    return {record.args["method"] for record in caplog.records}


@pytest.mark.data
@pytest.mark.parametrize("name", HARD_MANY)
def test_a_hard_case_of_many_parameters_reaches_its_optimum(reference_data, name):
    reference_data("hard_many")
    X, y, options, reachable = problems.hard_case(f"hard_many/{name}")
    model = fs.train(X, y, **options)
    excess = value_of(model, sparse.csr_array(X, dtype=float), y, **options) / reachable - 1
    assert model.converged
    assert excess < 1e-5
    assert model.gap is None if options["C"] == math.inf else excess - 1e-7 <= model.gap <= 1e-5


@pytest.mark.parametrize("options", [*PENALTIES.values(), {"C": math.inf}], ids=[*PENALTIES, "none"])
def test_start_and_end_times_do_as_well_as_a_duration(options, caplog):
    starts, durations, y = trips()
    X = beside_levels(starts, starts + durations)
    witness = fs.train(beside_levels(starts, durations), y, **options)
    witness.weights[0] -= witness.weights[1]
    with caplog.at_level(logging.DEBUG, "fastsoftmax.exact"):
        model = fs.train(X, y, **options)
    assert model.converged
    assert value_of(model, X, y, 2, **options) < (1 + 1e-5) * value_of(witness, X, y, 2, **options)
    assert "Newton-CG" in methods_of(caplog)
    assert (model.gap is None) == ("C" in options)


def test_the_judge_sees_a_fit_that_has_missed_the_duration():
    starts, durations, y = trips()
    blind = fs.train(beside_levels(starts, 0 * starts), y)
    objective = judge_many.Objective(beside_levels(starts, starts + durations), y, 2)
    point = np.vstack([blind.weights, blind.bias])
    with np.errstate(all="ignore"), threadpool_limits(1):
        assert objective.least(point) < 0.9 * objective(point)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 40])
def test_separation_by_two_columns_together_is_named(dtype, rows):
    y, paid = trips()[2], np.random.default_rng(1).integers(1, 1000, 4 * LEVELS).astype(float)
    owed = paid.copy()
    owed[np.flatnonzero(y == 1)[:rows]] += 3
    with pytest.warns(fs.ConvergenceWarning, match=r"separation is by column [01] .*column [01] "):
        model = fs.train(beside_levels(paid, owed).astype(dtype), y, C=math.inf)
    assert not model.converged


def test_weights_that_the_rows_leave_undetermined_are_named(monkeypatch):
    """Even if no direction is found that narrows no margin."""
    monkeypatch.setattr("fastsoftmax.solvers.exact.separation.separates", lambda *_: False)
    random = np.random.default_rng(0)
    X, y = random.standard_normal((300, 5)), random.integers(2, size=300)
    y[X[:, 0] + X[:, 1] > 1] = 2
    with pytest.warns(fs.ConvergenceWarning, match="undetermined.* separation by column [01]"):
        assert not fs.train(X, y, C=np.inf).converged


def test_a_dummy_of_rows_that_another_column_saturates_is_no_separation():
    random = np.random.default_rng(1)
    x = random.normal(size=200) * np.where(np.arange(200) < 20, 20, 1)
    y = 8 * x + random.logistic(size=200) > 0
    assert fs.train(np.column_stack([x, abs(x) > 8]), y, C=np.inf).converged


def test_separation_by_two_unpenalised_columns_is_named():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(4000, 260)), random.integers(0, 10, 4000)
    X[:, 1] = X[:, 0] + np.where(y == 0, 1, -1) * random.uniform(0.01, 0.1, len(y))
    with pytest.warns(fs.ConvergenceWarning, match=r"separation is by column [01] .*column [01] "):
        assert not fs.train(X, y, penalty_factor=np.arange(260) > 1).converged


def test_separation_whose_slope_is_under_float32s_rounding_is_named():
    y, paid = trips()[2], np.random.default_rng(1).integers(1, 30_000, 4 * LEVELS).astype(float)
    X = beside_levels(paid, paid + 5 * (np.arange(len(y)) == 1)).astype(np.float32)
    with pytest.warns(fs.ConvergenceWarning, match=r"separation is by column [01] .*column [01] "):
        fs.train(X, y, C=math.inf)


def test_separation_by_rows_of_tiny_weight_is_named():
    y, paid = trips()[2], np.random.default_rng(1).integers(1, 1000, 4 * LEVELS).astype(float)
    is_odd = np.arange(len(y)) == 1
    with pytest.warns(fs.ConvergenceWarning, match=r"separation is by column [01] .*column [01] "):
        fs.train(beside_levels(paid, paid + is_odd), y, C=math.inf, sample_weight=np.where(is_odd, 1e-12, 1))


def test_a_tol_out_of_reach_still_leaves_a_close_gap():
    starts, durations, y = trips()
    with pytest.warns(fs.ConvergenceWarning, match="digits"):
        model = fs.train(beside_levels(starts, starts + durations / 100), y, solver=fs.Exact(tol=1e-14))
    assert model.gap < 1e-5


def test_classes_too_many_to_list_are_proved_too(monkeypatch):
    monkeypatch.setattr(plan, "MOST_LISTED", 50)
    X, y = problems.generate(400, 3, 70)[:2]
    model = fs.train(X, y)
    excess = problems.objective(X, y, model.weights, model.bias) / newton.solve(X, y).objective - 1
    assert excess - 1e-12 <= model.gap <= 1e-5


def test_one_fill_value_is_no_separation():
    _, durations, y = trips()
    durations[4] = 1e20
    assert fs.train(beside_levels(durations), y, C=math.inf).converged


def test_a_pulled_in_row_beside_one_hot_columns_is_no_separation():
    _, X, y, options, *_ = dirty_many.generate(300217)
    assert fs.train(X.astype(np.float32), y, **options).converged


@pytest.mark.parametrize(("seed", "level"), [(800887, 9538), (901043, 659)])
def test_separation_is_found_though_its_slope_is_under_float32s_rounding(seed, level):
    _, X, y, options, *_ = dirty_many.generate(seed)
    with pytest.warns(fs.ConvergenceWarning, match=f"separation is by .*column {level}"):
        assert not fs.train(X.astype(np.float32), y, **options).converged


def test_a_rounded_objective_from_dual_ascent_does_not_hide_later_steps():
    assert {each.result for each in soak.examine_many(4600044)} == {soak.CONVERGED}


def test_a_separated_fit_with_unpenalised_columns_claims_no_gap():
    assert soak.FALSE not in {each.result for each in soak.examine(501080, controls=True)}


def test_rows_of_one_class_converge_though_the_loss_is_next_to_nothing():
    X, y = np.random.default_rng(0).random((10, 10)), np.arange(10) % 2
    assert fs.train(X, y, sample_weight=y, classes=[0, 1]).converged


def test_a_float32_column_that_repeats_others_gets_no_huge_weights():
    _, durations, y = trips()
    first, second = np.float32(durations / 1000), np.random.default_rng(2).random(len(y), np.float32)
    X = beside_levels(first, second, first + second).astype(np.float32)
    model, without = (fs.train(each, y, C=math.inf) for each in (X, X[:, 1:]))
    assert model.converged
    assert model.evaluate(X, y).loss == pytest.approx(without.evaluate(X[:, 1:], y).loss, rel=1e-5)


@pytest.mark.parametrize("options", PENALTIES.values(), ids=PENALTIES)
def test_newton_cg_finds_the_zeros_that_the_usual_steps_find(options, monkeypatch, caplog):
    X, y = problems.generate(300, 30, 4)[:2]
    X, options = X.astype(float), options | {"C": 0.1, "penalty_factor": np.linspace(0.5, 2, 30)}
    exact = fs.train(X, y, solver=fs.Exact(tol=1e-12), **options)
    monkeypatch.setattr(plan, "routes", lambda *_: [plan.Route.NEWTON_CG])
    with caplog.at_level(logging.DEBUG, "fastsoftmax.exact"):
        model = fs.train(X, y, solver=fs.Exact(tol=1e-10), **options)
    assert methods_of(caplog) == {"Newton-CG"}
    np.testing.assert_allclose(model.predict_proba(X), exact.predict_proba(X), atol=1e-4)
    assert np.count_nonzero(model.weights.any(axis=1)) == np.count_nonzero(exact.weights.any(axis=1))
    assert "l1_ratio" not in options or np.count_nonzero(model.weights) < model.weights.size


@pytest.mark.parametrize("threads", [2, 5])
def test_newton_cg_gives_the_same_bits_on_any_threads(threads):
    starts, durations, y = trips()
    X = beside_levels(starts, starts + durations)
    alone, shared = (fs.train(X, y, l1_ratio=0.5, threads=each) for each in (1, threads))
    np.testing.assert_array_equal(alone.weights, shared.weights)


def test_shards_are_proved_too():
    starts, durations, y = trips()
    X = beside_levels(starts, starts + durations)
    whole, sharded = (fs.train(each, y, l1_ratio=0.5) for each in (X, [X[:1000], X[1000:]]))
    assert sharded.gap <= 1e-5
    assert sharded.history[-1].objective == pytest.approx(whole.history[-1].objective, rel=1e-5)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    classes=st.integers(2, 4),
    C=st.sampled_from([1e-3, 1.0, 1e3]),
    steps=st.integers(1, 12),
    dtype=st.sampled_from([np.float32, np.float64]),
    fit_bias=st.booleans(),
)
def test_the_gap_bounds_a_fit_wherever_it_stops(classes, C, steps, dtype, fit_bias):
    X, y = problems.generate(200, 12, classes)[:2]
    model = fs.train(X.astype(dtype), y, C=C, fit_bias=fit_bias, callback=lambda record: record.step == steps)
    least = newton.solve(X, y, C=C, fit_bias=fit_bias).objective
    assert problems.objective(X, y, model.weights, model.bias, C=C) / least - 1 <= model.gap * 1.001 + 1e-9


@pytest.mark.parametrize("options", PENALTIES.values(), ids=PENALTIES)
def test_an_unfinished_fit_has_a_gap_that_shrinks(options):
    X, y = problems.generate_text(1500, 3000, 4)[:2]
    X, gaps = sparse.csr_array(X, dtype=float), []
    least = value_of(fs.train(X, y, solver=fs.Exact(tol=1e-9), **options), X, y, **options)
    for steps in (1, 4):
        with pytest.warns(fs.ConvergenceWarning, match="max_iter"):
            model = fs.train(X, y, solver=fs.Exact(tol=1e-12, max_iter=steps), **options)
        assert 0 < value_of(model, X, y, **options) / least - 1 <= model.gap
        gaps.append(model.gap)
    assert gaps[1] < gaps[0]


def test_mini_batches_prove_no_gap():
    X, y = problems.generate(200, 12, 3)[:2]
    assert fs.train(X, y, solver=fs.SGD(0.01)).gap is None


def test_a_polished_estimator_has_its_gap():
    X, y = problems.generate(100, 5, 3)[:2]
    fitted = fs.SoftmaxRegression(tol=1e-4).fit(X.astype(float), y)
    assert 0 <= fitted.gap_ <= 1e-3


def test_polishing_a_large_l1_fit_ends_once_its_steps_gain_nothing(monkeypatch):
    X, y = problems.generate_text(400, 1500, 70)[:2]
    steps = []
    for idle in (polish._IDLE_POLISH_STEPS, 1000):
        monkeypatch.setattr(polish, "_IDLE_POLISH_STEPS", idle)
        fitted = fs.SoftmaxRegression(C=10, l1_ratio=1, tol=1e-4).fit(X, y)
        steps.append(
            (fitted.n_iter_[0], problems.objective(X, y, fitted.coef_.T, fitted.intercept_, C=10, l1_ratio=1))
        )
    (few, value), (many, least) = steps
    assert few < many
    assert value <= least * (1 + 1e-7)


@pytest.mark.parametrize("seed", [9, 10, 14, 21, 26, 28, 49, 147, 157, 100455, 200069, 901094, 1100132])
def test_a_dirty_problem_of_many_parameters_is_judged_right(seed):
    X, y = dirty_many.generate(seed)[1:3]
    assert (X.shape[1] + 1) * (y.shape[1] if y.ndim == 2 else y.max() + 1) > plan.MOST_LISTED
    with warnings.catch_warnings(action="error"):
        assert not {soak.FALSE, soak.UNRESOLVED} & {each.result for each in soak.examine_many(seed)}
