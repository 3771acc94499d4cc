"""What a reader is asked for and what it returns."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.tables.encoding.encoder import Encoder
from fastsoftmax.tables.encoding.layout import Role
from fastsoftmax.tables.encoding.table import Coded, Table

# Readers hand over about this many numbers at a time.
BLOCK_CELLS = 1 << 20


class Request(NamedTuple):
    """The options of `read_data`. Columns are given by name, or by number from 1.

    Attributes:
        label: By default the last column left. With `labelled` false, none is taken.
        is_labels: The file has the label and nothing else.
        category, text: Columns to read as text, whatever they hold. `keep` may also name a Parquet index.
        id: A column to carry along as it is.
        features: What a model expects: names, which select and order a table's columns, or a count.
        encoder: That model's, which says which columns are text, and whether gaps are allowed.
        survey: Allow gaps, and read as text whatever is not all numbers. The caller judges the columns.
        decimal, separator, header, skip_rows, quotes: A text table's form, where it is not to be guessed.
        encoding: That of any text file, if not UTF-8.
        first_index: The number of a LIBSVM file's first feature, if it is known.
        root: The folder that a table's parts lie under.
        content: Text to read in the place of the file's own.
    """

    label: str | None = None
    labelled: bool = True
    is_labels: bool = False
    drop: Sequence[str] = ()
    weight: str | None = None
    category: Sequence[str] = ()
    text: Sequence[str] = ()
    keep: Sequence[str] = ()
    id: str | None = None
    features: Sequence[str] | int | None = None
    encoder: Encoder | None = None
    survey: bool = False
    decimal: str | None = None
    separator: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    quotes: bool = True
    encoding: str | None = None
    first_index: int | None = None
    root: Path | None = None
    content: bytes | None = None

    @property
    def feature_names(self) -> Sequence[str] | None:
        return None if isinstance(self.features, int) else self.features

    @property
    def feature_count(self) -> int | None:
        return len(self.features) if isinstance(self.features, Sequence) else self.features

    @property
    def column_options(self) -> dict[str, Sequence[str]]:
        """The options that name columns, where they are given."""
        lone = {"label": self.labelled and self.label, "weight": self.weight, "id": self.id}
        repeated = {"drop": self.drop, "category": self.category, "text": self.text, "keep": self.keep}
        given: dict[str, Sequence[str]] = {name: [key] for name, key in lone.items() if key}
        return given | {name: keys for name, keys in repeated.items() if keys}

    @property
    def column_names(self) -> set[str]:
        """Every column that an option mentions."""
        return {self.label or "", *(self.feature_names or ())}.union(*self.column_options.values())

    @property
    def allows_gaps(self) -> bool:
        return self.survey or (self.encoder is not None and self.encoder.fills_gaps)

    @property
    def describes_text_table(self) -> bool:
        return (self.separator, self.header, self.skip_rows) != (None, None, None)


class Origin(NamedTuple):
    """What a survey needs to know of a table's file.

    `layout` has a role for each of its columns, and `numbers` each feature's column, from 1. `keys` name
    the features in options. `asked` has the option that named one, or "category" where the file declares it.
    `index_names` are a data frame's. `parse` reads a cell as a number, and `locate` gives some rows' places.
    """

    layout: list[Role]
    numbers: list[int]
    keys: Sequence[object]
    asked: Mapping[int, str]
    index_names: list[str]
    parse: Callable[[str], float | None]
    locate: Callable[[Sequence[int]], list[str]]


class Labels(NamedTuple):
    """They are `untyped` in a format that has only text."""

    y: Array
    untyped: bool


class Data(NamedTuple):
    """Rows read. X is (rows, features): an array, a memory map, a CSR array or a list of shards.

    Of a table, X has the numeric columns and `texts` the others. `class_names` are those of the labels
    0, 1, 2 and so on. `untyped` is that of `Labels`.
    """

    X: Any
    y: Array | None = None
    weights: Array | None = None
    feature_names: tuple[str, ...] | None = None
    label_name: str | None = None
    image_shape: tuple[int, int] | None = None
    texts: Mapping[int, Coded] | None = None
    ids: Coded | None = None
    origin: Origin | None = None
    class_names: list[str] | None = None
    first_index: int | None = None
    untyped: bool = False

    @property
    def table(self) -> Table | None:
        return None if self.texts is None else Table(self.X, self.texts)

    def with_table(self, table: Table) -> "Data":
        return self._replace(X=table.numbers, texts=table.texts)


def split(data: Data) -> Iterator[Data]:
    """Yield the rows in blocks."""
    rows = data.X.shape[0]
    step = max(1, BLOCK_CELLS * rows // max(rows, data.X.size))
    for start in range(0, rows, step):
        part = slice(start, start + step)
        y, weights = (None if column is None else column[part] for column in (data.y, data.weights))
        yield data._replace(X=data.X[part], y=y, weights=weights)


def join(blocks: Iterable[Data]) -> Data:
    """Stack one or more blocks of a table."""
    # A bytearray grows in place, where concatenating would hold every row twice.
    cells, dtype, rows = bytearray(), np.dtype(np.float32), 0
    labels: list[Any] = []
    weights: list[Any] = []
    texts: dict[int, list[Coded]] = defaultdict(list)
    for block in blocks:
        if block.X.itemsize > dtype.itemsize:
            cells, dtype = bytearray(np.frombuffer(cells, dtype).astype(block.X.dtype).data), block.X.dtype
        cells.extend(np.ascontiguousarray(block.X, dtype).ravel().data)
        rows += len(block.X)
        labels.append(block.y)
        weights.append(block.weights)
        for at, text in (block.texts or {}).items():
            texts[at].append(text)
    return block._replace(
        X=np.frombuffer(cells, dtype).reshape(rows, block.X.shape[1]),
        y=None if block.y is None else np.concatenate(labels),
        weights=None if block.weights is None else np.concatenate(weights),
        texts={at: Coded.join(parts) for at, parts in texts.items()},
        ids=None,
    )
