"""Read the formats whose columns have types: Parquet, and JSON lines.

A column of lists, such as embeddings, gives the features name[0], name[1] and so on.
"""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastsoftmax.support.arrays import Array, first_true
from fastsoftmax.support.extras import require
from fastsoftmax.support.spelling import spelled
from fastsoftmax.tables.encoding.frames import LIST_ENTRY, NUMERIC_TYPE
from fastsoftmax.tables.encoding.table import Coded
from fastsoftmax.tables.readers import arrow
from fastsoftmax.tables.readers.columns import choose_columns
from fastsoftmax.tables.readers.faults import NoRowsError, all_of, decoding, listing
from fastsoftmax.tables.readers.limits import MAX_LINE_LENGTH, check_fits_in_memory
from fastsoftmax.tables.readers.records import BLOCK_CELLS, Request
from fastsoftmax.tables.readers.shards import partition_of
from fastsoftmax.tables.readers.tables import Cells, TablePart
from fastsoftmax.tables.readers.text import read_lines

# Arrow otherwise reads a column's whole row group at once.
BUFFER_BYTES = 1 << 16


class TypedTable(TablePart):
    """A subclass opens the file, and gives its batches."""

    kind: str
    untyped = False

    def __init__(self, path: Path, request: Request) -> None:
        self.pa, self.path = require("pyarrow", "tables"), path
        schema, self._rows = self._open(request)
        with decoding(path, self.kind):
            listed = list(json.loads((schema.metadata or {}).get(b"pandas", "{}")).get("index_columns", ()))
        if len(set(schema.names)) < len(schema):
            raise ValueError(f"{path} has several columns of one name. Rename them.")
        self._names, self._types = schema.names, schema.types
        keys = {
            name: value for name, value in partition_of(path, request.root).items() if name not in self._names
        }
        self._keys = dict(enumerate(keys.values(), len(schema)))
        lists = [column for column in range(len(schema)) if self._is_list(column)]
        widths = {column: len(array.flatten()) for column, array in next(self._batches(lists, 1))[1].items()}
        # These names give an index away where a later writer has lost the metadata.
        unnamed = ("__index_level_", "__null_dask_index__")
        index = [at for at, name in enumerate(self._names) if name in listed or name.startswith(unnamed)]
        names = [*self._names, *keys]
        if (wanted := request.feature_names) is not None:
            known = set(names)
            sources = (name if name in known else LIST_ENTRY.sub("", name) for name in wanted)
            request = request._replace(features=list(dict.fromkeys(sources)))
        self.columns = choose_columns(path, request, range(len(names)), names, widths, index)
        if wanted is not None and (found := self.columns.feature_names or ()) != tuple(wanted):
            raise ValueError(
                f"{path} has {len(found):,} features, but the model has {len(wanted):,}. They differ in "
                f"{listing(sorted(set(found) ^ set(wanted))) or 'order'}."
            )
        self.likely_texts = {column for column in self.columns.features if not self._holds_numbers(column)}
        self.categories = [at for at, kind in enumerate(self._types) if self.pa.types.is_dictionary(kind)]
        if request.survey:
            check_fits_in_memory(path, self._rows * 4 * len(self.columns.feature_names or ()))

    def _open(self, request: Request) -> tuple[Any, int]:
        """The schema, and the number of rows."""
        raise NotImplementedError

    def _read(self, names: list[str], rows: int) -> Iterator[Any]:
        raise NotImplementedError

    def _batches(self, columns: Sequence[int], rows: int) -> Iterator[tuple[range, dict[int, Any]]]:
        """Some rows' numbers, and their columns."""
        done = 0
        with decoding(self.path, self.kind):
            for batch in self._read([self._names[column] for column in columns], rows):
                batch.validate(full=True)
                yield (
                    range(done, done + len(batch)),
                    {column: batch[self._names[column]] for column in columns},
                )
                done += len(batch)
        if not done:
            raise NoRowsError(f"{self.path} has no rows.")
        if done != self._rows:
            raise ValueError(f"{self.path} is damaged: it claims {self._rows:,} rows but has {done:,}.")

    def blocks(self, numeric: list[int], coded: list[int]) -> Iterator[Cells]:
        plain = {column for column in numeric if self._holds_numbers(column)} - {*coded}
        stored = sorted({*numeric, *coded} - {*self._keys})
        if faults := [fault for at in stored if at not in plain and (fault := self._type_fault(at))]:
            raise ValueError(all_of(faults))
        is_single = all(self._element(at) in ("halffloat", "float") for at in plain - {self.columns.weight})
        size = max(1, BLOCK_CELLS // max(1, sum(self.columns.widths.get(column, 1) for column in stored)))
        for rows, arrays in self._batches(stored, size):
            cells: Cells = {at: Coded([key], np.zeros(len(rows), np.int32)) for at, key in self._keys.items()}
            for column, array in arrays.items():
                narrow = is_single and column != self.columns.weight
                cells[column] = (
                    self._numbers(array, column, rows, narrow) if column in plain else self._coded(array)
                )
            yield cells

    def _coded(self, array: Any) -> Coded:
        """Numbers and booleans keep their type, a null is None, and the rest is text."""
        with decoding(self.path, self.kind):
            if self.pa.types.is_dictionary(array.type):
                array = array.dictionary_decode()
            encoded = (array.cast("string") if array.type == "null" else array).dictionary_encode("encode")
            try:
                values = encoded.dictionary.to_pylist()
            except (ValueError, OverflowError):  # Python's times have no nanoseconds, and end in 9999
                values = encoded.dictionary.cast("string").to_pylist()
        return Coded(list(map(_level, values)), arrow.numbers(encoded.indices))

    def _numbers(self, array: Any, column: int, rows: range, is_single: bool) -> Array:
        """A list never has gaps."""
        width, dtype = self.columns.widths.get(column), "float32" if is_single else "float64"
        if width is None:
            return _floats(array, dtype)
        lengths = _floats(array.value_lengths(), "float64")
        if (row := first_true((lengths != width) | (lengths == 0))) is not None:
            problem = (
                f"has {lengths[row]:,.0f} values, but row 1 has {width:,}" if lengths[row] > 0 else "is empty"
            )
            raise self.fault(rows[row], column, f"the list {problem}.")
        values = _floats(array.flatten(), dtype).reshape(-1, width)
        if (cell := first_true(np.isnan(values.ravel()))) is not None:
            raise self.fault(
                rows[cell // width],
                column,
                f"the list has an empty value. Fill it in, or {self.drop(column)}",
            )
        return values

    def _is_list(self, column: int) -> bool:
        lists = self.pa.ListType | self.pa.LargeListType | self.pa.FixedSizeListType
        return isinstance(self._types[column], lists)

    def _element(self, column: int) -> str:
        """The name of the type of a column's values, or of its lists' values."""
        return str(self._types[column].value_type if self._is_list(column) else self._types[column])

    def _holds_numbers(self, column: int) -> bool:
        return column not in self._keys and bool(NUMERIC_TYPE.match(self._element(column)))

    def _type_fault(self, column: int) -> str | None:
        """For a column that is to be read as cells."""
        kind = self._types[column]
        if not (self.pa.types.is_nested(kind) or isinstance(kind, self.pa.BaseExtensionType)):
            return None
        advice = f"Choose another with {spelled('label')}." if column == self.columns.label else None
        return str(
            self.fault(None, column, f"it holds {kind}. " + (advice or f"Convert it, or {self.drop(column)}"))
        )


class ParquetTable(TypedTable):
    kind = "Parquet"

    def _open(self, request: Request) -> tuple[Any, int]:
        parquet = require("pyarrow.parquet", "tables")
        with decoding(self.path, self.kind):
            self._file = parquet.ParquetFile(self.path, buffer_size=BUFFER_BYTES, pre_buffer=False)
            return self._file.schema_arrow, self._file.metadata.num_rows

    def _read(self, names: list[str], rows: int) -> Iterator[Any]:
        return self._file.iter_batches(rows, columns=names)


class JsonTable(TypedTable):
    """It is read whole, for a column's type rests on every row. An inner object gives columns `a.b`."""

    kind = "JSON lines with one type of value for each key"

    def _open(self, request: Request) -> tuple[Any, int]:
        reader, text = require("pyarrow.json", "tables"), "".join(read_lines(self.path, request.encoding))
        if "NaN" in text:  # Python writes it, though JSON has no such number
            text = re.sub(r'("(?:[^"\\]|\\.)*+")|NaN', lambda found: found[1] or "null", text)
        with decoding(self.path, self.kind):
            options = reader.ReadOptions(block_size=MAX_LINE_LENGTH)
            table = reader.read_json(self.pa.py_buffer(text.encode()), options)
            last = list(json.JSONDecoder().raw_decode(text.lstrip())[0])[-1]
        # The first row's last key is the default label, though other keys may first appear further down.
        table = table.select(sorted(table.column_names, key=last.__eq__))
        while any(map(self.pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        self._table = table
        return table.schema, len(table)

    def _read(self, names: list[str], rows: int) -> Iterator[Any]:
        return (batch.select(names) for batch in self._table.to_batches(rows))


def _floats(array: Any, dtype: str) -> Array:
    array = array.cast(dtype, safe=False)
    return array.to_numpy(zero_copy_only=False) if array.null_count else arrow.numbers(array)


def _level(value: object) -> object:
    if not isinstance(value, bytes):
        return value if isinstance(value, int | float | None) else str(value)
    try:
        return value.decode()  # some writers do not mark their text as text
    except UnicodeDecodeError:
        return value.hex()
