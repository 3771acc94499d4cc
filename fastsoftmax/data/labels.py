"""From users' labels and weights to the targets that kernels take."""

from collections.abc import Mapping
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastsoftmax.data.batches import has_string_dtype, joined
from fastsoftmax.data.frames import by_class
from fastsoftmax.data.lazy import computed
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.operands.rows import is_sparse
from fastsoftmax.kernels.operands.targets import Targets, targets_of
from fastsoftmax.kernels.simd.dtypes import computable
from fastsoftmax.support.arrays import Array, first_true

ClassWeight = Mapping[Any, float] | str | None
# Soft targets are read this many at a time, which bounds any copy of them.
_SOFT_ELEMENTS = 1 << 16
# Two such offsets still differ by what float32 can hold.
_MOST_OFFSET = 1e30
# Numbers with fractions may be classes, such as ratings in half stars, but not if there are more than this.
_MOST_FRACTIONAL_CLASSES = 12


def as_labels(y: ArrayLike, rows: int) -> Array:
    """y as labels (rows,) or targets (rows, classes). A single column is taken as labels."""
    if is_sparse(y):
        raise TypeError("y is a sparse matrix, but must be dense. Pass labels, or y.toarray().")
    given, y = y, computable(checks.unmasked("y", joined(y)))
    if y.dtype.kind == "U" and isinstance(given, list | tuple) and (y == "nan").any():
        y = np.array(given, object)  # NumPy turns a NaN among strings into a string
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim not in (1, 2) or len(y) != rows:
        raise ValueError(
            f"y has shape {y.shape}, but X has {rows} rows. Give a label or a row of targets for each."
        )
    return checks.numbers("y", y) if y.ndim == 2 else y


def is_missing(label: Any) -> bool:
    """None, NaN or pandas' NA, whose comparisons are neither true nor false."""
    same = label == label
    return label is None or not (same is True or same is np.True_)


def _distinct(y: Array, rows: Array | None) -> tuple[Array, Array]:
    """The sorted labels of the given rows, and each such row's place among them."""
    labels = y if rows is None else y[rows]
    if (
        labels.dtype.kind in "iub"
        and len(labels)
        and (low := labels.min()) >= 0
        and (high := labels.max()) <= len(labels)
    ):
        if int(high) - int(low) < 2:
            return np.array(sorted({low, high}), labels.dtype), (labels != low).view(np.uint8)
        values = labels.astype(np.intp, copy=False)
        seen = np.bincount(values) > 0  # far quicker than sorting
        return np.flatnonzero(seen).astype(labels.dtype), values if seen.all() else (np.cumsum(seen) - 1)[
            values
        ]
    if labels.dtype.kind in "fO":
        missing = ~np.isfinite(labels) if labels.dtype.kind == "f" else [is_missing(each) for each in labels]
        if len(faulty := np.flatnonzero(missing)):
            row = faulty[0] if rows is None else rows[faulty[0]]
            raise ValueError(f"y has {y[row]} in row {row}. Give it a label or drop it.")
    try:
        distinct = np.unique(labels)
    except TypeError as error:
        raise ValueError(
            f"y mixes labels that cannot be sorted together ({error}). Give them one type."
        ) from None
    return distinct, np.searchsorted(distinct, labels)


def labels_in(y: ArrayLike, rows: int, sample_weight: ArrayLike | None) -> Array:
    """The sorted labels of the rows of weight above 0. Soft targets have none."""
    y, weights = as_labels(y, rows), checks.sample_weights(computed("sample_weight", sample_weight), rows)
    return (
        np.empty(0) if y.ndim == 2 else _distinct(y, None if weights is None else np.flatnonzero(weights))[0]
    )


def looks_measured(distinct: Array, rows: int) -> bool:
    """Whether the distinct numbers of so many rows are proportions or measurements, and not classes."""
    if len(distinct) <= 2 or (distinct == np.floor(distinct)).all():
        return False
    are_proportions = distinct.min() >= 0 and distinct.max() <= 1
    return are_proportions or len(distinct) > min(_MOST_FRACTIONAL_CLASSES, rows / 2)


def _refuse_measurements(distinct: Array, rows: int) -> None:
    if distinct.dtype.kind == "O" and all(isinstance(label, Real | Decimal) for label in distinct):
        distinct = distinct.astype(np.float64)
    if distinct.dtype.kind == "f" and looks_measured(distinct, rows):
        raise ValueError(
            f"y has {len(distinct):,} different numbers from {distinct[0]:g} to {distinct[-1]:g} in {rows:,} "
            "rows, like measurements or proportions, and each would become a class. For proportions, pass "
            "soft targets: np.column_stack([1 - y, y]). Cut measurements into ranges, as np.digitize does. "
            "If these are the classes, pass classes=np.unique(y)."
        )


def _checked_classes(classes: ArrayLike) -> Array:
    classes = np.array(classes)
    if classes.ndim != 1 or len(set(classes.tolist())) != len(classes):
        raise ValueError("classes must be a flat list of labels, each of them once.")
    return classes


def _encode(y: Array, classes: Array | None, rows: Array | None) -> tuple[Array, Array]:
    """The classes and each row's index in them, which is 0 outside the given rows."""
    distinct, places = _distinct(y, rows)
    if classes is None:
        _refuse_measurements(distinct, len(places))
    else:
        known = {label: index for index, label in enumerate(classes.tolist())}
        indices = np.array([known.get(label, -1) for label in distinct.tolist()], np.intp)
        places = indices.take(places)
        i = first_true(places < 0)
        if i is not None:
            row = i if rows is None else rows[i]
            raise ValueError(
                f"y has label {y[row : row + 1].tolist()[0]!r} in row {row}, which is not among the classes "
                f"{np.array2string(classes, threshold=10, separator=', ')}."
            )
    labels = np.zeros(len(y), np.int32)
    labels[slice(None) if rows is None else rows] = places
    return distinct if classes is None else classes, labels


def _likeliest(soft: Array) -> Array:
    labels, step = np.empty(len(soft), np.int32), max(1, _SOFT_ELEMENTS // soft.shape[1])
    for first in range(0, len(soft), step):  # argmax copies a strided array whole
        labels[first : first + step] = soft[first : first + step].argmax(axis=1)
    return labels


def class_totals(targets: Targets, classes: int) -> Array:
    """The weight that each class has among the targets, before smoothing."""
    soft, weights = targets.soft.data, targets.weights
    if soft is None and weights is None and classes == 2:  # bincount stalls on long runs of few values
        second = np.count_nonzero(targets.labels)
        return np.array([len(targets.labels) - second, second], np.float64)
    if soft is None:
        return np.bincount(targets.labels, weights, classes).astype(np.float64)
    totals, step = np.zeros(classes), max(1, _SOFT_ELEMENTS // classes)
    for first in range(0, len(soft), step):
        part = soft[first : first + step]
        share = np.ones(len(part)) if weights is None else weights[first : first + step]
        totals += np.einsum("i,ij->j", share[share > 0], part[share > 0])
    return totals


def _class_factors(class_weight: ClassWeight, classes: Array, targets: Targets) -> Array:
    if isinstance(class_weight, Mapping):
        labels = classes.tolist()
        strangers = set(class_weight) - set(labels)
        if strangers and not set(labels) <= set(class_weight):
            raise ValueError(f"class_weight has {strangers.pop()!r}, which is not among the classes.")
        factors = [checks.in_range("class_weight", class_weight.get(label, 1.0), 0) for label in labels]
        return np.array(factors)
    if not isinstance(class_weight, str) or class_weight != "balanced":
        raise ValueError(f"class_weight must be a dict, 'balanced' or None, but is {class_weight!r}.")
    totals = class_totals(targets, len(classes))
    mean = totals.sum() / np.count_nonzero(totals)
    return np.divide(mean, totals, out=np.zeros_like(totals), where=totals > 0)


class Encoded(NamedTuple):
    classes: Array
    targets: Targets

    def weighted(self, weights: Array) -> "Encoded":
        """With other weights, which are zero wherever the present ones are."""
        labels, soft, _, smoothing, *_ = self.targets
        return Encoded(self.classes, targets_of(labels, soft.data, weights, smoothing, self.targets.offsets))

    def offset_by(self, offset: ArrayLike | None) -> "Encoded":
        if offset is None:
            return self
        offsets = as_offsets(offset, len(self.targets.labels), self.classes, self.targets.weights)
        return Encoded(self.classes, self.targets._replace(offsets=offsets))


def as_offsets(offset: ArrayLike, rows: int, classes: Array, weights: Array | None = None) -> Array | None:
    """(rows, classes) in float64, or None for 0. Two classes may have the second's log odds instead."""
    offsets = checks.numbers("offset", computed("offset", offset))
    if not offsets.ndim and offsets == 0:
        return None
    if len(classes) == 2 and offsets.shape in ((rows,), (rows, 1)):
        offsets = np.column_stack([np.zeros(rows), offsets])
    checks.shaped("offset", offsets, (rows, len(classes)), "one for each row and class")
    offsets = np.require(by_class(offsets, offset, classes), np.float64, ["C", "A", "E"])
    if not _MOST_OFFSET > offsets.max(initial=0) >= offsets.min(initial=0) > -_MOST_OFFSET:
        faulty = ~(abs(offsets) < _MOST_OFFSET) & (True if weights is None else weights[:, None] > 0)
        if faulty.any():
            row, column = np.argwhere(faulty)[0]
            raise ValueError(
                f"offset has {offsets[row, column]:g} in row {row}, but must lie within ±{_MOST_OFFSET:g}. "
                "To rule a class out for a row, give it -1000."
            )
    return offsets


def encode_targets(
    y: ArrayLike,
    rows: int,
    classes: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    class_weight: ClassWeight = None,
    label_smoothing: float = 0.0,
) -> Encoded:
    """The classes, found in y unless given, and y's targets. The labels of rows of weight 0 are ignored."""
    given, y = y, as_labels(y, rows)
    weights = checks.sample_weights(computed("sample_weight", sample_weight), rows)
    smoothing = checks.in_range("label_smoothing", label_smoothing, 0, 1, ends="[]")
    known = None if classes is None else _checked_classes(classes)
    if weights is not None and not weights.any():
        raise ValueError("sample_weight is zero for every row, but at least one weight must be above zero.")
    if y.ndim == 2:
        known = np.arange(y.shape[1]) if known is None else known
        checks.shaped("y", y, (rows, len(known)), "a target for each row and class")
        y = by_class(y, given, known)
        targets = targets_of(_likeliest(checks.soft_targets(y, weights)), y, weights, smoothing)
    else:
        counted = None if weights is None or weights.all() else np.flatnonzero(weights)
        known, labels = _encode(y, known, counted)
        if classes is None and has_string_dtype(given):
            known = known.astype(np.dtypes.StringDType())
        targets = targets_of(labels, None, weights, smoothing)
    if class_weight is not None:
        factors = _class_factors(class_weight, known, targets)
        by_row = np.einsum("ij,j->i", y, factors) if y.ndim == 2 else factors[targets.labels]
        weights = by_row if weights is None else np.where(weights > 0, weights * by_row, 0.0)
        if not weights.any():
            raise ValueError("class_weight is zero for every class in y.")
        targets = targets_of(targets.labels, targets.soft.data, weights, smoothing)
    return Encoded(known, targets)
