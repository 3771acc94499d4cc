"""Labels as files give them: finding them, and matching them to a model's classes."""

import contextlib
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np

from fastsoftmax.support.arrays import Array, first_true
from fastsoftmax.support.wording import texts
from fastsoftmax.tables import readers
from fastsoftmax.tables.labels import value_of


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
        for index, number in enumerate(map(value_of, names)):
            by_value[number] = -1 if number is None or number in by_value else index
    found = [by_text.get(text, by_value.get(value_of(text), -1)) for text in texts(distinct)]
    indices = np.array(found, np.intp)[places]
    row = first_true(indices < 0)
    if row is not None:
        listed = ", ".join(map(repr, names[:8]))
        if len(names) > 8:
            listed += ", ..."
        where = f" in row {first_row + row + 1:,}" if len(labels) > 1 else ""
        raise ValueError(
            f"{source} has label {texts(labels[row : row + 1])[0]!r}{where}, "
            f"which is not among the model's classes: {listed}."
        )
    return indices


def labels_of(y: Array | None, source: object, flag: str = "--labels") -> Array:
    if y is None:
        raise ValueError(f"{source} has no labels. Give them with {flag} FILE.")
    return y


def label_if_present(path: Path, name: str | None, reading: dict[str, Any]) -> str | None:
    """The name of training's label column, if this file has one of that name."""
    if name is not None:
        with contextlib.suppress(readers.NoSuchColumnError):
            next(readers.stream_data(path, **reading | {"label": name}), None)
            return name
    return None


def refuse_mismatch(labels: Path, count: int, path: Path, rows: int | str) -> None:
    if count != rows:
        raise ValueError(f"{labels} has {count} labels, but {path} has {rows} rows.")
