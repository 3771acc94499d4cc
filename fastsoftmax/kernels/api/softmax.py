"""The public kernels that work on scores: softmax and its relatives, and cross-entropy.

`drivers/softmax.py` shares out the rows, and `micro/softmax.py` has the arithmetic.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.softmax import run_cross_entropy, run_softmax
from fastsoftmax.kernels.operands.layout import Array
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.compiler import FLOAT32, FLOAT64
from fastsoftmax.kernels.runtime.pool import team_for

_REDUCTIONS = ("mean", "sum", "none")
_NO_STACK = (None, 0, 0, 0)
# With fewer strided rows than this, a tile would be mostly padding, so they are copied instead.
_COPIED_ROWS = 24


def _axis(axis: int, z: Array) -> int:
    if not isinstance(axis, int | np.integer):
        raise TypeError(f"axis must be one integer, but is {axis!r}. Reshape z to cover several axes.")
    return normalize_axis_index(axis, z.ndim)


def _output(z: Array, out: Array | None, inputs: Mapping[str, Array | None] = {}) -> Array:
    """A new array for the result, or the caller's, which must be z itself or apart from every input."""
    if out is None:
        return np.empty_like(z)
    checks.writable("out", out, z.shape, z.dtype, inputs)
    if checks.overlap(out, z) and not (
        out is z or (out.strides, out.ctypes.data) == (z.strides, z.ctypes.data)
    ):
        raise ValueError("out overlaps z in memory. Pass z itself, or a separate array.")
    return out


def _as_stacks(z: Array, out: Array | None, axis: int) -> tuple[Array, Array | None]:
    """Both as (planes, rows, classes): views where the strides allow, else copies."""
    before, classes, after = math.prod(z.shape[:axis]), z.shape[axis], math.prod(z.shape[axis + 1 :])

    def stack(array: Array) -> Array:
        if after == 1:
            view = array.reshape(1, before, classes)
        else:
            view = array.reshape(before, classes, after).transpose(0, 2, 1)
        awkward = view.shape[1] < min(_COPIED_ROWS, classes // 256) and view.strides[2] != view.itemsize
        return view.copy() if awkward or not view.flags.aligned else view

    return stack(z), None if out is None else stack(out)


def _run(kernel: Any, z: Array, axis: int, out: Array | None, per_row: Array | None, *options: Any) -> None:
    """Run a row kernel along an axis of z. `per_row` is C-contiguous, with z's other axes."""
    size = z.size
    if not size:
        return
    team, classes = team_for(size * costs.EXP_WORK), z.shape[axis]
    if axis == z.ndim - 1 and z.flags.c_contiguous and (out is None or out.flags.carray):
        # The usual call skips the general handling of axes, which takes longer than a small kernel.
        kernel[z.dtype](
            team, ((z, 0, classes, 1), (out, 0, classes, 1), per_row, 1, size // classes, classes), *options
        )
        return
    if z.ndim > 2 and per_row is None and out is not None:  # any order of axes will do, so take memory's
        axes = sorted(range(z.ndim), key=lambda each: -abs(z.strides[each]))
        z, out, axis = z.transpose(axes), out.transpose(axes), axes.index(axis)
    scores, result = _as_stacks(z, out, axis)
    stacks = [
        _NO_STACK if each is None else (each, *(step // each.itemsize for step in each.strides))
        for each in (scores, result)
    ]
    kernel[z.dtype](team, (*stacks, per_row, *scores.shape), *options)
    if out is not None and result is not None and not np.may_share_memory(out, result):
        moved = np.moveaxis(out, axis, -1)
        moved[...] = result.reshape(moved.shape)


def _softmax(z: ArrayLike, axis: int, temperature: float, out: Array | None, logarithm: bool) -> Array:
    if not (type(z) is np.ndarray and (z.dtype is FLOAT32 or z.dtype is FLOAT64) and z.flags.aligned):
        z = checks.floats("z", z)
    if temperature != 1.0:
        least = float(np.finfo(z.dtype).tiny)
        checks.in_range("temperature", temperature, least, 1 / least)
    out, axis = _output(z, out), z.ndim - 1 if axis == -1 and z.ndim else _axis(axis, z)
    _run(run_softmax, z, axis, out, None, logarithm, float(temperature))
    return out


def softmax(z: ArrayLike, axis: int = -1, *, temperature: float = 1.0, out: Array | None = None) -> Array:
    """exp(z / temperature), scaled to sum to 1 along an axis.

    An entry of -inf gets exactly 0, entries of +inf share the probability, and a row that is all -inf gives
    zeros. `out` has z's shape and the result's dtype, and may be z itself.
    """
    return _softmax(z, axis, temperature, out, False)


def log_softmax(z: ArrayLike, axis: int = -1, *, temperature: float = 1.0, out: Array | None = None) -> Array:
    """The logarithm of `softmax`, accurate for probabilities near 0 and near 1 alike."""
    return _softmax(z, axis, temperature, out, True)


def logsumexp(z: ArrayLike, axis: int = -1, *, keepdims: bool = False) -> Any:
    """log(sum(exp(z))) along an axis, without overflow. An empty sum gives -inf."""
    z = checks.floats("z", z)
    axis = _axis(axis, z)
    result = np.empty(z.shape[:axis] + (1,) * bool(keepdims) + z.shape[axis + 1 :], z.dtype)
    _run(run_softmax, z, axis, None, result, True, 1.0)
    if not z.size:
        result.fill(-np.inf)
    return result[()]


def _check_loss(
    z: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, label_smoothing: float, reduction: str
) -> tuple[Array, Any, float]:
    z = checks.floats("z", z)
    if z.ndim != 2:
        raise ValueError(f"z must be 2-D (rows, classes), but has shape {z.shape}.")
    targets = checks.targets(y, len(z), z.shape[1], "z", sample_weight, label_smoothing)
    scale = checks.reduction_scale(reduction, _REDUCTIONS, len(z), targets.weights)
    return z, targets, scale * targets.weight_unit


def cross_entropy(
    z: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
) -> Any:
    """logsumexp(z) - t·z for each row of scores z, which is (rows, classes).

    y holds class indices (rows,) or targets (rows, classes). Each row's loss is multiplied by its weight.
    `reduction` is "mean" (which divides by the sum of the weights), "sum", or "none" for every row's loss.
    """
    z, targets, scale = _check_loss(z, y, sample_weight, label_smoothing, reduction)
    losses = np.empty(len(z), z.dtype)
    _run(run_cross_entropy, z, 1, None, losses, targets, scale, False)
    if reduction != "none":
        return z.dtype.type(np.add.reduce(losses, dtype=FLOAT64) * scale)
    return losses if scale == 1 else (losses * np.float64(scale)).astype(z.dtype)


def cross_entropy_gradient(
    z: ArrayLike,
    y: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    label_smoothing: float = 0.0,
    reduction: str = "mean",
    out: Array | None = None,
) -> Array:
    """The gradient of `cross_entropy` in z: softmax(z) - t, weighted and scaled as the loss is.

    `out` has z's shape and the result's dtype, and may be z itself.
    """
    z, targets, scale = _check_loss(z, y, sample_weight, label_smoothing, reduction)
    out = _output(z, out, {"y": targets.soft.data, "sample_weight": targets.weights})
    _run(run_cross_entropy, z, 1, out, None, targets, scale, False)
    return out
