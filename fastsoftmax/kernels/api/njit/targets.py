"""Labels or soft targets, with their weights, checked in compiled code."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import register_jitable

from fastsoftmax.kernels.api.checks import MOST_CLASSES, TARGET_SUM_TOLERANCE
from fastsoftmax.kernels.api.njit.arrays import constant, flat, has_shape, is_none, pointer_or_null
from fastsoftmax.kernels.operands.matrices import StoredMatrix
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.kernels.runtime.numba_internals import TypingError
from fastsoftmax.kernels.runtime.pointers import as_bytes, as_doubles
from fastsoftmax.kernels.simd.numba_arrays import pointer, stored_kind


class Checked(NamedTuple):
    """Contiguous vectors, which must outlive the `Targets` that point into them."""

    labels: Any  # empty for soft targets
    soft: Any  # empty for labels
    weights: Any
    classes: int
    smoothing: float


def reduction_of(reduction: Any, choices: tuple[str, ...]) -> str:
    if (name := constant("reduction", reduction)) not in choices:
        raise TypingError(f"reduction must be one of {', '.join(map(repr, choices))}, but is {name!r}.")
    return name


def checker_for(y: Any, axes: int, ignore_index: Any) -> Any:
    """The function that checks such a y, for an input with so many axes."""
    if not (is_none(ignore_index) or isinstance(ignore_index, types.Integer)):
        raise TypingError(f"ignore_index must be an integer, but is {ignore_index}.")
    is_real = isinstance(getattr(y, "dtype", y), types.Integer | types.Float | types.Boolean)
    if not is_real or getattr(y, "ndim", 0) not in (axes - 1, axes):
        raise TypingError(f"y must be labels with {axes - 1} axes or targets with {axes}, but is {y}.")
    return _soft_targets if getattr(y, "ndim", 0) == axes else _labels


@register_jitable
def _weights(sample_weight: Any, leading: tuple[int, ...], classes: int, smoothing: float) -> Any:
    """A copy. The other options are checked too."""
    if not 0 <= smoothing <= 1:
        raise ValueError("label_smoothing must be from 0 to 1.")
    if not 0 < classes <= MOST_CLASSES:
        raise ValueError("There must be at least one class, and fewer than 2**31.")
    if not has_shape(sample_weight, leading):
        raise ValueError("sample_weight must have one weight for each row.")
    rows, given = 1, flat(sample_weight, np.float64)
    for length in (1, *leading):
        rows *= length
    weights = np.ones(rows)
    for row in range(len(given)):
        if not 0 <= given[row] < math.inf:
            raise ValueError("sample_weight must be finite and at least 0.")
        weights[row] = given[row]
    return weights


@register_jitable
def _ignored_label(ignore_index: Any) -> float:
    if ignore_index is None:
        return math.nan
    return float(ignore_index)


@register_jitable
def _labels(
    y: Any, leading: Any, classes: int, dtype: Any, sample_weight: Any, ignore_index: Any, smoothing: float
) -> Checked:
    weights, given = _weights(sample_weight, leading, classes, smoothing), flat(y, np.float64)
    if not has_shape(y, leading):
        raise ValueError("y must have one label for each row.")
    labels = np.zeros(len(given), np.int32)
    for row in range(len(given)):
        if given[row] == _ignored_label(ignore_index):
            weights[row] = 0.0
        elif 0 <= given[row] < classes and given[row] == int(given[row]):
            labels[row] = given[row]
        elif weights[row]:
            raise ValueError("y has a label that is not one of 0 to classes - 1.")
    return Checked(labels, np.empty(0, dtype), weights, classes, np.float64(smoothing))


@register_jitable
def _soft_targets(
    y: Any, leading: Any, classes: int, dtype: Any, sample_weight: Any, ignore_index: Any, smoothing: float
) -> Checked:
    weights, soft = _weights(sample_weight, leading, classes, smoothing), flat(y, dtype)
    if y.shape != (*leading, classes):
        raise ValueError("y must have one label, or one row of targets, for each row.")
    if _ignored_label(ignore_index) >= 0:
        raise ValueError("ignore_index needs labels, but y has targets.")
    for row in range(len(weights)):
        total = 0.0
        for i in range(row * classes, (row + 1) * classes):
            total += soft[i] if soft[i] >= 0 else math.nan
        if weights[row] and not abs(total - 1) <= TARGET_SUM_TOLERANCE:
            raise ValueError("y has a row of targets that is negative or does not sum to 1.")
    return Checked(np.empty(0, np.int32), soft, weights, classes, np.float64(smoothing))


@register_jitable
def unit_of(weights: Any) -> float:
    """As `operands.targets.unit_of`."""
    largest = 0.0
    for weight in weights:
        largest = max(largest, weight)
    return math.ldexp(1.0, math.frexp(largest)[1] - 1)


@register_jitable
def as_targets(checked: Checked) -> Targets:
    labels, soft, weights, classes, smoothing = checked
    data, size = as_bytes(pointer_or_null(soft)), soft.itemsize
    stored = StoredMatrix(data, stored_kind(soft), size, len(weights), classes, classes * size, size)
    return Targets(
        pointer_or_null(labels), stored, pointer(weights), smoothing, unit_of(weights), False, as_doubles(0)
    )


@register_jitable
def mean_scale(counted: Any, dropping: bool) -> float:
    """As in Python, `dropping` every row gives NaN."""
    total = 0.0
    for weight in counted:
        total += weight
    if total:
        return 1 / total
    if not dropping:
        raise ValueError('reduction="mean" needs at least one row whose sample_weight is above 0.')
    return math.nan
