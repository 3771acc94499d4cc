"""`where=`, against float64 NumPy on scores whose hidden cells are -inf."""

import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from memory import peak_memory
from reference import assert_close, normal

import fastsoftmax as fs

KERNELS = [(fs.softmax, ref.softmax), (fs.log_softmax, ref.log_softmax), (fs.logsumexp, ref.logsumexp)]
each_float = pytest.mark.parametrize("dtype", ref.FLOATS)


def flags(shape):
    return np.asarray(np.random.default_rng(5).random(shape) < 0.6)


def check(z, mask, axis=-1):
    hidden = np.where(mask, z, -np.inf)
    for kernel, reference in KERNELS:
        assert_close(kernel(z, axis, where=mask), reference(hidden, axis), z.dtype, (z.shape, mask.shape))


@each_float
@pytest.mark.parametrize("rows", [1, 2, 19, 300])
def test_every_length_matches_whatever_the_hidden_cells_hold(dtype, rows):
    for classes in [*range(1, 70), 127, 300, 5001]:
        z, mask = normal((rows, classes), dtype, scale=3), flags((rows, classes))
        z[~mask] = np.resize([np.nan, np.inf, 1e30], (~mask).sum())
        check(z, mask)


@given(st.data(), array_shapes(min_dims=1, max_dims=4, max_side=27), st.sampled_from(ref.FLOATS))
def test_any_mask_is_broadcast_along_any_axes(data, shape, dtype):
    sides = tuple(data.draw(st.sampled_from([1, side])) for side in shape)
    mask = flags(sides[data.draw(st.integers(0, len(shape))) :])
    axis = data.draw(st.sampled_from([*range(len(shape)), None, tuple(range(0, len(shape), 2))]))
    layouts = st.sampled_from(["contiguous", "fortran", "reversed", "spaced columns"])
    if mask.ndim:
        mask = ref.LAYOUTS[data.draw(layouts)](mask)
    check(ref.LAYOUTS[data.draw(layouts)](normal(shape, dtype)), mask, axis)


@each_float
@pytest.mark.parametrize("length", [10, 131])
def test_padding_and_causal_masks_of_attention(dtype, length):
    z, causal = normal((9, 16, length, length), dtype), np.tri(length, dtype=bool)
    padding = np.arange(length) < np.arange(9)[:, None, None, None] * length // 8
    for mask in (causal, padding, causal & padding):
        expected = ref.softmax(np.where(mask, z / 0.5, -np.inf))
        assert_close(fs.softmax(z, where=mask, temperature=0.5), expected, dtype)
        copy = z.copy()
        assert fs.softmax(copy, where=mask, out=copy) is copy
        assert np.array_equal(copy, fs.softmax(np.where(mask, z, -np.inf)))


@pytest.mark.parametrize("classes", [3, 100])
def test_a_nan_that_counts_spoils_its_own_row_alone(classes):
    z = np.zeros((20, classes))
    z[7, 1] = np.nan
    spoilt = np.isnan(fs.softmax(z, where=np.arange(classes) < 2)).any(axis=1)
    assert np.flatnonzero(spoilt).tolist() == [7]


def test_a_broadcast_mask_is_not_expanded():
    z, mask = np.zeros((64, 8, 64, 64), np.float32), flags((64, 1, 1, 64))
    fs.softmax(z, where=mask, out=z)
    with peak_memory() as peak:
        fs.softmax(z, where=mask, out=z)
    assert peak[0] < z.size / 4


@pytest.mark.parametrize("kernel", [fs.softmax, fs.log_softmax, fs.logsumexp])
@pytest.mark.parametrize(
    ("mask", "error"),
    [
        ([1, 0, 1], TypeError),
        ([0, -np.inf, 0], TypeError),
        ([True] * 2, ValueError),
        (flags((2, 2, 3)), ValueError),
    ],
)
def test_a_bad_mask_is_refused_by_name(kernel, mask, error):
    with pytest.raises(error, match=r"^where "):
        kernel(np.zeros((2, 3)), where=mask)
