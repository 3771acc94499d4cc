"""The public softmax and its relatives.

`drivers/softmax.py` shares out the rows, and `micro/softmax.py` has the arithmetic.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import ArrayLike

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.api.maps import refuse_short_file
from fastsoftmax.kernels.api.stacks import output_for, run_along
from fastsoftmax.kernels.drivers.softmax import run_softmax
from fastsoftmax.kernels.runtime.compiler import FLOAT32, FLOAT64
from fastsoftmax.support.arrays import Array

Axis = int | tuple[int, ...] | None


def _axes(axis: Axis, z: Array) -> tuple[int, ...]:
    """In rising order."""
    if axis is None:
        return tuple(range(z.ndim))
    if isinstance(axis, int | np.integer):
        return (normalize_axis_index(axis, z.ndim),)
    if not (isinstance(axis, tuple) and all(isinstance(each, int | np.integer) for each in axis)):
        raise TypeError(f"axis must be an integer, a tuple of them or None, but is {axis!r}.")
    return tuple(sorted(normalize_axis_tuple(axis, z.ndim, "axis")))


def _merged(array: Array, axes: tuple[int, ...]) -> tuple[Array, Array, int]:
    """A view with the axes side by side; that with them as one, which may be a copy; and its place."""
    if len(axes) == 1:
        return array, array, axes[0]
    first = min(axes, default=array.ndim)
    end = first + len(axes)
    moved = np.moveaxis(array, axes, range(first, end))
    return (
        moved,
        moved.reshape(*moved.shape[:first], math.prod(moved.shape[first:end]), *moved.shape[end:]),
        first,
    )


def _softmax(z: ArrayLike, axis: Axis, temperature: float, out: Array | None, logarithm: bool) -> Array:
    if not (type(z) is np.ndarray and (z.dtype is FLOAT32 or z.dtype is FLOAT64) and z.flags.aligned):
        z = checks.floats("z", z)
    elif z.base is not None:
        refuse_short_file("z", z)
    if type(temperature) is not float and np.ndim(temperature):
        raise TypeError("temperature must be one number. For one for each row, divide z by them first.")
    if temperature != 1.0:
        least = float(np.finfo(z.dtype).tiny)
        checks.in_range("temperature", temperature, least, 1 / least)
    out = output_for(z, out)
    if axis == -1 and z.ndim:
        run_along(run_softmax, z, z.ndim - 1, out, None, logarithm, float(temperature))
        return out
    axes = _axes(axis, z)
    (_, scores, axis), (moved, result, _) = _merged(z, axes), _merged(out, axes)
    run_along(run_softmax, scores, axis, result, None, logarithm, float(temperature))
    if not np.may_share_memory(out, result):
        moved[...] = result.reshape(moved.shape)
    return out


def softmax(z: ArrayLike, axis: Axis = -1, *, temperature: float = 1.0, out: Array | None = None) -> Array:
    """exp(z / temperature), scaled to sum to 1 along an axis.

    An entry of -inf gets exactly 0, entries of +inf share the probability, and a row that is all -inf gives
    zeros.

    Parameters
    ----------
    z : array_like
        Scores, or logits, of any shape.
    axis : int, tuple of int or None, default -1
        The axes of one row; None for all. The default is the last axis, where SciPy's is all of them.
    temperature : float, default 1
        The scores are divided by it.
    out : ndarray, optional
        For the result. It has z's shape and the result's dtype, and may be z itself.

    Returns
    -------
    ndarray
        Probabilities, with z's shape.

    Examples
    --------
    >>> fs.softmax([[0.0, np.log(3)], [1000.0, 1000.0]])
    array([[0.25, 0.75],
           [0.5 , 0.5 ]])
    """
    return _softmax(z, axis, temperature, out, False)


def log_softmax(
    z: ArrayLike, axis: Axis = -1, *, temperature: float = 1.0, out: Array | None = None
) -> Array:
    """The logarithm of `softmax`, accurate for probabilities near 0 and near 1 alike.

    Parameters
    ----------
    z : array_like
        Scores, or logits, of any shape.
    axis : int, tuple of int or None, default -1
        The axes of one row; None for all. The default is the last axis, where SciPy's is all of them.
    temperature : float, default 1
        The scores are divided by it.
    out : ndarray, optional
        For the result. It has z's shape and the result's dtype, and may be z itself.

    Returns
    -------
    ndarray
        Log probabilities, with z's shape.

    Examples
    --------
    >>> fs.log_softmax([0.0, -1000.0]).tolist()[1]
    -1000.0
    """
    return _softmax(z, axis, temperature, out, True)


def logsumexp(z: ArrayLike, axis: Axis = -1, *, keepdims: bool = False) -> Any:
    """log(sum(exp(z))) along an axis, without overflow. An empty sum gives -inf.

    Parameters
    ----------
    z : array_like
        Scores, or logits, of any shape.
    axis : int, tuple of int or None, default -1
        The axes of one row; None for all. The default is the last axis, where SciPy's is all of them.
    keepdims : bool, default False
        Keep the summed axes, with length 1.

    Returns
    -------
    ndarray or scalar
        With z's shape, less the summed axes.

    Examples
    --------
    >>> fs.logsumexp([[1000.0, 1000.0]]).round(4)
    array([1000.6931])
    """
    z = checks.floats("z", z)
    axes = _axes(axis, z)
    _, scores, axis = _merged(z, axes)
    result = np.empty(
        [1 if i in axes else n for i, n in enumerate(z.shape) if keepdims or i not in axes], z.dtype
    )
    run_along(run_softmax, scores, axis, None, result, True, 1.0)
    if not z.size:
        result.fill(-np.inf)
    return result[()]
