"""softmax, log_softmax and logsumexp."""

import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, normal

import fastsoftmax as fs

each_float = pytest.mark.parametrize("dtype", ref.FLOATS)
each_kernel = pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
each_map = pytest.mark.parametrize("name", ["softmax", "log_softmax"])

# Where longdouble is float64, the reference has rounding errors of its own in the tails.
PRECISE_FLOATS = [dtype for dtype in ref.FLOATS if np.finfo(dtype).eps > np.finfo(np.longdouble).eps]
each_precise_float = pytest.mark.parametrize("dtype", PRECISE_FLOATS)
MAX_ULPS = 4  # on these seeded inputs; the manual's bound is 5, for rare ones reach 4.7


def check(name, z, dtype, axis=-1):
    result = getattr(fs, name)(z, axis)
    assert result.dtype == dtype
    assert_close(result, getattr(ref, name)(z, axis), dtype, (np.shape(z), axis), roundings=4)


def assert_within_ulps(name, z):
    assert ref.ulps(getattr(fs, name)(z), getattr(ref, name)(z)) <= MAX_ULPS, z.shape


@pytest.mark.parametrize(
    "name",
    [
        "softmax",
        "log_softmax",
        "logsumexp",
        "cross_entropy",
        "cross_entropy_gradient",
        "accumulate_gradient",
        "loss_and_gradient",
        "sgd_update",
    ],
)
def test_kernels_have_two_import_paths(name):
    from fastsoftmax import kernels

    assert getattr(kernels, name) is getattr(fs, name)


@each_float
@each_kernel
def test_every_width_and_row_tail_matches_the_reference(name, dtype):
    for classes in ref.WIDTHS:
        for rows in (1, 3, 4, 7, 8, 9, 15, 16, 17, 33):
            check(name, normal((rows, classes), dtype, scale=3), dtype)


@each_float
@each_kernel
@pytest.mark.parametrize("shape", [(40_003, 7), (2051, 101), (5, 50_257)], ids=str)
def test_large_input_matches_the_reference_along_both_axes(name, dtype, shape):
    for axis in (0, 1):
        check(name, normal(shape, dtype, scale=3), dtype, axis)


@each_float
@each_kernel
@pytest.mark.parametrize("layout", ref.LAYOUTS)
def test_any_axis_of_any_layout_works_and_is_left_unchanged(name, dtype, layout):
    for shape in [(19,), (37, 5), (5, 37), (3, 18, 5), (2, 1, 35, 3), (2, 3, 2, 3, 2)]:
        z = ref.LAYOUTS[layout](normal(shape, dtype))
        for axis in range(-z.ndim, z.ndim):
            check(name, z, dtype, axis)
        assert_array_equal(z, normal(shape, dtype))


@each_float
@each_kernel
def test_broadcast_and_permuted_views_work(name, dtype):
    z = normal((4, 9, 21), dtype)
    repeated = [np.broadcast_to(part, z.shape) for part in (z[:1], z[:, :1], z[..., :1], z[0, 0, 0])]
    for view in [*repeated, z.transpose(1, 2, 0), z[::-1, 2:7, ::-2]]:
        for axis in range(3):
            check(name, view, dtype, axis)


@each_kernel
@pytest.mark.parametrize(("given_type", "dtype"), ref.COMPUTED_IN.items())
def test_input_type_decides_the_result_type(name, given_type, dtype):
    check(name, np.abs(normal((19, 21), scale=3)).round().astype(given_type), dtype)


@each_kernel
def test_lists_are_computed_in_float64(name):
    check(name, [[1, 2, 3], [4, 6, 8]], np.float64)


@each_float
def test_empty_input_gives_empty_output(dtype):
    for shape in [(0,), (0, 5), (5, 0), (0, 0), (2, 0, 3)]:
        z = np.empty(shape, dtype)
        assert_array_equal(fs.softmax(z), z, strict=True)
        assert_array_equal(fs.log_softmax(z), z, strict=True)
        assert_array_equal(fs.logsumexp(z), np.full(shape[:-1], -inf, dtype), strict=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_keepdims_leaves_an_axis_of_length_one(axis):
    z = normal((3, 4, 5))
    expected = np.expand_dims(fs.logsumexp(z, axis), axis)
    assert_array_equal(fs.logsumexp(z, axis, keepdims=True), expected, strict=True)


@each_float
@each_map
@pytest.mark.parametrize("temperature", [0.01, 0.7, 2, 1000.0])
def test_temperature_divides_the_scores(name, dtype, temperature):
    for classes in (3, 10, 70):
        z = normal((19, classes), dtype)
        expected = getattr(ref, name)(z.astype(np.longdouble) / temperature)
        assert_close(getattr(fs, name)(z, temperature=temperature), expected, dtype, roundings=8)


@each_precise_float
@pytest.mark.parametrize("temperature", [0.003, 0.7, 3.3, 1e5 / 3])
def test_a_temperature_costs_the_tails_no_accuracy(dtype, temperature):
    z = np.zeros((301, 2), dtype)
    z[:, 1] = np.linspace(0, np.log(np.finfo(dtype).tiny), 301) * temperature
    expected = ref.softmax(z.astype(np.longdouble) / temperature)
    assert ref.ulps(fs.softmax(z, temperature=temperature), expected) <= MAX_ULPS


@each_float
def test_a_low_temperature_does_not_overflow_large_scores(dtype):
    z = np.array([0.5, 0.25, -0.5], dtype) * np.finfo(dtype).max
    assert_array_equal(fs.softmax(z, temperature=1e-3), [1, 0, 0])


@each_float
@each_map
@pytest.mark.parametrize("layout", ref.WRITABLE_LAYOUTS)
def test_out_is_filled_and_returned_and_may_be_z(name, dtype, layout):
    for shape in [(35, 5), (5, 35), (3, 18, 4)]:
        for axis in range(len(shape)):
            z = normal(shape, dtype)
            out, same = ref.LAYOUTS[layout](np.full_like(z, nan)), ref.LAYOUTS[layout](z)
            assert getattr(fs, name)(z, axis, out=out) is out
            assert getattr(fs, name)(same, axis, out=same) is same
            ref.assert_all_close((out, same), [getattr(ref, name)(z, axis)] * 2, dtype, roundings=4)


@each_map
def test_out_is_written_only_inside_its_view(name):
    for classes in range(1, 36):
        frame = np.full((21, classes + 2), 7.0, np.float32)
        getattr(fs, name)(normal((19, classes), np.float32), out=frame[1:-1, 1:-1])
        assert (frame == 7).sum() == frame.size - 19 * classes
        assert (frame[1:-1, 1:-1] <= 1).all()


# Accuracy


@each_precise_float
@each_map
@pytest.mark.parametrize("scale", [1e-3, 1, 10, 40, 300])
def test_results_are_within_a_few_ulp(name, dtype, scale):
    for classes in (2, 3, 10, 16, 17, 100, 1000):
        assert_within_ulps(name, normal((20_000 // classes, classes), dtype, scale=scale))


@each_precise_float
@each_map
@pytest.mark.parametrize("classes", [2, 37])
def test_tails_stay_accurate_through_the_subnormals(name, dtype, classes):
    gaps = np.linspace(0, np.log(np.finfo(dtype).smallest_subnormal) - 3, 3001)
    z = np.repeat(gaps[:, None], classes, axis=1).astype(dtype)
    z[:, 1] = 0.3  # Subtracting this peak is inexact, and exp magnifies the rounding.
    assert_within_ulps(name, z)


@each_precise_float
@each_kernel
@pytest.mark.parametrize("scale", [0, 0.01, 3])
def test_long_rows_lose_no_accuracy(name, dtype, scale):
    z = normal((1, 300_007), dtype, scale=scale)
    z[0, 5] += 0.1
    assert_within_ulps(name, z)


def test_a_confident_float32_row_keeps_its_small_logarithm():
    assert_allclose(fs.log_softmax(np.float32([20, 0])), [-2.0611537e-9, -20], rtol=1e-6)
    assert_allclose(fs.logsumexp(np.float32([0, -20])), 2.0611537e-9, rtol=1e-6)


@each_float
def test_the_largest_finite_scores_do_not_overflow(dtype):
    largest = np.finfo(dtype).max
    z = np.array([[largest, -largest, largest], [-largest, -largest, -largest]], dtype)
    assert_allclose(fs.softmax(z), [[0.5, 0, 0.5], [1 / 3] * 3], rtol=1e-6)
    assert_array_equal(fs.logsumexp(z), [largest, -largest])


# scores, softmax, logsumexp
SPECIAL_ROWS = {
    "a mask gets probability zero": ([0, -inf, 0], [0.5, 0, 0.5], np.log(2)),
    "one survivor gets everything": ([-inf, -inf, -5], [0, 0, 1], -5),
    "one infinity gets everything": ([1, inf, 1e30], [0, 1, 0], inf),
    "infinities share": ([inf, 3, inf], [0.5, 0, 0.5], inf),
    "a masked row gives zeros": ([-inf, -inf, -inf], [0, 0, 0], -inf),
    "NaN fills its row": ([1, nan, 2], nan, nan),
    "NaN beats infinity": ([nan, inf, 2], nan, nan),
    "NaN beats masks": ([-inf, -inf, nan], nan, nan),
}


@each_float
@pytest.mark.parametrize("case", SPECIAL_ROWS)
@pytest.mark.parametrize("layout", ["contiguous", "fortran"])
def test_special_values_decide_their_own_row_and_no_other(case, dtype, layout):
    scores, probabilities, total = SPECIAL_ROWS[case]
    for classes in (3, 8, 10, 16, 17, 37, 130, 5000):
        for row, columns in [(0, [0, 1, 2]), (9, [-3, -2, -1]), (18, [0, classes // 2, -1])]:
            plain = ref.LAYOUTS[layout](normal((19, classes), dtype))
            z = np.copy(plain)
            z[row] = -inf
            z[row, columns] = scores
            p = np.full(classes, nan if np.isnan(total) else 0.0)
            p[columns] = probabilities
            with np.errstate(divide="ignore"):
                log_p = np.log(p)
            for kernel, expected in [(fs.softmax, p), (fs.log_softmax, log_p), (fs.logsumexp, total)]:
                result, others = kernel(z), np.arange(19) != row
                assert_allclose(result[row], expected, rtol=4 * np.finfo(dtype).eps)
                assert_array_equal(result[others], kernel(plain)[others])


# Properties


def score_arrays(elements):
    shapes = arrays.array_shapes(max_dims=2, max_side=40)
    return arrays.arrays(st.sampled_from(ref.FLOATS), shapes, elements=elements)


@given(score_arrays({"allow_nan": False, "allow_infinity": False}))
def test_any_finite_scores_give_a_distribution_that_peaks_where_they_do(z):
    p = fs.softmax(z)
    assert ((p >= 0) & (p <= 1)).all()
    assert_allclose(p.sum(axis=-1, dtype=float), 1, rtol=8 * np.finfo(z.dtype).eps)
    assert_close(np.take_along_axis(p, z.argmax(-1, keepdims=True), -1), p.max(-1, keepdims=True), z.dtype)
    assert (fs.log_softmax(z) <= 0).all()
    assert (fs.logsumexp(z) >= z.max(axis=-1)).all()


@given(score_arrays(st.integers(-400, 400).map(lambda n: n / 8)), st.integers(-(10**6), 10**6))
def test_adding_a_constant_changes_nothing(z, constant):
    # Eighths up to a million are exact in float32, so the differences within a row are too.
    assert_array_equal(fs.softmax(z + constant), fs.softmax(z))
    assert_array_equal(fs.log_softmax(z + constant), fs.log_softmax(z))


@given(score_arrays({"min_value": -50, "max_value": 50}))
def test_the_three_kernels_agree_with_each_other(z):
    assert_close(np.exp(fs.log_softmax(z)), fs.softmax(z), z.dtype)
    assert_close(z - fs.logsumexp(z, keepdims=True), fs.log_softmax(z), z.dtype)


# Errors

BAD_OUTS = {
    "wrong shape": lambda block: np.empty((4, 5)),
    "wrong type": lambda block: np.empty((4, 4), np.int64),
    "read-only": lambda block: ref.read_only(block[:4]),
    "shifted z": lambda block: block[1:],
    "transposed z": lambda block: block[:4].T,
    "reversed z": lambda block: block[3::-1],
}


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "cross_entropy_gradient"])
@pytest.mark.parametrize("case", BAD_OUTS)
def test_an_unusable_out_is_refused(name, case):
    block = normal((5, 4))
    labels = [np.arange(4)] if name == "cross_entropy_gradient" else []
    with pytest.raises((TypeError, ValueError) if case == "wrong type" else ValueError, match=r"\bout\b"):
        getattr(fs, name)(block[:4], *labels, out=BAD_OUTS[case](block))
    assert_array_equal(block, normal((5, 4)))


@each_map
@pytest.mark.parametrize("temperature", [0, -1.0, inf, nan])
def test_temperature_must_be_positive_and_finite(name, temperature):
    with pytest.raises(ValueError, match="temperature"):
        getattr(fs, name)(np.ones(3), temperature=temperature)


@each_kernel
@pytest.mark.parametrize("axis", [2, -3])
def test_a_missing_axis_is_refused(name, axis):
    with pytest.raises(ValueError, match="axis"):
        getattr(fs, name)(np.ones((2, 3)), axis)


@each_kernel
@pytest.mark.parametrize("z", [np.ones(3, complex), np.array(["1", "2"])], ids=["complex", "strings"])
def test_scores_must_be_real_numbers(name, z):
    with pytest.raises((TypeError, ValueError), match=r"\bz\b"):
        getattr(fs, name)(z)


@pytest.mark.parametrize("temperature", [[1.0, 2.0], np.ones((2, 1))])
def test_a_temperature_for_each_row_is_named(temperature):
    with pytest.raises(TypeError, match="temperature must be one number"):
        fs.softmax(np.zeros((2, 3)), temperature=temperature)
