"""cross_entropy and its gradient."""

import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_all_close, assert_close, normal

import fastsoftmax as fs

each_float = pytest.mark.parametrize("dtype", ref.FLOATS)
each_target = pytest.mark.parametrize("kind", ["hard", "one-hot", "soft"])
each_width = pytest.mark.parametrize("classes", [3, 10, 37, 70])


def both(z, y, **options):
    return fs.cross_entropy(z, y, **options), fs.cross_entropy_gradient(z, y, **options)


def check(z, y, dtype, **options):
    loss, gradient = both(z, y, **options)
    assert loss.dtype == gradient.dtype == dtype
    assert_all_close((loss, gradient), ref.cross_entropy(z, y, **options), dtype, z.shape, roundings=16)


@each_float
@each_target
def test_every_width_and_row_tail_matches_the_reference(dtype, kind):
    for classes in ref.WIDTHS:
        for rows in (1, 3, 8, 15, 16, 17, 33):
            z = normal((rows, classes), dtype, scale=3)
            check(z, ref.targets(kind, rows, classes, dtype), dtype, reduction="none")


@each_float
@each_target
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weighted", [False, True])
def test_options_combine(dtype, kind, reduction, smoothing, weighted):
    for rows, classes in [(21, 3), (21, 10), (21, 37)]:
        options = {"sample_weight": ref.sample_weights(rows) if weighted else None, "reduction": reduction}
        z, y = normal((rows, classes), dtype), ref.targets(kind, rows, classes, dtype)
        check(z, y, dtype, label_smoothing=smoothing, **options)


@each_float
@each_target
@pytest.mark.parametrize("shape", [(40_003, 7), (2051, 101), (5, 50_257)], ids=str)
def test_large_input_matches_the_reference(dtype, kind, shape):
    y = ref.targets(kind, *shape, dtype)
    check(normal(shape, dtype), y, dtype, sample_weight=ref.sample_weights(shape[0]), reduction="sum")


@each_float
@each_target
@each_width
@pytest.mark.parametrize("layout", ref.LAYOUTS)
def test_every_argument_may_have_any_layout(dtype, kind, classes, layout):
    arguments = normal((21, classes), dtype), ref.targets(kind, 21, classes), ref.sample_weights(21)
    z, y, share = map(ref.LAYOUTS[layout], arguments)
    check(z, y, dtype, sample_weight=share, reduction="none")


def test_every_argument_may_be_broadcast():
    z, share = np.broadcast_to(normal(5), (21, 5)), np.broadcast_to(2.0, 21)
    for y in (np.broadcast_to(3, 21), np.broadcast_to(0.2, (21, 5))):
        check(z, y, np.float64, sample_weight=share, reduction="none")


@pytest.mark.parametrize(("given_type", "dtype"), ref.COMPUTED_IN.items())
def test_scores_decide_the_result_type_and_one_hot_targets_do_not(given_type, dtype):
    z = np.abs(normal((19, 5), scale=3)).round()
    check(z.astype(given_type), ref.targets("hard", 19, 5), dtype)
    check(z.astype(np.float32), ref.targets("one-hot", 19, 5, given_type), np.float32)


@pytest.mark.parametrize("label_type", [np.uint8, np.int8, np.int32, np.uint64])
def test_labels_may_be_any_integers(label_type):
    check(normal((19, 5)), ref.targets("hard", 19, 5).astype(label_type), np.float64)


@each_float
@each_target
@each_width
@pytest.mark.parametrize("layout", ref.WRITABLE_LAYOUTS)
def test_out_is_filled_and_returned_and_may_be_z(dtype, kind, classes, layout):
    z, y = normal((21, classes), dtype), ref.targets(kind, 21, classes, dtype)
    options = {"sample_weight": ref.sample_weights(21), "reduction": "sum"}
    out, same = ref.LAYOUTS[layout](np.full_like(z, nan)), ref.LAYOUTS[layout](z)
    assert fs.cross_entropy_gradient(z, y, out=out, **options) is out
    assert fs.cross_entropy_gradient(same, y, out=same, **options) is same
    assert_all_close((out, same), [ref.cross_entropy(z, y, **options)[1]] * 2, dtype)


@each_target
def test_the_gradient_agrees_with_finite_differences(kind):
    z, y = normal((6, 5)), ref.targets(kind, 6, 5)
    options = {"sample_weight": ref.sample_weights(6), "label_smoothing": 0.1}
    slopes = ref.finite_differences(lambda point: fs.cross_entropy(point, y, **options), z)
    assert_allclose(fs.cross_entropy_gradient(z, y, **options), slopes, atol=1e-8)


@given(
    arrays.arrays(
        st.sampled_from(ref.FLOATS),
        arrays.array_shapes(min_dims=2, max_dims=2, max_side=40),
        elements={"min_value": -1000, "max_value": 1000},
    )
)
def test_losses_are_not_negative_and_gradient_rows_sum_to_zero(z):
    losses, gradient = both(z, ref.targets("hard", *z.shape), reduction="none")
    assert (losses >= 0).all()
    assert_close(gradient.sum(axis=1), np.zeros(len(z)), z.dtype)
    one_hot = both(z, ref.targets("one-hot", *z.shape), reduction="none")
    assert_all_close(one_hot, (losses, gradient), z.dtype)


@pytest.mark.parametrize("y", [[0], [[1.0, 0.0]], [[0.3, 0.7]]], ids=str)
def test_huge_equal_float32_scores_cost_log_two(y):
    assert_allclose(fs.cross_entropy(np.float32([[1e8, 1e8]]), y), np.log(2), rtol=3e-7)


@each_width
@pytest.mark.parametrize("kind", ["hard", "one-hot"])
def test_a_confident_float32_row_keeps_its_small_loss_and_gradient(classes, kind):
    y, one_hot = ref.targets(kind, 1, classes), ref.targets("one-hot", 1, classes, np.float32)
    loss, gradient = both(20 * one_hot, y)
    assert_allclose(loss, (classes - 1) * np.exp(-20), rtol=1e-6)
    assert_allclose(gradient, np.exp(-20) * (1 - classes * one_hot.astype(float)), rtol=1e-6)


@each_float
def test_a_hopeless_row_has_a_finite_loss(dtype):
    assert_all_close(both(np.array([[0, -5000]], dtype), [1]), (5000, [[1, -1]]), dtype, roundings=1)


def test_a_million_float32_losses_are_summed_without_drift():
    z = np.broadcast_to(np.float32([0.3, 0.1]), (1_000_000, 2))
    assert_allclose(fs.cross_entropy(z, np.zeros(len(z), int)), ref.cross_entropy(z[:1], [0])[0], rtol=5e-7)


@each_float
@each_target
@each_width
def test_a_masked_class_with_no_target_adds_nothing(dtype, kind, classes):
    z, y = normal((19, classes), dtype), ref.targets(kind, 19, classes, dtype)
    wider = y + 1 if kind == "hard" else np.insert(y, 0, 0, axis=1)
    loss, gradient = both(np.insert(z, 0, -inf, axis=1), wider, reduction="none")
    assert_array_equal(gradient[:, 0], 0)
    assert_all_close((loss, gradient[:, 1:]), ref.cross_entropy(z, y, reduction="none"), dtype)


@each_float
@pytest.mark.parametrize("one_hot", [False, True])
@pytest.mark.parametrize(
    ("scores", "loss", "gradient"),
    [
        ([-inf, 0, 0], inf, [-1, 0.5, 0.5]),
        ([inf, 0, inf], np.log(2), [-0.5, 0, 0.5]),
        ([inf, 0, -inf], 0, [0, 0, 0]),
        ([0, inf, 0], inf, [-1, 1, 0]),
    ],
)
def test_infinite_scores_give_the_limits(dtype, one_hot, scores, loss, gradient):
    y = [[1.0, 0.0, 0.0]] if one_hot else [0]
    assert_all_close(both(np.array([scores], dtype), y), (loss, [gradient]), dtype)


@each_float
@each_target
@each_width
def test_nan_spoils_its_own_row_and_no_other(dtype, kind, classes):
    z, y = normal((19, classes), dtype), ref.targets(kind, 19, classes, dtype)
    losses, gradient = ref.cross_entropy(z, y, reduction="none")
    z[5, -1] = losses[5] = gradient[5] = nan
    assert_all_close(both(z, y, reduction="none"), (losses, gradient), dtype)
    assert np.isnan(fs.cross_entropy(z, y))


@each_float
@each_target
@each_width
def test_rows_of_weight_zero_may_hold_anything(dtype, kind, classes):
    z, y, share = normal((21, classes), dtype), ref.targets(kind, 21, classes), ref.sample_weights(21)
    expected = ref.cross_entropy(z, y, sample_weight=share)
    z[share == 0] = np.array([[nan], [inf], [-inf], [0]])
    y[share == 0] = [-100, classes, 10**12, -1] if kind == "hard" else nan
    loss, gradient = both(z, y, sample_weight=share)
    assert_all_close((loss, gradient), expected, dtype)
    assert_array_equal(gradient[share == 0], 0)
    assert_array_equal(fs.cross_entropy(z, y, sample_weight=share, reduction="none")[share == 0], 0)


@pytest.mark.parametrize("rows", [0, 4])
def test_nothing_to_average_is_an_error_but_its_sum_is_zero(rows):
    z, y, share = np.ones((rows, 3)), np.zeros(rows, int), np.zeros(rows) if rows else None
    assert_all_close(both(z, y, sample_weight=share, reduction="sum"), (0, np.zeros_like(z)), float)
    assert_array_equal(fs.cross_entropy(z, y, sample_weight=share, reduction="none"), np.zeros(rows))
    for kernel in (fs.cross_entropy, fs.cross_entropy_gradient):
        with pytest.raises(ValueError, match=r"mean|rows|weight"):
            kernel(z, y, sample_weight=share)


@pytest.mark.parametrize("name", ["cross_entropy", "cross_entropy_gradient"])
@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("z", np.ones(3)),
        ("z", np.ones((2, 3, 1))),
        ("y", [0, 3]),
        ("y", [-1, 0]),
        ("y", [0, 2**32]),
        ("y", [0, 1.5]),
        ("y", [0, 1, 2]),
        ("y", np.full((2, 2), 0.5)),
        ("y", np.ones((2, 3, 1))),
        ("y", [[1, 0, 0], [0.5, 0.4, 0]]),
        ("y", [[1, 0, 0], [1.5, -0.5, 0]]),
        ("y", [[1, 0, 0], [1, nan, 0]]),
        ("sample_weight", [1.0]),
        ("sample_weight", [2, -1]),
        ("sample_weight", [1, nan]),
        ("sample_weight", [1, inf]),
        ("label_smoothing", -0.1),
        ("label_smoothing", 1.1),
        ("label_smoothing", nan),
        ("reduction", "median"),
    ],
)
def test_a_bad_argument_is_refused_by_name(name, argument, value):
    with pytest.raises(ValueError, match=rf"\b{argument}\b"):
        getattr(fs, name)(**{"z": np.ones((2, 3)), "y": [0, 1], argument: value})
