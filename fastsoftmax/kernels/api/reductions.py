"""What the losses share: rows under any leading axes, rows that are ignored, and the mean over the rest."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.kernels.api import checks
from fastsoftmax.support.arrays import Array


def by_row(
    owner: str,
    leading: tuple[int, ...],
    classes: int,
    y: Array,
    sample_weight: ArrayLike | None,
    ignore_index: int | None,
) -> tuple[Array, Any]:
    """y and the weights, with the owner's leading axes as one. Ignored rows get the weight 0."""
    if y.shape not in (leading, (*leading, classes)):
        raise ValueError(
            f"y has shape {y.shape}, but must have shape {leading} for labels or {(*leading, classes)} for "
            f"targets: {owner}'s rows run along its last axis."
        )
    if sample_weight is not None:
        weights = checks.numbers("sample_weight", checks.joined_weights(sample_weight))
        sample_weight = checks.shaped("sample_weight", weights, leading, "one weight for each row").ravel()
    if len(leading) != 1:
        y = y.reshape(math.prod(leading), *y.shape[len(leading) :])
    return y, sample_weight if ignore_index is None else _without_ignored(y, sample_weight, ignore_index)


def _without_ignored(y: Array, sample_weight: Any, ignore_index: int) -> Any:
    if not isinstance(ignore_index, int | np.integer):
        raise TypeError(f"ignore_index must be an integer, but is {ignore_index!r}.")
    if y.ndim == 1:
        weights = checks.sample_weights(sample_weight, len(y))
        return np.where(y == ignore_index, 0.0, 1.0 if weights is None else weights)
    if ignore_index >= 0:
        raise ValueError(
            "ignore_index needs labels, but y has targets. Give rows to skip a sample_weight of 0."
        )
    return sample_weight


def reduction_scale(
    reduction: str,
    choices: tuple[str, ...],
    rows: int,
    weights: Array | None,
    dropping: bool,
    stacklevel: int,
) -> float:
    """What a reduction multiplies the weighted sum by. As in PyTorch, `dropping` every row gives NaN."""
    checks.one_of("reduction", reduction, choices)
    if reduction != "mean":
        return 1.0
    total = rows if weights is None else float(weights.sum())
    if total:
        return 1 / total
    if not dropping or weights is None:
        raise ValueError('reduction="mean" needs at least one row whose sample_weight is above 0.')
    message = "Every row is ignored or has weight 0, so the mean is NaN."
    warnings.warn(message, RuntimeWarning, stacklevel=stacklevel)
    return math.nan
