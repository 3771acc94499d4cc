"""The public kernels that work on scores: softmax and its relatives, and cross-entropy."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from fastsoftmax.kernels import checks
from fastsoftmax.kernels.layout import Array
from fastsoftmax.kernels.machine import policy
from fastsoftmax.kernels.machine.compiler import FLOAT32, FLOAT64
from fastsoftmax.kernels.machine.pool import team_for
from fastsoftmax.kernels.rowwise import run_cross_entropy, run_softmax

_REDUCTIONS = ("mean", "sum", "none")
_NO_STACK = (None, 0, 0, 0)
# With fewer strided rows than this, a tile would be mostly padding, so they are copied instead.
_FEW_ROWS = 4


def _scores(z: ArrayLike) -> Array:
    if type(z) is np.ndarray and (z.dtype is FLOAT32 or z.dtype is FLOAT64) and z.flags.aligned:
        return z
    return checks.floats("z", z)


def _output(z: Array, out: Array | None, **inputs: Array | None) -> Array:
    if out is None:
        return np.empty_like(z)
    in_place = out is z or (
        isinstance(out, np.ndarray) and out.strides == z.strides and np.may_share_memory(out, z)
        and out.ctypes.data == z.ctypes.data
    )  # fmt: skip
    return checks.writable("out", out, z.shape, z.dtype, z=None if in_place else z, **inputs)


def _as_stacks(z: Array, out: Array | None, axis: int) -> tuple[Array, Array | None]:
    """Both as (planes, rows, classes): views where the strides allow, else copies."""
    before, classes, after = math.prod(z.shape[:axis]), z.shape[axis], math.prod(z.shape[axis + 1 :])

    def stack(array: Array) -> Array:
        if after == 1:
            view = array.reshape(1, before, classes)
        else:
            view = array.reshape(before, classes, after).transpose(0, 2, 1)
        awkward = view.shape[1] < _FEW_ROWS <= classes // 1024 and view.strides[2] != view.itemsize
        return view.copy() if awkward or not view.flags.aligned else view

    return stack(z), None if out is None else stack(out)


def _run(kernel: Any, z: Array, axis: int, out: Array | None, per_row: Array | None, *options: Any) -> None:
    """Run a row kernel along an axis of z. `per_row` is C-contiguous, with z's other axes."""
    team, shape = team_for(z.size * policy.EXP_WORK), z.shape
    if axis == len(shape) - 1 and z.flags.c_contiguous and (out is None or out.flags.carray):
        classes = shape[axis]
        job = (z, 0, classes, 1), (out, 0, classes, 1), per_row, 1, z.size // classes, classes
        kernel[z.dtype](team, job, *options)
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
    z, coldness = _scores(z), 1.0
    axis = normalize_axis_index(axis, z.ndim)
    if temperature != 1.0:
        limits = np.finfo(z.dtype)
        coldness /= checks.in_range("temperature", temperature, float(limits.tiny), 1 / float(limits.tiny))
    out = _output(z, out)
    if z.size:
        _run(run_softmax, z, axis, out, None, logarithm, coldness)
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
    z = _scores(z)
    axis = normalize_axis_index(axis, z.ndim)
    result = np.empty(z.shape[:axis] + (1,) * bool(keepdims) + z.shape[axis + 1 :], z.dtype)
    if z.size:
        _run(run_softmax, z, axis, None, result, True, 1.0)
    else:
        result.fill(-np.inf)
    return result[()]


def _check_loss(
    z: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None, label_smoothing: float, reduction: str
) -> tuple[Array, Any, float]:
    z = _scores(z)
    if z.ndim != 2:
        raise ValueError(f"z must be 2-D (rows, classes), but has shape {z.shape}.")
    targets = checks.targets(y, len(z), z.shape[1], "z", sample_weight, label_smoothing)
    return z, targets, checks.reduction_scale(reduction, _REDUCTIONS, len(z), targets.weights)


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
    if z.size:
        _run(run_cross_entropy, z, 1, None, losses, targets, scale)
    return losses if reduction == "none" else z.dtype.type(losses.sum(dtype=FLOAT64) * scale)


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
    out = _output(z, out, y=y if isinstance(y, np.ndarray) else None, sample_weight=targets.weights)
    if z.size:
        _run(run_cross_entropy, z, 1, out, None, targets, scale)
    return out
