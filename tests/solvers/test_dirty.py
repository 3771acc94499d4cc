"""Exact on tables with the faults of real ones, against the independent solver of `judge`."""

import math
import warnings

import dirty
import judge
import numpy as np
import problems
import pytest
import soak
from numpy.testing import assert_allclose
from scipy import sparse, special

import fastsoftmax as fs
from fastsoftmax.data import sources

pytestmark = pytest.mark.filterwarnings("error")
each_storage = pytest.mark.parametrize("store", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
each_penalty = pytest.mark.parametrize("l1_ratio", [0.0, 0.5, 1.0])


def table(rows=600, features=5, classes=4, seed=0):
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, features))
    scores = X @ random.standard_normal((features, classes))
    return X, (scores + random.gumbel(size=scores.shape)).argmax(axis=1)


def point(model):
    return np.vstack([model.weights, model.bias]).astype(float)


def assert_optimal(model, X, y, others=(), **options):
    with np.errstate(all="ignore"):
        least = judge.least_objective(X, y, options, [point(each) for each in (model, *others)])
    assert model.converged
    assert len(model.history) <= 100
    assert judge.Objective(X, y, **options)(point(model)) <= least * (1 + 1e-5)


def test_generated_problems_get_no_false_claim_and_few_stay_unresolved():
    findings = [finding for seed in range(96) for finding in soak.examine(seed)]
    assert [each for each in findings if each.result == soak.FALSE] == []
    assert sum(each.result == soak.UNRESOLVED for each in findings) <= 0.01 * len(findings)


def test_the_judge_exposes_a_fit_that_ignores_a_column_with_a_fill_value():
    X, y = table()
    blind, leader = point(fs.train(X * [1, 1, 0, 1, 1], y)), fs.train(X, y).weights[2].argmax()
    X[np.flatnonzero(y == leader)[0], 2] = 1e20
    with np.errstate(all="ignore"):
        assert judge.least_objective(X, y, {}, [blind]) < 0.99 * judge.Objective(X, y)(blind)


@pytest.mark.data
@pytest.mark.parametrize(
    "name", ["fill_value", "missing_codes_l1", "sparse_spectra", "text_with_date", "text_with_year"]
)
def test_reference_hard_cases_reach_their_known_objective(reference_data, name):
    reference_data("hard")
    X, y, options, reachable = problems.hard_case(f"hard/{name}")
    model = fs.train(X, y, **options)
    assert model.converged
    assert problems.objective(X, y, model.weights, model.bias, **options) <= reachable * (1 + 1e-5)


@each_storage
@each_penalty
@pytest.mark.parametrize("label", range(4))
@pytest.mark.parametrize("value", [-99999999, 1e20, 9.96921e36])
def test_one_outlier_of_any_label(store, l1_ratio, label, value):
    X, y = table()
    X[np.flatnonzero(y == label)[0], 2] = value
    assert_optimal(fs.train(store(X), y, l1_ratio=l1_ratio), X, y, l1_ratio=l1_ratio)


@each_penalty
@pytest.mark.parametrize("cells", [2, 3, 30, 400])
def test_missing_value_codes(l1_ratio, cells):
    X, y = table()
    X[:cells, 0] = X[-cells:, 3] = 2**31 - 1
    assert_optimal(fs.train(X, y, l1_ratio=l1_ratio), X, y, l1_ratio=l1_ratio)


def test_where_float32_cannot_the_warning_names_the_column_and_the_outlier():
    X, y = table()
    X[[np.flatnonzero(y == label)[5] for label in (0, 1)], 3] = 99999999
    with pytest.warns(fs.ConvergenceWarning, match=r"float32.*column 3 has the outlier 100000000 in row"):
        model = fs.train(X.astype(np.float32), y)
    assert judge.Objective(X, y)(point(model)) < 1.01 * fs.train(X, y).history[-1].objective


@each_penalty
@pytest.mark.parametrize("start", [2020, 20200101])
def test_words_beside_a_date_with_one_zero_in_any_form(l1_ratio, start, monkeypatch):
    words, y, *_ = problems.generate_text(600, 400, 8)
    dates = start + np.random.default_rng(0).integers(0, 5, 600) * (start // 2020) + y % 2
    X = np.column_stack([words.toarray() * 4, dates * (np.arange(600) != 77)])
    models = [fs.train(store(X), y, l1_ratio=l1_ratio) for store in (np.asarray, sparse.csr_array)]
    models.append(fs.train(X - np.eye(401)[-1] * start, y, l1_ratio=l1_ratio))
    models[-1].bias -= start * models[-1].weights[-1]
    monkeypatch.setattr(sources, "BLOCK_BYTES", 30_000)  # too little for a copy with its zeros stored
    models.append(fs.train(sparse.csr_array(X), y, l1_ratio=l1_ratio))
    for model in models:
        assert_optimal(model, X, y, models, l1_ratio=l1_ratio)


@each_storage
def test_smooth_spectra_under_l1(store):
    random, axis = np.random.default_rng(0), np.linspace(0, 1, 40)
    amounts = random.uniform(1, 2, (800, 6))
    X = 1e4 * amounts @ np.exp(
        -(((axis - np.linspace(0, 1, 6)[:, None]) / 0.3) ** 2)
    ) + random.standard_normal((800, 40))
    y = (6 * amounts[:, :3] + random.gumbel(size=(800, 3))).argmax(axis=1)
    assert_optimal(fs.train(store(X), y, l1_ratio=1.0), X, y, l1_ratio=1.0)


def survey(empty):
    """Answers on a full set of dummies, with the loss that the cells' shares give."""
    random = np.random.default_rng(0)
    level, y = random.integers(6, size=900), random.integers(4, size=900)
    y[(level == 2) & (y == 3) & empty] = 0
    cells = np.bincount(level * 4 + y, minlength=24).reshape(6, 4)
    return np.eye(6)[level], y, -special.xlogy(cells, cells / cells.sum(axis=1, keepdims=True)).sum() / 900


@each_storage
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [np.s_[:], np.s_[1:]], ids=["all dummies", "one dropped"])
def test_partial_separation_is_named_and_its_weights_are_modest(store, dtype, columns):
    X, y, infimum = survey(empty=True)
    X, labels = X[:, columns], np.array(list("abcd"))[y]
    with pytest.warns(
        fs.ConvergenceWarning, match=rf"by column {X.shape[1] - 4} \(class 'd'\)\. Set a finite C"
    ):
        model = fs.train(store(X.astype(dtype)), labels, C=math.inf)
    assert not model.converged
    assert abs(model.weights).max() < 25
    assert problems.objective(X, y, model.weights, model.bias, C=math.inf) <= infimum * (1 + 1e-6)
    assert model.history[-1].objective == min(record.objective for record in model.history)


def test_separation_is_named_by_a_frames_columns():
    import pandas as pd

    X, y, _ = survey(empty=True)
    frame = pd.DataFrame(X, columns=list("uvwxyz"))
    for fit in (
        lambda: fs.train(frame, y, C=math.inf),
        lambda: fs.SoftmaxRegression(C=math.inf).fit(frame, y),
    ):
        with pytest.warns(fs.ConvergenceWarning, match=r"column 'w' \(class 3\)"):
            fit()


def test_a_rare_column_that_separates_many_parameters_does_not_pass_in_silence():
    X, y, *_ = problems.generate(6000, 300, 10, separation=1)
    X = np.column_stack([X, np.arange(6000) == 17]).astype(float)
    with pytest.warns(fs.ConvergenceWarning, match=rf"column 300 \(class {y[17]}\)"):
        assert abs(fs.train(X, y, C=math.inf).weights).max() < 100


@each_storage
def test_redundant_columns_are_no_error_and_do_not_inflate_the_weights(store):
    X, y, least = survey(empty=False)
    X = np.column_stack([X, X[:, 0], X[:, 1] + X[:, 2], np.full(900, 3.0)])
    model = fs.train(store(X), y, C=math.inf)
    assert model.converged
    assert abs(model.weights).max() < 2
    assert problems.objective(X, y, model.weights, model.bias, C=math.inf) == pytest.approx(least, rel=1e-6)


def test_a_thin_direction_that_carries_the_signal_is_found():
    X, y = table(features=2)
    thin = np.column_stack([X[:, 0], X[:, 0] + 1e-6 * X[:, 1]])
    expected = fs.train(X, y, C=math.inf).predict_proba(X)
    assert_allclose(fs.train(thin, y, C=math.inf).predict_proba(thin), expected, atol=2e-3)


@pytest.mark.parametrize("seed", range(0, 64, 3))
def test_a_tighter_tol_never_gives_a_worse_model_and_no_step_goes_up(seed):
    _, X, y, options = dirty.generate(seed)
    reached = math.inf
    for tol in (1e-3, 1e-6, 1e-9, 1e-13):
        with warnings.catch_warnings(action="ignore", category=fs.ConvergenceWarning):
            values = [
                record.objective for record in fs.train(X, y, solver=fs.Exact(tol=tol), **options).history
            ]
        assert (np.diff(values) <= 1e-11 * values[0]).all()
        assert values[-1] <= reached * (1 + max(tol, 1e-11))  # a looser fit may pass this tol by luck
        reached = min(reached, values[-1])


@each_storage
@pytest.mark.parametrize("rows", [1, 3000])
@pytest.mark.parametrize("part", ["weights", "bias"])
def test_nan_in_a_model_is_refused_at_prediction(store, rows, part):
    model = fs.Model(np.ones((5, 3)), np.zeros(3), np.arange(3))
    getattr(model, part).flat[-1] = np.nan
    X = store(np.ones((rows, 5)) * [1, 1, 1, 1, 0])
    for call in (model.predict, model.predict_proba, lambda X: model.evaluate(X, np.zeros(rows, int))):
        with pytest.raises(ValueError, match=f"{part} ha(s|ve) NaN"):
            call(X)


@pytest.mark.parametrize("seed", [1604, 1782, 4897])
def test_float32_columns_that_differ_in_their_last_digits_are_not_taken_for_copies(seed):
    assert soak.FALSE not in {each.result for each in soak.examine(seed)}


def test_the_gap_counts_the_lead_that_a_fill_value_overcomes_at_the_centre():
    assert {each.result for each in soak.examine(3601079, controls=True)} == {soak.CONVERGED}


def test_separation_is_named_though_the_weight_has_gone_the_other_way():
    assert {each.result for each in soak.examine(4600224)} <= {soak.SEPARATED, soak.NARROW}


def test_a_slow_valley_beside_a_fill_value_is_not_taken_for_the_optimum():
    assert all(each.gap < 5e-6 for each in soak.examine(3343) if "float64" in each.form)


def test_fill_values_in_most_rows_are_not_taken_for_separation():
    assert {each.result for each in soak.examine(2497)} == {soak.CONVERGED}
