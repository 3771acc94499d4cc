"""Scores of any shape and strides, as the stacks of rows that `drivers/softmax.py` takes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.support.arrays import Array

_NO_STACK = (None, 0, 0, 0)
# With fewer strided rows than this, a tile would be mostly padding, so they are copied instead.
_COPIED_ROWS = 24


def output_for(z: Array, out: Array | None, inputs: Mapping[str, Array | None] = {}) -> Array:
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
    # A slice such as logits[:, :-1] has gaps between its planes, so it cannot be viewed as one.
    gapped = axis > 1 and z.shape[axis - 1] >= _COPIED_ROWS and not z.flags.c_contiguous

    def stack(array: Array) -> Array:
        if after == 1:
            view = array.reshape(-1, z.shape[axis - 1] if gapped else before, classes)
        else:
            view = array.reshape(before, classes, after).transpose(0, 2, 1)
        awkward = view.shape[1] < min(_COPIED_ROWS, classes // 256) and view.strides[2] != view.itemsize
        return view.copy() if awkward or not view.flags.aligned else view

    return stack(z), None if out is None else stack(out)


def run_along(
    kernel: Any, z: Array, axis: int, out: Array | None, per_row: Array | None, *options: Any
) -> None:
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
