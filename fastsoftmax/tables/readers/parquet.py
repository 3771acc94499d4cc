"""Read Parquet. A column of lists, such as embeddings, gives the features name[0], name[1] and so on."""

import json
import math
import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.extras import require
from fastsoftmax.support.spelling import spelled
from fastsoftmax.tables.encoding.table import Coded
from fastsoftmax.tables.readers import arrow, numerals
from fastsoftmax.tables.readers.columns import choose_columns, describe, key_for
from fastsoftmax.tables.readers.faults import NoRowsError, all_of, decoding, label_fault, listing
from fastsoftmax.tables.readers.limits import check_fits_in_memory
from fastsoftmax.tables.readers.records import BLOCK_CELLS, Data, Request

LIST_ENTRY = re.compile(r"\[\d+\]$")
# Arrow otherwise reads a column's whole row group at once.
BUFFER_BYTES = 1 << 16


def read_labels(path: Path) -> Array:
    file = ParquetFile(path)
    present = [column for column in range(len(file.names)) if column not in file.index]
    if len(present) != 1:
        raise ValueError(f"{path} has {len(present):,} columns, but a file of labels needs one.")
    check_fits_in_memory(path, file.rows * 8)
    return np.concatenate([file.labels(batch, present[0]) for batch in file.batches(present)])


class ParquetTable:
    """A file, and the roles of its columns."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path, self.request, self.file = path, request, (file := ParquetFile(path))
        if (wanted := request.feature_names) is not None:
            known = set(file.names)
            sources = (name if name in known else LIST_ENTRY.sub("", name) for name in wanted)
            request = request._replace(features=list(dict.fromkeys(sources)))
        self.columns = choose_columns(
            path, request, range(len(file.names)), file.names, file.widths, file.index
        )
        names, places = self.columns.feature_names or (), self.columns.places
        if wanted is not None and names != tuple(wanted):
            raise ValueError(
                f"{path} has {len(names):,} features, but the model has {len(wanted):,}. They differ in "
                f"{listing(sorted(set(names) ^ set(wanted))) or 'order'}."
            )
        self.likely_texts = {place for column, place in places.items() if not file.holds_numbers(column)}
        self.categories = {place for c, place in places.items() if file.pa.types.is_dictionary(file.types[c])}
        readable = file.holds_cells if request.survey or request.encoder else file.holds_numbers
        if unreadable := [
            column for column in places if not (file.holds_numbers(column) or readable(column))
        ]:
            raise ValueError(all_of([file.type_fault(column) for column in unreadable]))

    def parse(self, cell: str) -> float | None:
        return numerals.parse(cell, ".", grouped=False)

    def locate(self, rows: Sequence[int]) -> list[str]:
        return [f"row {row + 1}" for row in rows]

    def blocks(self, texts: Collection[int], streaming: bool) -> Iterator[Data]:
        file, label, weight = self.file, self.columns.label, self.columns.weight
        numeric, coded = self.columns.split({*texts, *self.likely_texts})
        single = numeric and all(file.element(column) in ("halffloat", "float") for column in numeric)
        dtype = file.pa.float32() if single else file.pa.float64()
        if not streaming:
            width = sum(file.widths.get(column, 1) for column in self.columns.features)
            check_fits_in_memory(self.path, file.rows * width * dtype.byte_width)
        for batch in file.batches(
            [c for c in dict.fromkeys([*numeric, *coded, weight, label]) if c is not None]
        ):
            numbers = [file.numbers(batch, column, dtype, self.request.allows_gaps) for column in numeric]
            yield self.columns.block(
                np.hstack(numbers) if numbers else np.empty((len(batch), 0)),
                {column: file.cells(batch, column) for column in coded},
                None if label is None else file.labels(batch, label),
                None if weight is None else file.numbers(batch, weight, file.pa.float64(), False)[:, 0],
            )


class ParquetFile:
    """An open file, and how far it has been read. `index` is the columns that a data frame's index became."""

    def __init__(self, path: Path) -> None:
        self.pa, parquet = require("pyarrow", "tables"), require("pyarrow.parquet", "tables")
        self.path, self.rows_read = path, 0
        self.widths: dict[int, int] = {}
        with decoding(path, "Parquet"):
            self.file = parquet.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False)
            schema, self.rows = self.file.schema_arrow, self.file.metadata.num_rows
            self.names, self.types = schema.names, schema.types
            listed = list(json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ()))
        # These names give an index away where a later writer has lost the metadata.
        unnamed = ("__index_level_", "__null_dask_index__")
        self.index = [i for i, name in enumerate(self.names) if name in listed or name.startswith(unnamed)]
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"{path} has several columns of one name. Rename them.")
        lists = [column for column in range(len(self.names)) if self._is_list(column)]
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
            raise NoRowsError(f"{self.path} has no rows.")
        if self.rows_read != self.rows:
            raise ValueError(
                f"{self.path} is damaged: it claims {self.rows:,} rows but has {self.rows_read:,}."
            )

    def cells(self, batch: Any, column: int) -> Coded:
        """Numbers and booleans keep their type, a null is None, and the rest is text."""
        array = batch[self.names[column]]
        if not self.holds_cells(column):
            raise ValueError(self.type_fault(column))
        with decoding(self.path, "Parquet"):
            if self.pa.types.is_dictionary(array.type):
                array = array.dictionary_decode()
            # Some writers do not mark their text as text.
            text = array.cast(self.pa.large_string()) if re.search("binary|null", str(array.type)) else array
            encoded = text.dictionary_encode("encode")
            values = encoded.dictionary.to_pylist()
        levels = [value if isinstance(value, int | float | None) else str(value) for value in values]
        return Coded(levels, arrow.numbers(encoded.indices))

    def labels(self, batch: Any, column: int) -> Array:
        if not self.holds_cells(column):
            problem = f"it holds {self.types[column]}, not labels. Choose another with {spelled('label')}."
            raise ValueError(self._fault(None, column, problem))
        levels, codes = self.cells(batch, column)
        for code, level in enumerate(levels):
            is_empty = level is None or (isinstance(level, float) and math.isnan(level))
            if fault := label_fault("" if is_empty else str(level)):
                raise ValueError(self._fault(int(np.argmax(codes == code)), column, fault))
        return np.array(levels)[codes]

    def numbers(self, batch: Any, column: int, dtype: Any, allow_gaps: bool) -> Array:
        """Return a column as (rows, width). A list never has gaps."""
        array, width = batch[self.names[column]], self.widths.get(column, 1)
        if not self.holds_numbers(column):
            raise ValueError(self.type_fault(column))
        empty = f"a value is empty or not finite. Fill it in, delete the row, or {self._drop(column)}"
        if column in self.widths:
            if array.null_count or not width:
                raise ValueError(self._fault(array.to_pylist().index(None) if width else 0, column, empty))
            lengths = arrow.numbers(array.value_lengths())
            if (lengths != width).any():
                row = int(np.argmax(lengths != width))
                problem = f"the list has {lengths[row]:,} values, but row 1 has {width:,}."
                raise ValueError(self._fault(row, column, problem))
            array, allow_gaps = array.flatten(), False
        array = array.cast(dtype, safe=False)
        values = array.to_numpy(zero_copy_only=False) if array.null_count else arrow.numbers(array)
        if (faulty := np.isinf(values) if allow_gaps else ~np.isfinite(values)).any():
            raise ValueError(self._fault(int(np.argmax(faulty)) // width, column, empty))
        return values.reshape(-1, width)

    def element(self, column: int) -> str:
        """Return the name of the type of a column's values, or of its lists' values."""
        return str(self.types[column].value_type if self._is_list(column) else self.types[column])

    def holds_numbers(self, column: int) -> bool:
        return bool(re.match(r"u?int\d|halffloat|float|double|decimal|bool", self.element(column)))

    def holds_cells(self, column: int) -> bool:
        kind = self.types[column]
        return not (self.pa.types.is_nested(kind) or isinstance(kind, self.pa.BaseExtensionType))

    def type_fault(self, column: int) -> str:
        return self._fault(
            None, column, f"it holds {self.types[column]}. Convert it, or {self._drop(column)}"
        )

    def _is_list(self, column: int) -> bool:
        lists = self.pa.ListType | self.pa.LargeListType | self.pa.FixedSizeListType
        return isinstance(self.types[column], lists)

    def _drop(self, column: int) -> str:
        key = key_for(column + 1, self.names[column])
        return f"leave the column out with {spelled('drop', key)}."

    def _fault(self, row: int | None, column: int, problem: str) -> str:
        where = "" if row is None else f", row {self.rows_read + row + 1}"
        return f"{self.path}{where}, {describe(column + 1, self.names[column])}: {problem}"
