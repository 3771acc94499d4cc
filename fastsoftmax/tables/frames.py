"""A data frame as training data, in the form that the readers give a file."""

from typing import Any

from fastsoftmax.data.frames import column_labels, column_names, is_frame
from fastsoftmax.tables.encoding import numerals
from fastsoftmax.tables.encoding.choices import Encoding
from fastsoftmax.tables.encoding.frames import Column, categories_of, coded, columns_of, table_of
from fastsoftmax.tables.encoding.layout import Role
from fastsoftmax.tables.readers.faults import listing
from fastsoftmax.tables.readers.records import Data, Origin


def as_python(option: str, value: object) -> str:
    """An option in a message about a data frame."""
    if option == "drop":
        return f"X.drop(columns={value!r})"
    if option == "decimal":
        return "the decimal option of the call that read the table"
    if value is None:
        return option
    return f"encoding=Encoding({option}={[value] if option in ('text', 'category', 'keep') else value!r})"


def _asked(keys: list[Any], encoding: Encoding) -> dict[Any, str]:
    asked: dict[Any, str] = {}
    for option in ("keep", "category", "text"):
        for key in getattr(encoding, option):
            if key not in keys:
                raise ValueError(
                    f"X has no column {key!r} for {option}. Its columns are {listing(list(map(str, keys)))}."
                )
            if asked.get(key, "keep") not in ("keep", option):
                raise ValueError(f"The column {key!r} is given both as a category and as text.")
            asked[key] = option
    return asked


def read_frame(X: Any, encoding: Encoding) -> Data:
    """X is a data frame, or else strings, which are one column of free text."""
    columns: dict[Any, Column]
    if is_frame(X):
        keys = column_labels(X) or []
        asked = _asked(keys, encoding)
        asked |= {key: "category" for key in categories_of(X) if asked.get(key) != "text"}
        columns = columns_of(X, keys, (key for key, option in asked.items() if option != "keep"))
        names = column_names(X) and tuple(map(str, columns))
    else:
        name = str(getattr(X, "name", None) or "text")
        columns, asked, names = {name: coded(X)}, {name: "text"}, (name,)
    if not (len(X) and columns):
        raise ValueError(f"X has no {'columns' if len(X) else 'rows'} to train on.")
    table, width = table_of(columns, len(X)), len(columns)
    origin = Origin(
        layout=[Role.FEATURE] * width,
        numbers=list(range(1, width + 1)),
        keys=list(columns),
        asked={at: asked[key] for at, key in enumerate(columns) if key in asked},
        index_names=[],
        parse=numerals.parse,
        locate=lambda rows: [f"row {row}" for row in rows],
    )
    return Data(table.numbers, feature_names=names, texts=table.texts, origin=origin)
