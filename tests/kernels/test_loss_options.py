"""The loss as deep-learning programs call it, and softmax over several axes."""

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastsoftmax as fs


@st.composite
def calls(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    classes = draw(st.sampled_from([2, 5, 37, 70]))
    leading = draw(st.sampled_from([(), (1,), (19,), (3, 30), (2, 3, 4)]))
    z = 3 * random.standard_normal((*(n + 1 for n in leading), classes))
    z = z.astype(draw(st.sampled_from(["f4", "f8"])))[tuple(map(slice, leading))]  # with gaps
    options = {
        "label_smoothing": draw(st.sampled_from([0, 0.2])),
        "reduction": draw(st.sampled_from(["mean", "sum", "none"])),
    }
    if draw(st.booleans()):
        options["class_weight"] = random.uniform(0.1, 9, classes) * (np.arange(classes) != 4)
    if draw(st.booleans()):
        return z, random.dirichlet(np.ones(classes), leading), options
    y = np.array(random.integers(classes, size=leading))
    if (ignored := draw(st.sampled_from([None, -100, 1]))) is not None:
        y, options["ignore_index"] = np.where(random.random(leading) < 0.3, ignored, y), ignored
    y.flat[0] = 0
    return z, y, options


def by_formula(z, y, label_smoothing, reduction, class_weight=None, ignore_index=None):
    classes, soft = z.shape[-1], y.shape == z.shape
    weights = np.ones(classes) if class_weight is None else class_weight
    kept = np.ones(z.shape[:-1]) if soft else y != ignore_index
    targets = y if soft else np.eye(classes)[np.where(kept, y, 0)]
    count = kept.sum() if soft else (kept * (targets @ weights)).sum()
    targets = ((1 - label_smoothing) * targets + label_smoothing / classes) * weights * kept[..., None]
    targets /= count if reduction == "mean" else 1
    logs = special.log_softmax(z.astype(float), axis=-1)
    losses = -(targets * logs).sum(axis=-1)
    return losses if reduction == "none" else losses.sum(), np.exp(logs) * targets.sum(
        -1, keepdims=True
    ) - targets


@given(calls())
def test_all_three_follow_the_formula(call):
    z, y, options = call
    loss, gradient = fs.cross_entropy_and_gradient(z, y, **options)
    for ours, expected in zip((loss, gradient), by_formula(z, y, **options), strict=True):
        assert (ours.dtype, ours.shape) == (z.dtype, expected.shape)
        assert_allclose(ours, expected, rtol=50 * np.finfo(z.dtype).eps, atol=50 * np.finfo(z.dtype).eps)
    assert_array_equal(fs.cross_entropy(z, y, **options), loss)
    assert_array_equal(fs.cross_entropy_gradient(z, y, **options), gradient)
    assert fs.cross_entropy_and_gradient(z, y, out=z, **options)[0].tolist() == loss.tolist()
    assert_array_equal(z, gradient)


def test_the_values_are_pytorchs():
    torch = pytest.importorskip("torch")

    @given(calls())
    def check(call):
        z, y, options = call
        loss, gradient = fs.cross_entropy_and_gradient(z.astype(float), y, **options)
        scores, weight = torch.tensor(z.astype(float), requires_grad=True), options.pop("class_weight", None)
        rows, targets = scores.reshape(-1, z.shape[-1]), torch.tensor(y).reshape(-1, *y.shape[z.ndim - 1 :])
        weight = None if weight is None else torch.tensor(weight)
        expected = torch.nn.functional.cross_entropy(rows, targets, weight, **options)
        expected.sum().backward()
        assert_allclose(np.ravel(loss), expected.detach().ravel(), atol=1e-12)
        assert_allclose(gradient, scores.grad, atol=1e-12)

    check()


def test_an_ignored_row_may_hold_anything():
    z, options = np.array([[[0, 0], [np.nan, np.inf]]]), {"ignore_index": -100, "label_smoothing": 0.1}
    loss, gradient = fs.cross_entropy_and_gradient(z, [[0, -100]], class_weight=[1, 1], **options)
    assert loss == pytest.approx(np.log(2))
    assert_allclose(gradient, [[[-0.45, 0.45], [0, 0]]])


def test_a_mean_over_no_rows_is_nan_with_a_warning():
    with pytest.warns(RuntimeWarning, match="Every row is ignored"):
        loss, gradient = fs.cross_entropy_and_gradient(np.ones((2, 3)), [-100, -100], ignore_index=-100)
    assert np.isnan(loss)
    assert not gradient.any()


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([[0, -100]], {}, "pass ignore_index=-100"),
        ([[0, 1, 2]], {}, "last axis"),
        ([[0, 1]], {"class_weight": [1, 1]}, "class_weight has shape"),
        ([[0, 1]], {"class_weight": [1, -1, 1]}, "class_weight has -1"),
        ([[0, 1]], {"sample_weight": [1, 1]}, "sample_weight has shape"),
        (np.eye(3)[None, :2], {"ignore_index": 0}, "needs labels"),
    ],
)
def test_mistakes_are_named(y, options, message):
    with pytest.raises(ValueError, match=message):
        fs.cross_entropy(np.ones((1, 2, 3)), y, **options)


def test_one_pass_from_numba():
    z, y = np.arange(6.0).reshape(2, 3), np.array([0, 2])
    loss, gradient = numba.njit(lambda z, y: fs.cross_entropy_and_gradient(z, y))(z, y)
    for ours, expected in zip((loss, gradient), by_formula(z, y, 0, "mean"), strict=True):
        assert_allclose(ours, expected)


@given(st.data(), arrays.array_shapes(min_dims=1, max_dims=4), st.sampled_from("CF"), st.booleans())
def test_axes_are_scipys(data, shape, order, keepdims):
    z = np.asarray(np.random.default_rng(0).standard_normal(shape), order=order)
    axis = data.draw(st.none() | arrays.valid_tuple_axes(len(shape)))
    expected = special.logsumexp(z, axis, keepdims=keepdims)
    assert_allclose(fs.logsumexp(z, axis, keepdims=keepdims), expected, strict=True)
    assert_allclose(fs.log_softmax(z, axis), special.log_softmax(z, axis), atol=1e-14, strict=True)
    expected = special.softmax(z, axis)
    assert fs.softmax(z, axis, out=z) is z
    assert_allclose(z, expected)


def test_a_repeated_axis_is_refused():
    with pytest.raises(ValueError, match="axis"):
        fs.softmax(np.ones((2, 2)), (0, -2))
