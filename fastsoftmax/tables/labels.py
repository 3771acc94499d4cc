"""A table's labels: which rows have none, and whether the others are numbers."""

import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Any

import numpy as np

from fastsoftmax.data.labels import as_labels, is_missing
from fastsoftmax.data.lazy import computed
from fastsoftmax.kernels.api import checks
from fastsoftmax.support.arrays import Array, first_true
from fastsoftmax.support.spelling import spelled
from fastsoftmax.support.warning import warn_caller
from fastsoftmax.support.wording import texts
from fastsoftmax.tables.encoding.numerals import TRUTH
from fastsoftmax.tables.encoding.table import GAP_SPELLINGS, Coded
from fastsoftmax.tables.encoding.texts import Category

# No leading zero, as in 007; no bare exponent, as in the code 1E5; and not 1,000.
_PLAIN = re.compile(r"(?!.*,\d{3}$)[-+]?(0|[1-9]\d*|(?=\.\d))([.,]\d*)?([eE][-+]\d{1,3})?", re.ASCII)


def empty_labels(y: Array) -> Array:
    """Whether each row has no label."""
    if y.dtype.kind == "O":
        levels, codes = Coded.of(y.tolist())
        return np.array([is_missing(label) or label == "" for label in levels], bool)[codes]
    if y.dtype.kind in "UT":
        return y == ""
    return np.isnan(y) if y.dtype.kind == "f" else np.zeros(len(y), bool)


def gap_labels(y: Array, classes: Array | None = None) -> Array:
    """Whether each label is a word for a gap, such as NA, and is not among the classes."""
    known = [] if classes is None else texts(classes)
    marks = {label for label in set(y.tolist()) if label and label in GAP_SPELLINGS and label not in known}
    return np.isin(y, list(marks)) if marks else np.zeros(len(y), bool)


def unlabelled(y: Array, has_gap_words: bool, classes: Array | None = None) -> Array:
    return empty_labels(y) | gap_labels(y, classes) if has_gap_words else empty_labels(y)


def refuse_gap_labels(y: Array, source: object) -> None:
    if (row := first_true(gaps := gap_labels(y))) is not None:
        raise ValueError(
            f"{source} has the label {str(y[row])!r} in {np.count_nonzero(gaps):,} of its rows, first in row "
            f"{row + 1:,}. If that means unknown, leave those rows out with "
            f"{spelled('drop_na_labels', True)}. If it is a class, give {spelled('text_labels', True)}."
        )


def leaving_out(rows: Array, weights: Array | None) -> Array | None:
    """Weights under which these rows are as if deleted."""
    return np.where(rows, 0.0, 1.0 if weights is None else weights) if rows.any() else weights


def without_empty(y: Array, empty: Array) -> Array:
    """With another row's label in those that have none, so that all are of one type."""
    if not empty.any():
        return y
    filled = np.where(empty, y[np.argmin(empty)], y)
    return np.array(filled.tolist()) if y.dtype.kind == "O" else filled


def said_of_empty(empty: Array, source: object) -> str:
    if empty.all():
        raise ValueError(f"No row of {source} has a label.")
    return (
        f"Left out {np.count_nonzero(empty):,} of the {len(empty):,} rows of {source}, which have no label."
    )


def labelled_weights(y: Any, sample_weight: Any, rows: int) -> Array | None:
    """For a frame's labels: weights that leave out the rows without one, of which it warns."""
    weights, column = (
        checks.sample_weights(computed("sample_weight", sample_weight), rows),
        as_labels(y, rows),
    )
    if column.ndim != 1 or not (empty := empty_labels(column)).any():
        return weights
    warn_caller(said_of_empty(empty, "X"), UserWarning)
    return leaving_out(empty, weights)


def value_of(label: str) -> Decimal | None:
    """The number that a label stands for, if any. A fraction is rounded as a float is."""
    try:
        number = Decimal(TRUTH.get(label.lower(), label.replace(",", ".")))
    except InvalidOperation:
        return None
    if not number.is_finite() or "_" in label:
        return None
    return number if number == number.to_integral_value() else Decimal(repr(float(number)))


def as_numbers(y: Array, parse: Callable[[str], float | None]) -> Array:
    """Labels that were read as text, as integers or floats; unless their spelling matters."""
    levels, codes = Coded.of(y.tolist())
    if not all(_PLAIN.fullmatch(level) and parse(level) is not None for level in levels):
        return y
    values = [value_of(level) or Decimal(0) for level in levels]
    fractions = [value for value in values if value != value.to_integral_value()]
    # 1.1 and 1.10 may be two sections, and so long a number is a name.
    if len(set(fractions)) < len(fractions) or max(map(abs, values)) >= (2**53 if fractions else 2**63):
        return y
    return np.array([float(value) if fractions else int(value) for value in values])[codes]


def as_classes(y: Any, classes: Array) -> Any:
    """A frame may hold as numbers the labels that a file had as text, or the other way round."""
    if np.ndim(y) != 1 or classes.dtype.kind not in "Ubiuf":
        return y
    labels, are_text = np.asarray(y), classes.dtype.kind == "U"
    if are_text != (labels.dtype.kind in "biuf"):
        return y
    places = Category(texts(classes)).places(Coded.of(labels.tolist()))
    if are_text:
        return np.where(places >= 0, classes[places], labels.astype(str))
    if (row := first_true((places < 0) & ~empty_labels(labels))) is not None:
        raise ValueError(f"y has label {str(labels[row])!r} in row {row}, which is not among the classes.")
    return classes[places]
