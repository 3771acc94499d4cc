"""Scores of any shape and strides, as the stacks of rows that `drivers/softmax.py` takes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.micro.masks import Mask
from fastsoftmax.kernels.runtime import costs
from fastsoftmax.kernels.runtime.pool import team_for
from fastsoftmax.support.arrays import Array

_NO_STACK = (None, 0, 0, 0)
# With fewer strided rows than this, a tile would be mostly padding, so they are copied instead.
_COPIED_ROWS = 24


def output_for(
    z: Array, out: Array | None, inputs: Mapping[str, Array | None] = {}, name: str = "z"
) -> Array:
    """A new array for the result, or the caller's, which must be z itself or apart from every input."""
    if out is None:
        return np.empty_like(z)
    checks.writable("out", out, z.shape, z.dtype, inputs)
    refuse_partial_overlap(out, name, z)
    return out


def refuse_partial_overlap(out: Array, name: str, given: Array) -> None:
    if checks.overlap(out, given) and not (
        out is given or (out.strides, out.ctypes.data) == (given.strides, given.ctypes.data)
    ):
        raise ValueError(f"out overlaps {name} in memory. Pass {name} itself, or a separate array.")


def _as_stack(array: Array, axis: int, gapped: bool) -> Array:
    """As (planes, rows, classes): a view where the strides allow, else a copy."""
    shape = array.shape
    before, classes, after = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
    if after == 1:
        view = array.reshape(-1, shape[axis - 1] if gapped else before, classes)
    else:
        view = array.reshape(before, classes, after).transpose(0, 2, 1)
    awkward = view.shape[1] < min(_COPIED_ROWS, classes // 256) and view.strides[2] != view.itemsize
    return view.copy() if awkward or not view.flags.aligned else view


def _described(stack: Array | None) -> tuple[Any, ...]:
    return _NO_STACK if stack is None else (stack, *(step // stack.itemsize for step in stack.strides))


def _as_mask(flags: Array, axis: int) -> Mask:
    axes = [[1, 0]]
    for i in reversed(range(flags.ndim)):
        length, step = flags.shape[i], flags.strides[i]
        if i == axis or length == 1:
            continue
        if axes[-1][0] == 1:
            axes[-1] = [length, step]
        elif step == axes[-1][0] * axes[-1][1]:
            axes[-1][0] *= length
        else:
            axes.append([length, step])
    reach = 1 + sum(
        (length - 1) * max(step, 0) for length, step in zip(flags.shape, flags.strides, strict=True)
    )
    axes.append([1, 0])
    return Mask(flags, flags.strides[axis], reach, np.array(axes, np.int64), len(axes))


def _second(beside: Array, axis: int, gapped: bool) -> tuple[Any, ...]:
    return _as_mask(beside, axis) if beside.dtype == bool else _described(_as_stack(beside, axis, gapped))


def run_along(
    kernel: Any,
    z: Array,
    axis: int,
    out: Array | None,
    per_row: Array | None,
    *options: Any,
    beside: Array | None = None,
) -> None:
    """Run a row kernel along an axis of z. `per_row` is C-contiguous, with z's other axes.

    `beside` is a second input of z's shape, which comes before the options: a mask, or numbers like z's.
    """
    size = z.size
    if not size:
        return
    team, classes = team_for(size * costs.EXP_WORK), z.shape[axis]
    if axis == z.ndim - 1 and z.flags.c_contiguous and (out is None or out.flags.carray):
        # The usual call skips the general handling of axes, which takes longer than a small kernel.
        if beside is not None:
            is_plain = beside.dtype == z.dtype and beside.flags.c_contiguous
            options = (beside, 0, classes, 1) if is_plain else _second(beside, axis, False), *options
        kernel[z.dtype](
            team, ((z, 0, classes, 1), (out, 0, classes, 1), per_row, 1, size // classes, classes), *options
        )
        return
    if z.ndim > 2 and per_row is None and out is not None:  # any order of axes will do, so take memory's
        axes = sorted(range(z.ndim), key=lambda each: -abs(z.strides[each]))
        z, out, axis = z.transpose(axes), out.transpose(axes), axes.index(axis)
        beside = None if beside is None else beside.transpose(axes)
    # A slice such as logits[:, :-1] has gaps between its planes, so it cannot be viewed as one.
    gapped = axis > 1 and z.shape[axis - 1] >= _COPIED_ROWS and not z.flags.c_contiguous
    scores, result = _as_stack(z, axis, gapped), None if out is None else _as_stack(out, axis, gapped)
    if beside is not None:
        options = _second(beside, axis, gapped), *options
    kernel[z.dtype](team, (_described(scores), _described(result), per_row, *scores.shape), *options)
    if out is not None and result is not None and not np.may_share_memory(out, result):
        moved = np.moveaxis(out, axis, -1)
        moved[...] = result.reshape(moved.shape)
