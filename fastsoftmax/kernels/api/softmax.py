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
from fastsoftmax.kernels.api.stacks import output_for, refuse_partial_overlap, run_along
from fastsoftmax.kernels.drivers.softmax import run_softmax, run_softmax_backward
from fastsoftmax.kernels.micro.masks import NO_MASK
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


def _flags(where: ArrayLike, z: Array) -> Array:
    """The mask, broadcast to z's shape without a copy."""
    flags = checks.unmasked("where", where)
    if flags.dtype != bool:
        raise TypeError(
            f"where must hold booleans, but its dtype is {flags.dtype}. For a mask of 0 and 1, pass "
            "mask != 0; one of 0 and -inf can be added to z."
        )
    try:
        return np.broadcast_to(flags, z.shape)
    except ValueError:
        raise ValueError(
            f"where has shape {flags.shape}, which does not broadcast to z's, {z.shape}."
        ) from None


def _run_over(
    kernel: Any,
    z: Array,
    axis: Axis,
    beside: Array | None,
    out: Array | None,
    per_row: Array | None,
    *options: Any,
) -> None:
    """`run_along`, for any axes."""
    if axis == -1 and z.ndim:
        run_along(kernel, z, z.ndim - 1, out, per_row, *options, beside=beside)
        return
    axes = _axes(axis, z)
    _, scores, axis = _merged(z, axes)
    beside = None if beside is None else _merged(beside, axes)[1]
    moved, result = (None, None) if out is None else _merged(out, axes)[:2]
    run_along(kernel, scores, axis, result, per_row, *options, beside=beside)
    if moved is not None and result is not None and not np.may_share_memory(moved, result):
        moved[...] = result.reshape(moved.shape)


def _softmax(
    z: ArrayLike, axis: Axis, where: ArrayLike | None, temperature: float, out: Array | None, logarithm: bool
) -> Array:
    if not (type(z) is np.ndarray and (z.dtype is FLOAT32 or z.dtype is FLOAT64) and z.flags.aligned):
        z = checks.floats("z", z)
    elif z.base is not None:
        refuse_short_file("z", z)
    if type(temperature) is not float and np.ndim(temperature):
        raise TypeError("temperature must be one number. For one for each row, divide z by them first.")
    if temperature != 1.0:
        least = float(np.finfo(z.dtype).tiny)
        checks.in_range("temperature", temperature, least, 1 / least)
    if where is not None:
        flags = _flags(where, z)
        out = output_for(z, out, {"where": flags})
        _run_over(run_softmax, z, axis, flags, out, None, logarithm, float(temperature))
        return out
    out = output_for(z, out)
    if axis == -1 and z.ndim:  # one call fewer shows in a short row's time
        run_along(run_softmax, z, z.ndim - 1, out, None, NO_MASK, logarithm, float(temperature))
    else:
        _run_over(run_softmax, z, axis, None, out, None, NO_MASK, logarithm, float(temperature))
    return out


def softmax(
    z: ArrayLike,
    axis: Axis = -1,
    *,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
    out: Array | None = None,
) -> Array:
    """exp(z / temperature), scaled to sum to 1 along an axis.

    An entry of -inf gets exactly 0, entries of +inf share the probability, and a row that is all -inf gives
    zeros.

    Parameters
    ----------
    z : array_like
        Scores, or logits, of any shape.
    axis : int, tuple of int or None, default -1
        The axes of one row; None for all. The default is the last axis, where SciPy's is all of them.
    where : array_like of bool, optional
        A mask, which is broadcast to z's shape. A cell where it is False counts as -inf, even if it is NaN.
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
    return _softmax(z, axis, where, temperature, out, False)


def log_softmax(
    z: ArrayLike,
    axis: Axis = -1,
    *,
    where: ArrayLike | None = None,
    temperature: float = 1.0,
    out: Array | None = None,
) -> Array:
    """The logarithm of `softmax`, accurate for probabilities near 0 and near 1 alike.

    Parameters
    ----------
    z : array_like
        Scores, or logits, of any shape.
    axis : int, tuple of int or None, default -1
        The axes of one row; None for all. The default is the last axis, where SciPy's is all of them.
    where : array_like of bool, optional
        A mask, which is broadcast to z's shape. A cell where it is False counts as -inf, even if it is NaN.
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
    return _softmax(z, axis, where, temperature, out, True)


def logsumexp(
    z: ArrayLike, axis: Axis = -1, *, where: ArrayLike | None = None, keepdims: bool = False
) -> Any:
    """log(sum(exp(z))) along an axis, without overflow. An empty sum gives -inf.

    Parameters
    ----------
    z : array_like
        Scores, or logits, of any shape.
    axis : int, tuple of int or None, default -1
        The axes of one row; None for all. The default is the last axis, where SciPy's is all of them.
    where : array_like of bool, optional
        A mask, which is broadcast to z's shape. A cell where it is False counts as -inf, even if it is NaN.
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
    result = np.empty(
        [1 if i in axes else n for i, n in enumerate(z.shape) if keepdims or i not in axes], z.dtype
    )
    if where is None:
        _run_over(run_softmax, z, axis, None, None, result, NO_MASK, True, 1.0)
    else:
        _run_over(run_softmax, z, axis, _flags(where, z), None, result, True, 1.0)
    if not z.size:
        result.fill(-np.inf)
    return result[()]


def softmax_backward(p: ArrayLike, grad: ArrayLike, axis: Axis = -1, *, out: Array | None = None) -> Array:
    """Carry a gradient back through `softmax`: p * (grad - sum(p * grad)).

    A cell where p is 0, such as a masked one, gets 0 and adds nothing to the sum, whatever grad holds there.

    Parameters
    ----------
    p : array_like
        What `softmax` returned. If it had a temperature, divide the result by that.
    grad : array_like
        The gradient in p, of the same shape.
    axis : int, tuple of int or None, default -1
        That of the softmax.
    out : ndarray, optional
        For the result. It has p's shape and the result's dtype, and may be p or grad itself.

    Returns
    -------
    ndarray
        The gradient in the scores, in the wider of the two precisions.

    Examples
    --------
    >>> fs.softmax_backward([0.25, 0.75], [1.0, 0.0])
    array([ 0.1875, -0.1875])
    """
    p, grad = checks.floats("p", p), checks.floats("grad", grad)
    checks.shaped("grad", grad, p.shape, "that of p")
    dtype = checks.common_dtype(p.dtype, grad.dtype)
    p, grad = p.astype(dtype, copy=False), grad.astype(dtype, copy=False)
    out = output_for(p, out, name="p")
    refuse_partial_overlap(out, "grad", grad)
    _run_over(run_softmax_backward, p, axis, grad, out, None)
    return out
