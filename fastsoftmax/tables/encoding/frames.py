"""A data frame's raw columns, as a table and as a model's features."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastsoftmax.data.frames import column_labels, column_types, feature_order, is_frame
from fastsoftmax.data.lazy import computed
from fastsoftmax.support.arrays import Array, first_true
from fastsoftmax.support.warning import warn_caller
from fastsoftmax.tables.encoding import numerals
from fastsoftmax.tables.encoding.encoder import Encoder, Irregularities
from fastsoftmax.tables.encoding.layout import match_layout
from fastsoftmax.tables.encoding.table import Coded, Table, text_of

# These match the names that pandas, Polars and Arrow give to their types.
NUMERIC_TYPE = re.compile(r"(?i)(sparse\[)?(u?int\d|halffloat|float|double|bool|decimal)")
_CATEGORY = re.compile(r"(?i)categor|dictionary|enum")
LIST_ENTRY = re.compile(r"\[\d+\]$")

# Numbers, with NaN for a gap; or cells of any kind.
Column = Array | Coded


def categories_of(frame: Any) -> list[Any]:
    """The keys of the columns whose type declares them to be categories."""
    return [key for key, kind in column_types(frame).items() if _CATEGORY.match(str(kind))]


def holds_only_numbers(frame: Any) -> bool:
    """Whether it can be taken as a matrix. Its text may be numerals, but it has no category."""
    types = column_types(frame)
    others = {kind for kind in set(types.values()) if not NUMERIC_TYPE.match(str(kind))}
    try:
        for key in (key for key, kind in types.items() if kind in others):
            np.array(cells_of(frame[key][:1]), object).astype(np.float64).item()  # most text shows at once
            np.array(cells_of(frame[key]), object).astype(np.float64)
    except (TypeError, ValueError, AttributeError):
        return False
    return not (others and categories_of(frame))


def is_texts(X: Any) -> bool:
    """Whether it is one column of strings, outside any frame."""
    if not (isinstance(X, list | tuple) or (len(getattr(X, "shape", ())) == 1) or hasattr(X, "to_pylist")):
        return False
    first = next((cell for cell in cells_of(X[:100]) if text_of(cell) or isinstance(cell, str)), None)
    return isinstance(first, str)


def cells_of(column: Any) -> list[Any]:
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(column, method):
            return getattr(column, method)()
    return list(column)


def coded(column: Any) -> Coded:
    return Coded.of(cells_of(column))


def columns_of(frame: Any, keys: Iterable[Any], texts: Iterable[Any] = ()) -> dict[Any, Column]:
    """Some columns, with `texts` as cells whatever they hold. One of lists gives key[0], key[1] and so on."""
    columns: dict[Any, Column] = {}
    types, texts, counts = column_types(frame), set(texts), Counter(column_labels(frame))
    for key in keys:
        if counts[key] > 1:
            raise ValueError(f"X has several columns named {key!r}. Keep one.")
        is_numeric = key not in texts and NUMERIC_TYPE.match(str(types.get(key)))
        if is_numeric and (values := np.asarray(frame[key])).dtype.kind in "biuf":
            columns[key] = values
            continue
        cells = cells_of(frame[key])
        try:
            if cells and isinstance(cells[0], list | np.ndarray):
                columns |= {f"{key}[{at}]": each for at, each in enumerate(np.array(cells, np.float64).T)}
            else:
                columns[key] = Coded.of(cells)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"X's column {key!r} must hold numbers, text, or lists of as many numbers each: {error}"
            ) from None
    return columns


def table_of(columns: Mapping[Any, Column], rows: int, allows_gaps: bool = True) -> Table:
    """It has its own copy of the numbers."""
    arrays = {key: each for key, each in columns.items() if not isinstance(each, Coded)}
    is_single = bool(arrays) and all(each.dtype in (np.float16, np.float32) for each in arrays.values())
    numbers = np.empty((rows, len(arrays)), np.float32 if is_single else np.float64)
    for at, values in enumerate(arrays.values()):
        numbers[:, at] = values
    if (faulty := np.isinf(numbers) if allows_gaps else ~np.isfinite(numbers)).any():
        row, at = np.argwhere(faulty)[0]
        raise ValueError(f"X has {numbers[row, at]} in row {row}, column {list(arrays)[at]!r}.")
    return Table(numbers, {at: each for at, each in enumerate(columns.values()) if isinstance(each, Coded)})


def read_for(encoder: Encoder, X: Any) -> Table | None:
    """The model's columns, from a frame or a list of strings. None for a matrix that needs no encoding."""
    if not is_frame(X):
        if encoder.width == len(encoder.texts) == 1:
            if is_texts(X) or (isinstance(X, list | tuple) and not any(map(text_of, X))):
                return Table(np.empty((len(X), 0)), {0: coded(X)})
            encoder.refuse_for("so X must be a list of strings, or a data frame with that column.")
        encoder.refuse_for("so X must be a data frame with the raw columns.")
        return None
    keys, frame = _keys(encoder, column_labels(X) or []), computed("X", X)
    present = set(column_labels(frame) or ())
    sources = dict.fromkeys(key if key in present else LIST_ENTRY.sub("", key) for key in keys)
    found = columns_of(frame, sources, (keys[at] for at in encoder.texts))
    if found.keys() != set(keys):
        raise ValueError(
            f"X's lists and the model's features differ in {sorted(found.keys() ^ set(keys))[:10]}."
        )
    columns = {
        key: found[key] if at in encoder.texts else _numbers(key, found[key]) for at, key in enumerate(keys)
    }
    return table_of(columns, len(frame), encoder.fills_gaps)


def warn_of(seen: Irregularities, encoder: Encoder) -> None:
    """Of cells of a kind that training never saw."""
    for place in encoder.flagged:
        del seen.gaps[encoder.numeric_titles[place]]
    for sentence in seen.sentences():
        warn_caller(sentence, UserWarning)


def _numbers(key: Any, column: Column) -> Array:
    if not isinstance(column, Coded):
        return column
    values = column.numbers(numerals.parse)
    if (row := first_true(np.isinf(values))) is not None:
        cell = column.levels[column.codes[row]]
        raise ValueError(f"X's column {key!r} must hold numbers, but has {cell!r} in row {row}.")
    return values


def _keys(encoder: Encoder, columns: Sequence[Any]) -> list[Any]:
    """The frame's own keys of the model's columns."""
    # Files' names are read without their padding, and pandas names a first column that has no name.
    named = {"" if key == "Unnamed: 0" else str(key).strip(): key for key in columns}
    named |= {key: key for key in columns}
    missing = [
        name for name in encoder.names or () if name not in named and LIST_ENTRY.sub("", name) not in named
    ]
    if encoder.names is not None and not missing:
        return [named.get(name, name) for name in encoder.names]
    if missing and any(isinstance(key, str) for key in columns):
        raise ValueError(f"X lacks {len(missing):,} columns that the model needs: {missing[:10]}.")
    feature_order("X", columns, None)  # refuses numbered columns that are out of order
    places = range(len(columns))
    if (match := match_layout(encoder.layout, places, places, None, False)) is None:
        raise ValueError(f"X has {len(columns):,} columns, but the model uses {encoder.width:,}.")
    return [columns[place] for place in match[0]]
