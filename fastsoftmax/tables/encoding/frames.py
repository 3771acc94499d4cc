"""A data frame's raw columns, as a model's features."""

import math
from collections import Counter
from typing import Any

import numpy as np

from fastsoftmax.data.frames import column_labels, feature_order, is_arrow
from fastsoftmax.data.lazy import computed
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.warning import warn_caller
from fastsoftmax.tables.encoding.encoder import Encoder, Irregularities
from fastsoftmax.tables.encoding.layout import match_layout
from fastsoftmax.tables.encoding.table import Coded, Table, text_of
from fastsoftmax.tables.encoding.texts import Category


def encode_frame(encoder: Encoder, frame: Any) -> Any:
    """X. It warns of cells of a kind that training never saw."""
    keys, frame = _keys(encoder, column_labels(frame) or []), computed("X", frame)
    numeric = [key for at, key in enumerate(keys) if at not in encoder.texts]
    if numeric:
        numbers = np.asarray(frame.select(numeric) if is_arrow(frame) else frame[numeric])
    else:
        numbers = np.empty((len(frame), 0))
    if numbers.dtype.kind not in "biuf":
        numbers = np.column_stack([_numbers(frame, key) for key in numeric])
    numbers = numbers.astype(np.result_type(numbers.dtype, np.float32), copy=False)
    faulty = np.isinf(numbers) if encoder.fills_gaps else ~np.isfinite(numbers)
    if faulty.any():
        row, place = np.argwhere(faulty)[0]
        raise ValueError(f"X has {numbers[row, place]} in row {row}, column {numeric[place]!r}.")
    texts, seen = {at: Coded.of(_cells(frame, keys[at])) for at in encoder.texts}, Irregularities()
    X = encoder.encode(Table(numbers, texts), seen)
    for place in encoder.flagged:
        del seen.gaps[encoder.numeric_titles[place]]
    for sentence in seen.sentences():
        warn_caller(sentence, UserWarning)
    return X


def labels_as_text(y: Any, classes: Array) -> Any:
    """A file's labels are text, but a data frame reads them as numbers or booleans."""
    y = computed("y", y)
    if classes.dtype.kind != "U" or np.ndim(y) != 1 or (labels := np.asarray(y)).dtype.kind not in "biuf":
        return y
    places = Category(classes.tolist()).places(Coded.of(labels.tolist()))
    return np.where(places >= 0, classes[places], labels.astype(str))


def _keys(encoder: Encoder, columns: list[Any]) -> list[Any]:
    """The frame's own keys of the model's columns."""
    if encoder.names is None or not any(isinstance(key, str) for key in columns):
        feature_order("X", columns, None)  # refuses numbered columns that are out of order
        places = range(len(columns))
        if (match := match_layout(encoder.layout, places, places, None, False)) is None:
            raise ValueError(f"X has {len(columns):,} columns, but the model uses {encoder.width:,}.")
        keys = [columns[place] for place in match[0]]
    else:
        # Files' names are read without their padding, and pandas names a first column that has no name.
        named = {"" if key == "Unnamed: 0" else str(key).strip(): key for key in columns}
        named |= {key: key for key in columns}
        if missing := [name for name in encoder.names if name not in named]:
            raise ValueError(f"X lacks {len(missing):,} columns that the model needs: {missing[:10]}.")
        keys = [named[name] for name in encoder.names]
    counts = Counter(columns)
    if repeated := [key for key in keys if counts[key] > 1]:
        raise ValueError(f"X has several columns named {repeated[0]!r}. Keep one.")
    return keys


def _cells(frame: Any, key: Any) -> list[Any]:
    return frame[key].to_pylist() if is_arrow(frame) else frame[key].to_list()


def _numbers(frame: Any, key: Any) -> Array:
    if (values := np.asarray(frame[key])).dtype.kind in "biuf":
        return values
    cells = (
        cell if isinstance(cell, int | float | np.bool_) else text_of(cell) or math.nan
        for cell in _cells(frame, key)
    )
    try:
        return np.fromiter(map(float, cells), np.float64)
    except ValueError as error:
        raise ValueError(f"X's column {key!r} must hold numbers: {error}") from None
