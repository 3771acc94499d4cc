"""Labels as files give them: matching them to a model's classes, and holding out a share of each class."""

from decimal import Decimal, InvalidOperation

import numpy as np

from fastsoftmax.cli.terminal import as_text
from fastsoftmax.kernels.layout import Array

# Labels this varied are measurements or identifiers. Fewer rows than this prove nothing.
_MOST_DISTINCT, _FEWEST_ROWS = 0.8, 20
_TRUTH = {"true": "1", "false": "0"}


def texts(labels: Array) -> list[str]:
    return list(map(as_text, labels))


def _number(text: str) -> Decimal | None:
    try:
        number = Decimal(_TRUTH.get(text.lower(), text))
    except InvalidOperation:
        return None
    return number if number.is_finite() and "_" not in text else None


def _is_text(labels: Array) -> bool:
    return all(isinstance(label, str | bytes) for label in labels[:1])


def class_indices(labels: Array, classes: Array, source: object, *, first_row: int = 0) -> Array:
    """Each label's place among the classes.

    Text matches the same text only, so "007" is not "7". If either side is numbers, equal values match.
    """
    distinct, places = np.unique(labels, return_inverse=True)
    names = texts(classes)
    by_text = {name: index for index, name in enumerate(names)}
    by_value: dict[Decimal | None, int] = {}
    if not (_is_text(distinct) and _is_text(classes)):
        for index, number in enumerate(map(_number, names)):
            by_value[number] = -1 if number is None or number in by_value else index
    found = [by_text.get(text, by_value.get(_number(text), -1)) for text in texts(distinct)]
    indices = np.array(found, np.intp)[places]
    for row in np.flatnonzero(indices < 0)[:1]:
        listed = ", ".join(map(repr, names[:8])) + ", ..." * (len(names) > 8)
        where = f" in row {first_row + row + 1:,}" if len(labels) > 1 else ""
        raise ValueError(
            f"{source} has label {texts(labels[row : row + 1])[0]!r}{where}, "
            f"which is not among the model's classes: {listed}."
        )
    return indices


def refuse_identifiers(classes: int, rows: int, column: str | None) -> None:
    if rows >= _FEWEST_ROWS and classes > _MOST_DISTINCT * rows:
        source = "The labels have" if column is None else f"The label column {column!r} has"
        raise ValueError(
            f"{source} {classes:,} different values in {rows:,} rows, like an identifier or a measurement. "
            "Name the column of classes with --label, or give a file of them with --labels."
        )


def hold_out(indices: Array, weights: Array, share: float, seed: int) -> Array:
    """A mask of that share of each class's weighted rows, at random. Every class keeps a row to train on."""
    rows = np.random.default_rng(seed).permutation(np.flatnonzero(weights))
    rows = rows[np.argsort(indices[rows], kind="stable")]
    counts = np.bincount(indices[rows])
    ends = np.cumsum(counts)
    # Rounding the running total keeps the overall share right when classes are small.
    quotas = np.minimum(np.diff(np.round(share * ends), prepend=0), counts - 1)
    held = np.zeros(len(indices), bool)
    held[rows] = np.arange(len(rows)) < np.repeat(ends - counts + quotas, counts)
    if not held.any():
        raise ValueError(f"--holdout {share:g} of {len(rows):,} rows leaves none to test on. Raise it.")
    return held
