"""Cross-validation without scikit-learn."""

import threading

import numpy as np
import problems
import pytest
from memory import peak_memory
from reference import learnable
from scipy import sparse

import fastsoftmax as fs
from fastsoftmax.data.labels import encode_targets
from fastsoftmax.training.selection import Fold, Path, choose_C, cross_validate, held_out_losses

CS = [1e3, 1e-3, 1.0]


@pytest.mark.parametrize("form", [np.asarray, sparse.csc_array])
def test_noise_gets_the_strongest_penalty_and_a_clean_rule_the_weakest(form):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((300, 10))
    assert choose_C(form(X), generator.integers(3, size=300), Cs=CS) == 1e-3
    assert choose_C(form(X), np.array(["a", "b"])[(X[:, 0] > 0) * 1], Cs=[1e-3, 10.0, 0.1]) == 10.0


@pytest.mark.parametrize(("l1_ratio", "power"), [(0, 2), (1, 1)])
@pytest.mark.parametrize("unit", [1e-8, 1e-6, 1e-4, 1e4, 1e6])
def test_the_search_follows_the_best_C_past_either_end_of_its_grid(unit, l1_ratio, power):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((300, 30))
    y = (X[:, :3] + generator.gumbel(size=(300, 3))).argmax(axis=1)
    plain = held_out_losses(X, y, Cs=np.logspace(-3, 1, 17), l1_ratio=l1_ratio)
    # Features in another unit give the same models at C / unit² under L2, and at C / unit under L1.
    found = choose_C(X * unit, y, l1_ratio=l1_ratio) * unit**power
    assert abs(np.log(found / min(plain, key=plain.get))) < np.log(7.75)


def test_the_search_keeps_to_its_grid_if_the_best_C_is_inside_or_the_grid_is_given():
    X, y = learnable()
    np.testing.assert_allclose(list(held_out_losses(X, y)), np.logspace(-4, 4, 10))
    assert list(held_out_losses(X * 1e-4, y, Cs=CS)) == sorted(CS)


def test_the_search_ends_where_the_loss_levels_off_or_at_its_limits():
    # Every row comes once with each label, so a model can only lose by having weights.
    X, y = np.tile(np.random.default_rng(0).standard_normal((100, 10)), (3, 1)), np.repeat([0, 1, 2], 100)
    assert 1e-8 < min(held_out_losses(X, y)) < 1e-4
    tried = list(held_out_losses(0 * X, y))
    np.testing.assert_allclose([tried[0], tried[-1]], [1e-20, 1e20])


def test_a_fold_gives_the_model_of_its_rows_alone():
    X, y = learnable()
    folds, weights = [np.arange(60), np.r_[40:103, 40:50]], np.linspace(0.5, 2, len(y))
    options = {"solver": fs.Exact(tol=1e-12), "progress": False}
    fits, pairs = {}, [Fold(rows, rows[:1]) for rows in folds]
    scores = cross_validate(
        X,
        encode_targets(y, len(y), np.arange(3), weights),
        pairs,
        [Path([1.0, 0.1], 0.0)],
        lambda rows: lambda model: model.settings["C"] + rows[0],
        fits.__setitem__,
        **options,
    )
    assert scores.tolist() == [[[1.0, 0.1]], [[41.0, 40.1]]]
    assert len(fits) == 4
    for (fold, _, place), model in fits.items():
        rows = folds[fold]
        alone = fs.train(X[rows], y[rows], C=[1.0, 0.1][place], sample_weight=weights[rows], **options)
        np.testing.assert_allclose(model.weights, alone.weights, atol=1e-4)


def test_rows_of_weight_zero_and_a_class_of_one_row_do_not_disturb_the_choice():
    X, y = learnable()
    expected = choose_C(X, y, Cs=CS)
    X, y = np.vstack([X, X[:1], np.full((1, 7), np.nan)]), np.r_[y, 7, 8]
    assert choose_C(X, y, Cs=CS, sample_weight=y != 8) == expected


def test_soft_targets_choose_as_their_labels_do():
    X, y = learnable()
    assert choose_C(X, np.eye(3)[y]) == choose_C(X, y)


def test_the_search_does_not_copy_X():
    X, y, *_ = problems.generate(40_000, 100, 3)
    options = {"Cs": [1.0], "folds": 2, "solver": fs.SGD(0.01, epochs=1)}
    choose_C(X, y, **options)
    with peak_memory() as peak:
        choose_C(X, y, **options)
    assert peak[0] < X.nbytes / 3


def test_one_bar_counts_every_fit(capsys):
    choose_C(*learnable(), Cs=CS, folds=2, progress=True)
    shown = capsys.readouterr().err
    assert "/6" in shown
    assert "iteration" not in shown


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"Cs": []}, "Cs is empty"),
        ({"Cs": [0]}, "Cs"),
        ({"folds": 1}, "folds"),
        ({"folds": 200}, "200 folds"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        choose_C(*learnable(), **options)


def test_folds_side_by_side_have_the_same_bits_and_pass_on_warnings_and_errors():
    X, y = learnable()
    X, y = np.tile(X, (40, 1)) + np.random.default_rng(0).standard_normal((40 * len(y), 7)), np.tile(y, 40)
    one, three = (fs.SoftmaxRegressionCV(Cs=4, n_jobs=threads).fit(X, y) for threads in (1, 3))
    np.testing.assert_array_equal(one.coefs_paths_, three.coefs_paths_)
    np.testing.assert_array_equal(one.scores_, three.scores_)
    with pytest.warns(fs.ConvergenceWarning, match="max_iter=1"):
        choose_C(X, y, solver=fs.Exact(max_iter=1), threads=3)
    X[5, 2], before = np.nan, threading.active_count()
    with pytest.raises(ValueError, match="NaN in row 5"):
        choose_C(X, y, threads=3)
    assert threading.active_count() == before
