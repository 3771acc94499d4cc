"""Read Parquet. A column of lists, such as embeddings, gives the features name[0], name[1] and so on."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsoftmax.extras import require
from fastsoftmax.files import arrow
from fastsoftmax.files.columns import choose_columns
from fastsoftmax.files.faults import decoding, label_fault, listing, quote
from fastsoftmax.files.limits import check_fits_in_memory
from fastsoftmax.files.records import BLOCK_CELLS, Data, Request, join

LIST_ENTRY = re.compile(r"\[\d+\]$")
# Arrow otherwise reads a column's whole row group at once.
BUFFER_BYTES = 1 << 16


def read(path: Path, request: Request) -> Data:
    table = ParquetTable(path)
    blocks = table.blocks(request)
    first = next(blocks)
    check_fits_in_memory(path, table.rows * first.X[0].nbytes)
    return join(chain([first], blocks))


def stream(path: Path, request: Request) -> Iterator[Data]:
    return ParquetTable(path).blocks(request)


def read_labels(path: Path) -> NDArray[Any]:
    table = ParquetTable(path)
    if len(table.present) != 1:
        raise ValueError(f"{path} has {len(table.present):,} columns, but a file of labels needs one.")
    check_fits_in_memory(path, table.rows * 8)
    return np.concatenate([table.labels(batch, table.present[0]) for batch in table.batches(table.present)])


class ParquetTable:
    """An open file, and how far it has been read."""

    def __init__(self, path: Path) -> None:
        self.pa, parquet = require("pyarrow", "tables"), require("pyarrow.parquet", "tables")
        self.path, self.rows_read = path, 0
        self.widths: dict[int, int] = {}
        with decoding(path, "Parquet"):
            self.file = parquet.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False)
            schema, self.rows = self.file.schema_arrow, self.file.metadata.num_rows
            self.names, self.types = schema.names, schema.types
        # pandas appends its row numbers under such a name.
        self.present = [i for i, name in enumerate(self.names) if not name.startswith("__index_level_")]
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"{path} has several columns of one name. Rename them.")
        lists = [column for column in self.present if self._is_list(column)]
        first = next(self.batches(lists, rows=1))
        self.widths = {column: len(first[self.names[column]].flatten()) for column in lists}

    def batches(self, columns: Sequence[int], rows: int | None = None) -> Iterator[Any]:
        cells = sum(self.widths.get(column, 1) for column in columns)
        rows = rows or max(1, BLOCK_CELLS // max(1, cells))
        self.rows_read = 0
        with decoding(self.path, "Parquet"):
            for batch in self.file.iter_batches(rows, columns=[self.names[column] for column in columns]):
                batch.validate(full=True)
                yield batch
                self.rows_read += len(batch)
        if not self.rows_read:
            raise ValueError(f"{self.path} has no rows.")
        if self.rows_read != self.rows:
            raise ValueError(
                f"{self.path} is damaged: it claims {self.rows:,} rows but has {self.rows_read:,}."
            )

    def blocks(self, request: Request) -> Iterator[Data]:
        wanted = request.feature_names
        if wanted is not None:
            known = set(self.names)
            sources = (name if name in known else LIST_ENTRY.sub("", name) for name in wanted)
            request = request._replace(features=list(dict.fromkeys(sources)))
        columns = choose_columns(self.path, request, self.present, self.names, self.widths)
        names = tuple(name for column in columns.features for name in self._feature_names(column))
        if wanted is not None and names != tuple(wanted):
            raise ValueError(
                f"{self.path} has {len(names):,} features, but the model has {len(wanted):,}. They differ in "
                f"{listing(sorted(set(names) ^ set(wanted))) or 'order'}."
            )
        single = all(self._element(column) in ("halffloat", "float") for column in columns.features)
        dtype = self.pa.float32() if single else self.pa.float64()
        label, weight = columns.label, columns.weight
        if weight in self.widths:
            raise ValueError(f"{self.path}: {columns.describe(weight)} holds lists, so it is not a weight.")
        for batch in self.batches(columns.numeric + ([] if label is None else [label])):
            X = np.hstack([self._numbers(batch, column, dtype) for column in columns.features])
            y = None if label is None else self.labels(batch, label)
            weights = None if weight is None else self._numbers(batch, weight, self.pa.float64())[:, 0]
            yield Data(X, y, weights, names, columns.label_name)

    def labels(self, batch: Any, column: int) -> NDArray[Any]:
        array = batch[self.names[column]]
        if self.pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        if self.pa.types.is_nested(array.type) or isinstance(array.type, self.pa.BaseExtensionType):
            problem = f"it holds {array.type}, not labels. Choose another with --label."
            raise self._fault(None, column, problem)
        if array.null_count:
            raise self._fault(array.to_pylist().index(None), column, str(label_fault("")))
        with decoding(self.path, "Parquet"):
            # Some writers do not mark their text as text.
            text = array.cast(self.pa.large_string()) if "binary" in str(array.type) else array
            encoded = text.dictionary_encode()
            values = [v if isinstance(v, int | float) else str(v) for v in encoded.dictionary.to_pylist()]
        for index, value in enumerate(values):
            if fault := label_fault("" if isinstance(value, float) and math.isnan(value) else str(value)):
                raise self._fault(encoded.indices.to_pylist().index(index), column, fault)
        return arrow.labels(values, encoded)

    def _numbers(self, batch: Any, column: int, dtype: Any) -> NDArray[Any]:
        """Return a column as (rows, width)."""
        array, width = batch[self.names[column]], self.widths.get(column, 1)
        drop = f"leave the column out with --drop {column + 1}."
        if not re.match(r"u?int\d|halffloat|float|double|decimal|bool", self._element(column)):
            problem = f"it holds {array.type}. Make it the label with --label, or {drop}"
            raise self._fault(None, column, problem)
        empty = f"a value is empty or not finite. Fill it in, delete the row, or {drop}"
        if array.null_count or not width:
            raise self._fault(array.to_pylist().index(None) if array.null_count else 0, column, empty)
        if column in self.widths:
            lengths = arrow.numbers(array.value_lengths())
            if (lengths != width).any():
                row = int(np.argmax(lengths != width))
                problem = f"the list has {lengths[row]:,} values, but row 1 has {width:,}."
                raise self._fault(row, column, problem)
            array = array.flatten()
            if array.null_count:
                raise self._fault(array.to_pylist().index(None) // width, column, empty)
        values = arrow.numbers(array.cast(dtype, safe=False)).reshape(-1, width)
        if not (finite := np.isfinite(values)).all():
            raise self._fault(int(np.argmin(finite)) // width, column, empty)
        return values

    def _is_list(self, column: int) -> bool:
        lists = self.pa.ListType | self.pa.LargeListType | self.pa.FixedSizeListType
        return isinstance(self.types[column], lists)

    def _element(self, column: int) -> str:
        """Return the name of the type of a column's values, or of its lists' values."""
        return str(self.types[column].value_type if self._is_list(column) else self.types[column])

    def _feature_names(self, column: int) -> list[str]:
        name = self.names[column]
        return [f"{name}[{i}]" for i in range(self.widths[column])] if column in self.widths else [name]

    def _fault(self, row: int | None, column: int, problem: str) -> ValueError:
        where = "" if row is None else f", row {self.rows_read + row + 1}"
        return ValueError(f"{self.path}{where}, column {column + 1} ({quote(self.names[column])}): {problem}")
