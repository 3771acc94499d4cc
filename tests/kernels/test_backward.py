"""The gradients that pass below the softmax: in its scores, and in X."""

import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from memory import peak_memory
from reference import assert_all_close, assert_close, normal, problem

import fastsoftmax as fs
from fastsoftmax.kernels.drivers import batches, routes

each_float = pytest.mark.parametrize("dtype", ref.FLOATS)


@each_float
@pytest.mark.parametrize("rows", [1, 19, 300])
def test_softmax_backward_at_every_length(dtype, rows):
    for classes in [*range(1, 70), 1001]:
        p, grad = ref.softmax(normal((rows, classes))).astype(dtype), normal((rows, classes), dtype, seed=1)
        assert_close(fs.softmax_backward(p, grad), ref.softmax_backward(p, grad), dtype, roundings=4)


@given(st.data(), array_shapes(max_dims=4, max_side=27), st.sampled_from(ref.FLOATS))
def test_softmax_backward_takes_any_layouts_and_axes(data, shape, dtype):
    axis = data.draw(st.sampled_from([*range(len(shape)), None, tuple(range(0, len(shape), 2))]))
    values = (
        ref.softmax(normal(shape), axis).astype(dtype),
        normal(shape, dtype, seed=1),
        np.zeros(shape, dtype),
    )
    arrays = [data.draw(st.sampled_from(list(ref.WRITABLE_LAYOUTS.values())))(each) for each in values]
    out = arrays[data.draw(st.integers(0, 2))]
    assert fs.softmax_backward(*arrays[:2], axis, out=out) is out
    assert_close(out, ref.softmax_backward(*values[:2], axis), dtype)


def test_softmax_backward_agrees_with_finite_differences():
    z, grad = normal((2, 3, 5))
    slopes = ref.finite_differences(lambda z: np.sum(ref.softmax(z) * grad), z)
    np.testing.assert_allclose(fs.softmax_backward(fs.softmax(z), grad), slopes, atol=1e-9)


@pytest.mark.parametrize("classes", [5, 500])
def test_softmax_backward_keeps_the_digits_of_a_nearly_even_gradient(classes):
    p, grad = fs.softmax(normal((9, classes), np.float32)), 1000 + normal((9, classes), np.float32, seed=1)
    assert ref.ulps(fs.softmax_backward(p, grad), ref.softmax_backward(p, grad)) <= 2


@pytest.mark.parametrize("classes", [5, 500])
def test_a_masked_cell_takes_no_part_whatever_its_gradient(classes):
    p, grad = fs.softmax(normal((9, classes)), where=np.arange(classes) > 1), normal((9, classes))
    expected = ref.softmax_backward(p, grad)
    grad[:, :2] = np.inf, np.nan
    assert_close(fs.softmax_backward(p, grad), expected, float)


def test_softmax_backward_refuses_bad_input():
    both = np.zeros(7)
    with pytest.raises(ValueError, match="grad has shape"):
        fs.softmax_backward(np.ones((2, 3)), np.ones(3))
    with pytest.raises(ValueError, match="out overlaps grad"):
        fs.softmax_backward(np.ones(6), both[1:], out=both[:-1])
    assert fs.softmax_backward(np.ones(2, np.float32), np.ones(2)).dtype == np.float64


def expected_with_grad_X(X, y, weights, bias, **options):
    residuals = ref.cross_entropy(ref.dense(X) @ weights.astype(float) + bias, y, **options)[1]
    return *ref.loss_and_gradient(X, y, weights, bias, **options), residuals @ weights.T


@pytest.mark.parametrize("by_products", [False, True])
@each_float
@pytest.mark.parametrize("matrix", ref.MAIN_MATRICES)
@pytest.mark.parametrize("kind", ["hard", "soft"])
@pytest.mark.parametrize(
    "shape", [(1, 3, 2), (71, 11, 37), (4500, 33, 5), (4100, 1, 70), (90, 600, 530)], ids=str
)
def test_grad_X_matches_the_reference(dtype, matrix, kind, shape, by_products, monkeypatch):
    monkeypatch.setattr(routes, "suits_products", lambda *_: by_products)
    X, _, weights, bias = problem(*shape, dtype)
    y = ref.targets(kind, shape[0], shape[2])
    for options in (
        {},
        {"sample_weight": ref.sample_weights(len(X)), "label_smoothing": 0.1, "reduction": "sum"},
    ):
        grad_X = np.full_like(X, np.nan, order="F" if options and kind == "soft" else "C")
        found = fs.loss_and_gradient(ref.MATRICES[matrix](X), y, weights, bias, grad_X=grad_X, **options)
        assert_all_close((*found, grad_X), expected_with_grad_X(X, y, weights, bias, **options), dtype)


def test_grad_X_agrees_with_finite_differences():
    X, y, weights, bias = problem(6, 4, 3)
    fs.loss_and_gradient(X, y, weights, bias, grad_X=(grad_X := np.empty_like(X)))
    slopes = ref.finite_differences(lambda X: ref.loss_and_gradient(X, y, weights, bias)[0], X)
    np.testing.assert_allclose(grad_X, slopes, atol=1e-9)


@pytest.mark.parametrize(
    "cut", [np.s_[:], np.s_[:, :-1], np.s_[::-1, ::2]], ids=["whole", "shifted", "spaced"]
)
@pytest.mark.parametrize("ignored", [False, True])
def test_a_language_models_head_takes_leading_axes_and_padding(cut, ignored):
    X, y, weights, bias = problem(7 * 700, 9, 80)
    X, y, grad_X = X.reshape(7, 700, 9)[cut], y.reshape(7, 700)[cut], np.full((7, 700, 9), np.nan)[cut]
    kept = np.ones(y.shape, bool)
    kept[2:, 300:] = not ignored
    X[~kept], y[~kept] = np.nan, -100
    *expected, slopes = expected_with_grad_X(X[kept], y[kept], weights, bias)
    assert_all_close(fs.loss_and_gradient(X, y, weights, bias, ignore_index=-100), expected, float)
    found = fs.loss_and_gradient(X, y, weights, bias, ignore_index=-100, grad_X=grad_X)
    assert_all_close((*found, grad_X[kept]), (*expected, slopes), float)
    assert not grad_X[~kept].any()


def test_one_row_needs_no_leading_axis():
    X, y, weights, bias = problem(1, 4, 3)
    found = fs.loss_and_gradient(X[0], y[0], weights, bias, grad_X=(grad_X := np.empty(4)))
    assert_all_close((*found, grad_X[None]), expected_with_grad_X(X, y, weights, bias), float)


def test_ignoring_every_row_gives_nan_and_no_gradient():
    X, y, weights, bias = problem(4, 4, 3)
    with pytest.warns(RuntimeWarning, match="Every row is ignored") as caught:
        loss, *gradients = fs.loss_and_gradient(
            X, 0 * y, weights, bias, ignore_index=0, grad_X=(own := X + 1)
        )
    assert np.isnan(loss)
    assert not any(each.any() for each in (*gradients, own))
    assert caught[0].filename == __file__


def test_nan_in_a_later_batch_is_named_by_its_own_row():
    X, y, weights, bias = problem(5000, 4, 70)
    X[4321, 2] = np.nan
    for sample_weight in (None, ref.sample_weights(5000)):
        with pytest.raises(ValueError, match="NaN in row 4321, column 2"):
            fs.loss_and_gradient(X, y, weights, bias, sample_weight=sample_weight)


def test_a_bad_grad_X_is_refused_by_name():
    X, y, weights, bias = problem(4, 4, 3)
    for grad_X in (X, X.T, np.empty((4, 3)), np.empty((4, 4), np.float32), ref.read_only(X)):
        with pytest.raises(ValueError, match=r"^grad_X "):
            fs.loss_and_gradient(X, y, weights, bias, grad_X=grad_X)


def test_a_wide_head_never_holds_the_scores():
    X, y, weights, bias = problem(4000, 16, 8000, np.float32)
    grad_X = np.empty_like(X)
    fs.loss_and_gradient(X[:2], y[:2], weights, bias)
    with peak_memory() as peak:
        fs.loss_and_gradient(X, y, weights, bias, grad_X=grad_X)
    assert peak[0] < 4000 * 8000 * 4 / 8


def test_many_batches_of_a_wide_model_are_summed_without_drift(monkeypatch):
    monkeypatch.setattr(batches, "MOST_ELEMENTS", 1 << 11)  # so these weights count as large
    row, y, weights, bias = problem(1, 20, 64, np.float32)
    found = fs.loss_and_gradient(
        np.broadcast_to(row + 1, (400_000, 20)), np.repeat(y, 400_000), weights, bias
    )
    assert_all_close(found, ref.loss_and_gradient(row + 1, y, weights, bias), np.float32)
