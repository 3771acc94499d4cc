"""Summaries against statsmodels and Stata."""

import json
import math
import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse

import fastsoftmax as fs
from fastsoftmax.cli import main
from fastsoftmax.data import sources


def problem(rows=600, features=3, classes=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, features))
    y = (X @ random.normal(size=(features, classes)) / 2 + random.gumbel(size=(rows, classes))).argmax(axis=1)
    return X * np.geomspace(1, 100, features) + 10, y


def summary(X, y, **options):
    shared = {name: options[name] for name in ("sample_weight", "offset") if name in options}
    return fs.train(X, y, C=math.inf, **shared).summary(X, y, **options)


def peer(X, y, **options):
    return sm.MNLogit(y, sm.add_constant(X, prepend=False)).fit(disp=False, tol=1e-12, **options)


def assert_same(found, expected, rows=slice(None), rtol=1e-5):
    assert_allclose(found.coefficients[rows], expected.params, rtol=rtol, atol=1e-8)
    assert_allclose(found.standard_errors[rows], expected.bse, rtol=rtol)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize(("features", "classes"), [(3, 2), (3, 3), (2, 6), (12, 4)])
def test_everything_is_statsmodels_own(robust, features, classes):
    X, y = problem(features=features, classes=classes)
    found = summary(X, y, robust=robust, level=0.9)
    expected = peer(X, y, cov_type="HC0" if robust else "nonrobust")
    assert_same(found, expected)
    effects = expected.get_margeff()
    pairs = [
        (found.z, expected.tvalues),
        (found.p_values, expected.pvalues),
        (found.odds_ratios, np.exp(expected.params)),
        (found.intervals, expected.conf_int(0.1).swapaxes(0, 1)),
        (found.covariance, expected.cov_params()),
        (found.log_likelihood, expected.llf),
        (found.null_log_likelihood, expected.llnull),
        (found.lr_statistic, expected.llr),
        (found.lr_df, expected.df_model),
        (found.lr_p_value, expected.llr_pvalue),
        (found.mcfadden_r2, expected.prsquared),
        (found.aic, expected.aic),
        (found.bic, expected.bic),
        (found.marginal_effects, effects.margeff),
        (found.marginal_standard_errors, effects.margeff_se),
    ]
    for ours, theirs in pairs:
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-10)


def test_statsmodels_differs_as_the_manual_says():
    X, y = problem(features=5, classes=4)
    found = fs.train(X, y, C=math.inf, fit_bias=False).summary(X, y)
    expected = sm.MNLogit(y, X).fit(disp=False)
    assert found.lr_df == 5 * 3 == expected.df_model + 3
    assert found.null_log_likelihood == pytest.approx(len(y) * math.log(1 / 4))
    assert expected.llnull == pytest.approx(summary(X, y).null_log_likelihood)
    assert_allclose(found.marginal_intervals.swapaxes(1, 2), expected.get_margeff().conf_int(), rtol=1e-4)


def test_the_election_study_has_stata_s_standard_errors(reference_data):
    table = np.loadtxt(reference_data("anes96") / "anes96.tsv", skiprows=1)
    found = summary(np.column_stack([np.log(table[:, 0] + 0.1), table[:, [2, 6, 7, 8]]]), table[:, 5])
    stata = np.loadtxt(
        reference_data("anes96") / "stata_mlogit.csv", delimiter=",", skiprows=1, usecols=(2, 3)
    )
    assert_allclose(found.standard_errors.T.ravel(), stata[:, 1], rtol=1e-5)
    assert_allclose(found.coefficients.T.ravel(), stata[:, 0], atol=1e-5)
    assert found.log_likelihood == pytest.approx(-1461.922747, abs=1e-5)


@given(st.integers(0, 10**6), st.integers(0, 2), st.booleans())
@settings(max_examples=15, deadline=None, derandomize=True)
def test_weights_are_frequencies_against_any_reference(seed, reference, robust):
    (X, y), times = problem(150, seed=seed), np.random.default_rng(seed).integers(4, size=150)
    found = summary(X, y, sample_weight=times, reference=reference, robust=robust)
    order = np.argsort([reference, *found.classes])
    expected = peer(
        X.repeat(times, axis=0), order[y].repeat(times), cov_type="HC0" if robust else "nonrobust"
    )
    assert_same(found, expected)
    assert found.bic == pytest.approx(expected.bic)


def test_counts_get_a_message_whose_advice_works():
    X, _ = problem(40)
    counts = np.random.default_rng(0).integers(1, 6, size=(40, 3))
    model = fs.train(X, counts / counts.sum(axis=1)[:, None], sample_weight=counts.sum(axis=1), C=math.inf)
    n = counts.sum(axis=1)
    with pytest.raises(ValueError, match=r"pass y / n\[:, None\] and sample_weight=n"):
        model.summary(X, counts)
    expected = peer(X.repeat(n, axis=0), np.tile(np.arange(3), 40).repeat(counts.ravel()), cov_type="HC0")
    found = model.summary(X, counts / n[:, None], sample_weight=n, robust=True)
    assert_same(found, expected)
    assert found.log_likelihood == pytest.approx(expected.llf)


def test_an_offset_is_a_glm_s():
    (X, y), offset = problem(classes=2), np.random.default_rng(1).normal(size=600)
    expected = sm.GLM(y, sm.add_constant(X, prepend=False), sm.families.Binomial(), offset=offset).fit(
        tol=1e-13
    )
    found = fs.LogisticRegression(C=math.inf).fit(X, y, offset=offset).summary(X, y, offset=offset)
    assert_same(found, expected, np.s_[:, 0])
    assert found.null_log_likelihood == pytest.approx(expected.llnull)


@pytest.mark.parametrize("constant", [False, True])
def test_without_a_bias(constant):
    X, y = problem()
    X = sm.add_constant(X) if constant else X
    found = fs.train(X, y, C=math.inf, fit_bias=False).summary(X, y)
    expected = sm.MNLogit(y, X).fit(disp=False)
    assert_same(found, expected, np.s_[:-1])
    assert (found.lr_df, "bias" in str(found)) == (6, False)
    assert found.null_log_likelihood == pytest.approx(expected.llnull if constant else -600 * math.log(3))


@pytest.mark.parametrize("form", ["sparse", "float32", "shards", "dask", "frame"])
def test_every_form_of_X(form, tmp_path, monkeypatch):
    X, y = problem()
    X = X.astype(np.float32).astype(float) * (np.arange(600) % 3 != np.arange(3)[:, None]).T
    monkeypatch.setattr(sources, "BLOCK_BYTES", 1 << 12)
    np.save(tmp_path / "X.npy", X)
    given = {
        "sparse": lambda: sparse.csr_array(X),
        "float32": lambda: X.astype(np.float32),
        "shards": lambda: [tmp_path / "X.npy"],
        "frame": lambda: pd.DataFrame(X, columns=[*"abc"]),
        "dask": lambda: pytest.importorskip("dask.array").from_array(X, (200, 3)),
    }[form]()
    found, expected = summary(given, y, robust=True), peer(X, y, cov_type="HC0")
    assert_same(found, expected)
    assert_allclose(found.marginal_standard_errors, expected.get_margeff().margeff_se, rtol=1e-4)


def test_a_date_or_an_outlier_costs_no_digits():
    X, y = problem()
    expected = peer(X, y)
    assert_allclose(summary(X + np.array([2e7, 0, 0]), y).standard_errors[:-1], expected.bse[:-1], rtol=1e-5)
    label = np.argmax([0, *expected.params[0]])
    assert_same(summary(np.vstack([X, [1e8, 0, 0]]), np.append(y, label)), expected)


@pytest.mark.filterwarnings("ignore:.*float32 weights and bias cannot hold")
@pytest.mark.parametrize("store", [np.float64, np.float32, sparse.csr_array])
def test_redundant_columns_are_named_and_the_rest_are_those_of_a_fit_without_them(store):
    (X, y), dummies = problem(), np.eye(3)[np.arange(600) % 3]
    whole = np.column_stack([X, dummies, 2.54 * X[:, 0], np.zeros(600), np.full(600, 0.1)])
    found, expected = summary(store(whole), y), peer(whole[:, :5], y)
    assert found.redundant == ("x5", "x6", "x7", "x8")
    assert np.isnan([found.coefficients[5:9], found.p_values[5:9], found.odds_ratios[5:9]]).all()
    assert_same(found, expected, [0, 1, 2, 3, 4, 9], rtol=1e-3)
    assert (found.lr_df, found.aic) == (10, pytest.approx(expected.aic))
    assert "nan" not in str(found)


@pytest.mark.parametrize(("absent", "named"), [(2, [2]), (0, [1, 2])])
def test_separated_coefficients_are_named(absent, named):
    X, y = problem()
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(rare=(np.arange(600) < 60) & (y != absent)).astype(float)
    with pytest.warns(fs.ConvergenceWarning):
        found = summary(frame, y)
    assert found.separated == tuple(("rare", label) for label in named)
    expected = sm.MNLogit(y, sm.add_constant(frame.to_numpy(), prepend=False)).fit(
        disp=False, maxiter=17, warn_convergence=False
    )
    known = ~found.is_separated
    assert_allclose(found.standard_errors[known], expected.bse[known], rtol=1e-4)
    assert np.isnan([*found.standard_errors[~known], *found.marginal_effects[3]]).all()
    assert "nan" not in str(found)


def test_complete_separation_leaves_no_number():
    X, _ = problem()
    with pytest.warns(fs.ConvergenceWarning):
        found = summary(X, X[:, 0] > 10)
    assert np.isnan(found.coefficients).all()


def test_what_would_mean_nothing_is_refused():
    X, y = problem()
    refusals = {
        "Refit with no penalty": lambda: fs.train(X, y).summary(X, y),
        "C=math.inf": lambda: fs.LogisticRegression().fit(X, y).summary(X, y),
        "not converged on these data": lambda: fs.train(X[:500], y[:500], C=math.inf).summary(X, y),
        "exact solver": lambda: fs.train(X, y, C=math.inf, solver=fs.Adam()).summary(X, y),
        "without class_weight": lambda: fs.train(X, y, C=math.inf, class_weight={0: 3}).summary(X, y),
        "label_smoothing": lambda: fs.train(X, y, C=math.inf, label_smoothing=0.1).summary(X, y),
        "no row of the class 3": lambda: fs.train(X, y, C=math.inf, classes=range(4)).summary(X, y),
        "fitted with sample weights": lambda: fs.train(
            X, y, C=math.inf, sample_weight=np.full(600, 9)
        ).summary(X, y),
        "reference is 7": lambda: summary(X, y, reference=7),
        "at most 2,560": lambda: fs.Model(np.zeros((900, 3)), np.zeros(3), np.arange(3)).summary(
            np.zeros((600, 900)), y
        ),
    }
    for message, call in refusals.items():
        with pytest.raises(ValueError, match=message):
            call()


def test_weights_that_are_no_frequencies_get_a_warning():
    with pytest.warns(UserWarning, match="not whole"):
        assert "frequencies of 600 rows" in str(summary(*problem(), sample_weight=np.full(600, 0.5)))


@pytest.mark.filterwarnings("ignore::fastsoftmax.ConvergenceWarning")
@pytest.mark.parametrize(
    ("dtype", "years", "power"), [(np.float32, 3, 2), (np.float64, 3, 2), (np.float64, 7, 3)]
)
def test_a_year_s_power_that_matters_is_never_called_redundant(dtype, years, power):
    random = np.random.default_rng(0)
    year = random.integers(years, size=2000) - years // 2
    y = 2 * (year / (years // 2)) ** power + random.logistic(size=2000) > 0
    powers = np.arange(1, power + 1)
    try:
        found = summary(((year[:, None] + 2020.0) ** powers).astype(dtype), y)
    except ValueError as error:
        assert re.search("Centre|not converged", str(error))  # noqa: PT017
    else:
        assert found.z[-2] == pytest.approx(peer(year[:, None] ** powers, y).tvalues[-2], rel=1e-2)


def test_names_stay_text():
    X, y = problem()
    found = summary(pd.DataFrame(X, columns=["<b>", "\x1b[31m", "c"]), y)
    assert "<b>" not in found._repr_html_()
    assert "&lt;b&gt;" in found._repr_html_()
    assert "\x1b" not in str(found)


def test_the_command_takes_a_raw_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y = problem()
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(
        side=np.where(np.arange(600) % 3, "left", "right"), kind=y
    )
    frame.loc[:9, "a"] = np.nan
    frame.to_csv("table.csv", index=False)

    def run(line):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    run("train table.csv -C inf --missing drop --standardize -o model.npz")
    found = json.loads(run("summary model.npz table.csv --reference 2 --json --plot intervals.png"))
    expected = peer(np.column_stack([X, np.arange(600) % 3 == 0])[10:], (y[10:] + 1) % 3)
    assert (found["base_levels"], found["standard_errors"].pop(3)) == (["side=left"], [None, None])
    assert_allclose(found["standard_errors"], expected.bse, rtol=1e-5)
    assert (tmp_path / "intervals.png").stat().st_size > 5000
    assert "Class 1 against 0" in run("summary model.npz table.csv")
