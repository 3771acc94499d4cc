"""Each row's own gradient, measured and clipped, against the same gradient formed in float64."""

import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import assert_all_close, assert_close, problem

import fastsoftmax as fs

pytestmark = pytest.mark.usefixtures("each_route")
each_float = pytest.mark.parametrize("dtype", ref.FLOATS)


def clipped(X, y, weights, bias, clip, **options):
    sums = np.zeros_like(weights), None if bias is None else np.zeros_like(bias)
    return fs.accumulate_gradient(X, y, weights, bias, *sums, clip=clip, **options), *sums


def check(matrix, X, y, weights, bias, **options):
    norms = ref.gradient_norms(X, y, weights, bias, **options)
    assert_close(fs.gradient_norms(matrix(X), y, weights, bias, **options), norms, X.dtype)
    clip = max(float(np.median(norms)), 0.1)
    found = clipped(matrix(X), y, weights, bias, clip, **options)
    assert_all_close(found, ref.clipped_gradient(X, y, weights, bias, clip, **options), X.dtype)


@each_float
@pytest.mark.parametrize("matrix", ref.MATRICES)
@pytest.mark.parametrize("shape", [(71, 11, 3), (2111, 40, 10), (70, 1500, 67)], ids=str)
def test_any_kind_of_matrix_is_measured_and_clipped(dtype, matrix, shape):
    X, y, weights, bias = problem(*shape, dtype)
    check(ref.MATRICES[matrix], X, y, weights, bias)
    check(ref.MATRICES[matrix], X, y, weights, None, sample_weight=ref.sample_weights(len(X)))


@given(
    st.tuples(st.integers(1, 70), st.integers(1, 70), st.integers(1, 40)),
    st.sampled_from(ref.FLOATS),
    st.sampled_from(list(ref.MAIN_MATRICES.values())),
    st.sampled_from(["hard", "soft"]),
    st.sampled_from([0.0, 0.2]),
)
def test_any_shape_and_target_is_measured_and_clipped(shape, dtype, matrix, kind, smoothing):
    X, _, weights, bias = problem(*shape, dtype)
    check(matrix, X, ref.targets(kind, shape[0], shape[2]), weights, bias, label_smoothing=smoothing)


@pytest.mark.parametrize(("dtype", "size"), [("f4", 1e25), ("f4", 1e-25), ("f8", 1e200), ("f8", 1e-200)])
@pytest.mark.parametrize("matrix", ref.MAIN_MATRICES.values())
def test_rows_whose_squares_overflow_or_vanish_keep_their_norms(dtype, size, matrix):
    X, weights = matrix(np.array([[3.0, 4.0]] * 9, dtype) * size), np.zeros((2, 2), dtype)
    assert_allclose(fs.gradient_norms(X, [0] * 9, weights), 5 * size * np.sqrt(0.5), rtol=1e-6)
    assert_allclose(np.linalg.norm(clipped(X, [0] * 9, weights, None, size)[1] / size), 9, rtol=1e-6)


def test_a_confident_row_keeps_its_tiny_norm():
    norms = fs.gradient_norms(np.ones((9, 1), np.float32), [0] * 9, np.array([[50, 0]], np.float32))
    assert_allclose(norms, np.sqrt(2) * np.exp(-50.0), rtol=1e-6)


def test_one_row_moves_the_sum_by_no_more_than_the_clip():
    X, y, weights, _ = problem(1, 30, 5)
    sums = np.zeros((30, 5)), np.zeros(5)
    fs.accumulate_gradient(X, y, weights, None, *sums, sample_weight=[1000], clip=0.25)
    assert np.linalg.norm(np.vstack(sums)) == pytest.approx(0.25)


def test_a_clip_that_no_row_reaches_changes_no_bit():
    X, y, weights, bias = problem(300, 30, 5)
    assert_all_close(
        clipped(X, y, weights, bias, 1e9), clipped(X, y, weights, bias, None), float, roundings=0
    )


def test_norms_have_the_leading_axes_and_are_zero_where_ignored():
    X, y, weights, bias = problem(24, 5, 3)
    expected = np.where(y == 1, 0, ref.gradient_norms(X, y, weights, bias)).reshape(4, 6)
    assert_close(
        fs.gradient_norms(X.reshape(4, 6, 5), y.reshape(4, 6), weights, bias, ignore_index=1), expected, float
    )


def test_a_matrix_with_duplicates_is_left_as_it_was():
    X, y, weights, bias = problem(24, 5, 3)
    twice = ref.SPARSE["csr, unsorted duplicates"](X)
    before = twice.data.copy(), twice.indices.copy()
    fs.gradient_norms(twice, y, weights, bias)
    assert all(map(np.array_equal, before, (twice.data, twice.indices)))


@pytest.mark.parametrize("clip", [0, -1, np.nan])
def test_a_bad_clip_is_refused_by_name(clip):
    with pytest.raises(ValueError, match=r"^clip "):
        clipped(*problem(2, 4, 3), clip)


def test_a_row_whose_scores_overflow_cannot_spoil_a_clipped_sum():
    X, weights = np.float32([[1e38, 1e38], [1, 1]]), np.float32([[5, 0], [-5, 1]])
    X[0] *= 3
    without = ref.clipped_gradient(X[1:], [0], weights, None, 1.0)[1]
    assert np.linalg.norm(clipped(X, [0, 0], weights, None, 1.0)[1] - without) <= 1.000001
    assert fs.gradient_norms(X[:1], [0], np.float32([[0.5, 0], [0, 0]])) == 0
