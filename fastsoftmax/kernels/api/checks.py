"""Input checks. Compiled kernels check nothing, so whatever reaches one has come through here."""

import copy
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.kernels.api.foreign import as_array, is_tensor
from fastsoftmax.kernels.api.maps import refuse_short_file
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.kernels.operands.targets import Targets, targets_of
from fastsoftmax.kernels.runtime.compiler import FLOAT32, FLOAT64
from fastsoftmax.kernels.simd.dtypes import BFLOAT16, KINDS, computable
from fastsoftmax.support.arrays import Array, first_true

# Wide enough for targets that were rounded to float16 or to a few decimals.
TARGET_SUM_TOLERANCE = 1e-2
MOST_CLASSES = 2**31 - 64
_REAL_TYPES = float, int, np.integer, np.floating


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The precision in which data of a dtype is computed."""
    return FLOAT32 if dtype.itemsize == 1 or (dtype.kind in "fV" and dtype.itemsize <= 4) else FLOAT64


def is_real(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" or dtype == BFLOAT16


@functools.cache
def common_dtype(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    return np.promote_types(working_dtype(first), working_dtype(second))


def unmasked(name: str, value: ArrayLike) -> Array:
    if isinstance(value, np.ndarray) and hasattr(value, "mask") and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries. Fill or drop them first.")
    array = as_array(value)
    refuse_short_file(name, array)
    return array


def stored(name: str, value: ArrayLike) -> Array:
    """The value as an array of a dtype that kernels read. Such an array is not copied."""
    if type(value) is np.ndarray and value.dtype in KINDS:
        if value.base is not None:
            refuse_short_file(name, value)
        return value
    if is_sparse(value):
        raise TypeError(f"{name} is a sparse matrix, but must be dense. Pass {name}.toarray().")
    array = unmasked(name, value)
    if array.dtype in KINDS:
        return array
    if array.dtype.kind not in "iufO":
        raise TypeError(f"{name} must hold real numbers, but its dtype is {array.dtype}.")
    try:
        return array.astype(working_dtype(array.dtype))
    except (TypeError, ValueError) as error:
        raise type(error)(f"{name} must hold real numbers: {error}{_way_out(name, array)}") from None


def _way_out(name: str, objects: Array) -> str:
    first = objects.flat[0]
    if isinstance(first, np.ndarray | list):
        return f". For a column of vectors, pass np.stack of that column as {name}."
    return (
        f". If it yields batches, pass list({name})."
        if hasattr(first, "__iter__") and not objects.ndim
        else ""
    )


def numbers(name: str, value: ArrayLike) -> Array:
    """The value as an array of a dtype that NumPy and the kernels can both use."""
    return computable(stored(name, value))


def floats(name: str, value: ArrayLike) -> Array:
    """The value as an aligned float32 or float64 array."""
    array = numbers(name, value)
    return array.astype(working_dtype(array.dtype), copy=not array.flags.aligned)


def shaped(name: str, array: Array, shape: tuple[int, ...], meaning: str) -> Array:
    if array.shape != shape:
        raise ValueError(f"{name} has shape {array.shape}, but must have shape {shape}: {meaning}.")
    return array


def in_range(name: str, value: float, low: float, high: float = math.inf, *, ends: str = "[)") -> float:
    """The value as a float. `ends` gives the interval's brackets."""
    if not isinstance(value, _REAL_TYPES):
        raise TypeError(f"{name} must be a number, but is {value!r}.")
    if not (low < value < high or (value == low and ends[0] == "[") or (value == high and ends[1] == "]")):
        raise ValueError(f"{name} must be in {ends[0]}{low:g}, {high:g}{ends[1]}, but is {value}.")
    return float(value)


def whole_number(name: str, value: int, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    return int(value)


def one_of(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, but is {value!r}.")


def _overlaps_itself(array: Array) -> bool:
    reach = array.itemsize
    for step, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and step < reach:
            return True
        reach += step * (length - 1)
    return False


def overlap(a: Array, b: Array) -> bool:
    if a.base is None and b.base is None:  # each owns its memory, and asking NumPy takes a microsecond
        return a is b
    return bool(np.shares_memory(a, b))


def writable(
    name: str, array: object, shape: tuple[int, ...], dtype: Any, inputs: Mapping[str, Any] = {}
) -> None:
    """Check an array that a kernel will write. A dtype of None allows float32 and float64."""
    if not isinstance(array, np.ndarray):
        hint = f" Pass {name}.detach().numpy(), which shares the tensor's memory." if is_tensor(array) else ""
        raise TypeError(
            f"{name} is written in place, so it must be a NumPy array, not {type(array).__name__}.{hint}"
        )
    if array.shape != shape:
        shaped(name, array, shape, "that of the result")
    if array.dtype is not dtype and array.dtype not in ((FLOAT32, FLOAT64) if dtype is None else (dtype,)):
        raise ValueError(f"{name} has dtype {array.dtype}, but must be {dtype or 'float32 or float64'}.")
    flags = array.flags
    if not flags.c_contiguous and _overlaps_itself(array):
        raise ValueError(f"{name} overlaps itself in memory. Pass an ordinary array.")
    if not flags.writeable:
        raise ValueError(f"{name} is read-only. Pass a writable array.")
    if array.base is not None:
        refuse_short_file(name, array)
    for other in inputs:
        if inputs[other] is not None and overlap(array, inputs[other]):
            raise ValueError(f"{name} overlaps {other} in memory. Pass a separate array.")


def _extremes(whole: Array) -> tuple[int, int]:
    """The least and greatest, or zeros if there are none. On a few numbers min and max take far longer."""
    if len(whole) > 4096:
        return whole.min(), whole.max()
    return (whole.item(whole.argmin()), whole.item(whole.argmax())) if len(whole) else (0, 0)


def _checked_csr(name: str, X: Any) -> Any:
    """A CSR matrix whose indices are in range. SciPy does not check them, and its conversions trust them."""
    if X.format in ("csr", "csc"):
        lines, width = X.shape if X.format == "csr" else X.shape[::-1]
        starts, indices = X.indptr, X.indices
        for part in (starts, indices, X.data):
            refuse_short_file(name, part)
        if starts.dtype.kind != "i" or indices.dtype.kind != "i" or indices.ndim != 1 or X.data.ndim != 1:
            raise ValueError(f"{name}.indptr, .indices and .data must be 1-D, and indices whole.")
        shaped(f"{name}.indptr", starts, (lines + 1,), "one more than the matrix's lines")
        if starts[0] != 0 or starts[-1] > min(len(indices), len(X.data)) or (starts[1:] < starts[:-1]).any():
            raise ValueError(f"{name}.indptr is broken: it must rise from 0 to the number of stored values.")
        limits = [("indices", indices[: starts[-1]], width)]
    else:
        X = X.tocoo()
        for part in (X.row, X.col, X.data):
            refuse_short_file(name, part)
        limits = [("row", X.row, X.shape[0]), ("col", X.col, X.shape[1])]
    for field, indices, width in limits:
        low, high = _extremes(indices)
        if len(indices) and (low < 0 or high >= width):
            found = low if low < 0 else high
            raise ValueError(f"{name}.{field} is broken: it has index {found}, outside 0 to {width - 1}.")
    X = X.tocsr()
    data, index_arrays = numbers(name, X.data), (X.indices, X.indptr)
    index_dtype = np.int32 if all(each.dtype == np.int32 for each in index_arrays) else np.int64
    indices, starts = (np.ascontiguousarray(each, index_dtype) for each in index_arrays)
    if data is not X.data or indices is not X.indices or starts is not X.indptr:
        X = copy.copy(X)
        X.data, X.indices, X.indptr = data, indices, starts
    return X


def features(X: Any, name: str = "X") -> Any:
    """X as a (rows, features) array or CSR matrix that kernels can read in place."""
    sparse = is_sparse(X)
    X = X if sparse else stored(name, X)
    if X.ndim != 2:
        raise ValueError(
            f"{name} must be 2-D (rows, features), but has shape {X.shape}. Reshape your data: "
            "reshape(1, -1) for one row, or reshape(rows, -1) for one feature or for images."
        )
    return _checked_csr(name, X) if sparse else X


def joined_weights(weights: Any) -> Any:
    """A list of batch tensors as one array, and anything else as it is."""
    if isinstance(weights, list | tuple) and weights and all(map(is_tensor, weights)):
        return np.concatenate([np.atleast_1d(numbers("sample_weight", each)) for each in weights])
    return weights


def sample_weights(sample_weight: ArrayLike | None, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    weights = np.asarray(numbers("sample_weight", joined_weights(sample_weight)), FLOAT64, order="C")
    shaped("sample_weight", weights, (rows,), "one weight for each row")
    row = first_true(~((weights >= 0) & (weights < math.inf)))
    if row is not None:
        raise ValueError(f"sample_weight has {weights[row]} in row {row}, but must be finite and at least 0.")
    return weights


def _first_counted(bad: Array, weights: Array | None) -> int | None:
    """The first bad row, if there is one, that does not have weight 0."""
    return first_true(bad if weights is None else bad & (weights > 0))


def soft_targets(y: Array, weights: Array | None) -> Array:
    with np.errstate(invalid="ignore"):
        sums = np.einsum("ij->i", y, dtype=FLOAT64, casting="unsafe")
    row = _first_counted(~(abs(sums - 1) <= TARGET_SUM_TOLERANCE), weights)
    if row is not None:
        are_counts = (y[row] >= 0).all() and np.isfinite(sums[row]) and (y[row] == np.floor(y[row])).all()
        hint = ""
        if np.isin(y, (0, 1)).all():
            hint = (
                " y looks like a multi-label matrix, but softmax gives each row one class. Fit each column "
                "as a problem of its own; or to share a row among its labels, divide it by its sum."
            )
        elif are_counts:
            hint = " For counts, pass y / n[:, None] and sample_weight=n, where n = y.sum(axis=1)."
        raise ValueError(f"y's row {row} sums to {sums[row]:g}, but a row of targets must sum to 1.{hint}")
    if y.size and not y.min() >= 0:
        row = _first_counted(y.min(axis=1) < 0, weights)
        if row is not None:
            raise ValueError(f"y has {y[row].min():g} in row {row}, but targets cannot be negative.")
    return y


def _labels(y: Array, classes: int, owner: str, weights: Array | None) -> Array:
    low, high = _extremes(y)
    if y.dtype.kind == "f" or low < 0 or high >= classes:
        bad = ~((y >= 0) & (y < np.int64(classes)) & (y == np.floor(y)))
        row = _first_counted(bad, weights)
        if row is not None:
            hints = {
                classes: " Subtract 1 if labels start at 1.",
                -100: " To skip such rows, pass ignore_index=-100.",
            }
            hint = hints.get(y[row].item(), "")
            raise ValueError(
                f"y has label {y[row]} in row {row}, but {owner} has {classes} classes "
                f"(0 to {classes - 1}).{hint}"
            )
        y = np.where(bad, 0, y)
    return np.ascontiguousarray(y, np.int32)


def targets(
    y: ArrayLike, rows: int, classes: int, owner: str, sample_weight: ArrayLike | None, label_smoothing: float
) -> Targets:
    """Class indices or soft targets, for `owner`'s classes, as kernels take them."""
    smoothing = in_range("label_smoothing", label_smoothing, 0, 1, ends="[]")
    if not 0 < classes <= MOST_CLASSES:
        raise ValueError(f"{owner} has {classes} classes, but must have 1 to {MOST_CLASSES:,}.")
    y, weights = numbers("y", y), sample_weights(sample_weight, rows)
    if y.ndim == 2:
        shaped("y", y, (rows, classes), f"a row of targets for each row, or shape ({rows},) for labels")
        return targets_of(None, soft_targets(y, weights), weights, smoothing)
    shaped("y", y, (rows,), "one label for each row")
    return targets_of(_labels(y, classes, owner, weights), None, weights, smoothing)
