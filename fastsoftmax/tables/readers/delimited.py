"""Read CSV and TSV.

Arrow reads regular rows at full speed, but it knows no line numbers and tolerates little. From the first
block that it cannot vouch for, Python's csv module takes over: that reads an untidy table, and names the
line and column of a fault.
"""

import math
from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.extras import require
from fastsoftmax.support.spelling import spelled
from fastsoftmax.tables.encoding.table import GAPS, Coded, is_gap
from fastsoftmax.tables.readers import arrow, numerals
from fastsoftmax.tables.readers.columns import choose_columns
from fastsoftmax.tables.readers.faults import NotNumbersError, label_fault, other_mark_fault, quote
from fastsoftmax.tables.readers.records import BLOCK_CELLS, Data, Request
from fastsoftmax.tables.readers.sniff import (
    LABEL_NAMES,
    Row,
    find_separator,
    read_rows,
    sniff_table,
    wrong_width,
)
from fastsoftmax.tables.readers.text import is_gzipped

# Small blocks stay in the cache, but a wide table needs larger ones to hold a few hundred rows.
BLOCK_BYTES = 1 << 20
MAX_BLOCK_BYTES = 1 << 23
BLOCK_BYTES_PER_COLUMN = 1 << 12
BLOCKS_PER_RELEASE = 16
# Arrow spends kilobytes on each column of each block.
MAX_ARROW_COLUMNS = 20_000
# Arrow matches these exactly. Other spellings of a gap are left to the careful reading.
ARROW_GAPS = [pad + case(gap) for gap in GAPS for case in (str.lower, str.upper) for pad in ("", " ")]


class IrregularBlockError(Exception):
    """Arrow's reading of a block may not be the right one."""


def read_labels(path: Path, encoding: str | None) -> Array:
    labels, form = [], Request(encoding=encoding)
    for row in read_rows(path, find_separator(path, "\t;,", 1, form), 1, form):
        if len(row.cells) > 1:
            raise ValueError(wrong_width(path, row, 1))
        if fault := label_fault(row.cells[0]):
            raise ValueError(f"{path}, line {row.line}: {fault}")
        labels.append(row.cells[0])
    if not labels:
        raise ValueError(f"{path} is empty.")
    # A wrong guess cannot pass unseen: it leaves one label too many or too few for the rows.
    first, counts = labels[0], Counter(labels[1:])
    stands_out = not numerals.is_numeral(first) and (
        first.lower() in LABEL_NAMES or all(map(numerals.is_numeral, counts)) or min(counts.values()) > 1
    )
    has_header = counts and first not in counts and stands_out
    return np.array(labels[1:] if has_header else labels)


class TextTable:
    """A file, its layout and the roles of its columns."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path, self.request = path, request
        self.layout = sniff_table(path, request)
        self.columns = choose_columns(path, request, self.layout.present, self.layout.names)
        self.categories: set[int] = set()
        # The features that the first rows do not show to be numbers.
        self.likely_texts = {
            place
            for column, place in self.columns.places.items()
            if request.survey and not self._has_only_numerals(column)
        }
        # Thousands separators are read only when the user has said which mark is the decimal one.
        self.grouped = request.decimal is not None
        self.mark = request.decimal or self._find_mark()

    def parse(self, cell: str) -> float | None:
        if self.request.encoder and cell.lower() in ("false", "true"):  # in Parquet, those were numbers
            return float(cell.lower() == "true")
        return numerals.parse(cell, self.mark, self.grouped)

    def locate(self, rows: Sequence[int]) -> list[str]:
        wanted = set(rows)
        lines = {at: row.line for at, row in enumerate(islice(self._rows(), max(rows) + 1)) if at in wanted}
        return [f"line {lines[row]}" for row in rows]

    def blocks(self, texts: Collection[int], streaming: bool) -> Iterator[Data]:
        numeric, coded = self.columns.split(texts)
        numeric += [] if self.columns.weight is None else [self.columns.weight]
        done = 0
        # Reading at once uses every core, which streaming does not. But one bad row leaves it with nothing.
        attempts = (True,) if streaming else (False, True)
        for streams in attempts:
            with suppress(IrregularBlockError):
                for batch in self._batches(numeric, coded, streams):
                    yield self._convert(batch, numeric, coded)
                    done += len(batch)
                return
            if done:
                break
        yield from self.careful_blocks(numeric, coded, done)

    def careful_blocks(self, numeric: list[int], coded: list[int], first_row: int) -> Iterator[Data]:
        rows = islice(self._rows(), first_row, None)
        # As Python objects, cells take several times the room.
        block_rows = max(1, BLOCK_CELLS // 8 // self.layout.present.stop)
        while block := list(islice(rows, block_rows)):
            yield self._parse(block, numeric, coded)

    def _rows(self) -> Iterator[Row]:
        return read_rows(self.path, self.layout.separator, self.layout.sample[0].line, self.request)

    def _batches(self, numeric: list[int], coded: list[int], streaming: bool) -> Iterator[Any]:
        """Yield Arrow's batches, while the rows are as wide as the first and the numbers are numbers."""
        pa, csv = require("pyarrow", "tables"), require("pyarrow.csv", "tables")
        first, separator = self.layout.sample[0], self.layout.separator
        if not self.layout.present.stop <= first.width <= MAX_ARROW_COLUMNS or not separator.isascii():
            raise IrregularBlockError
        types = dict.fromkeys(map(str, range(first.width)), pa.string())
        types.update((str(column), pa.float64()) for column in numeric)
        for column in {*coded, self.columns.label} - {None}:
            types[str(column)] = pa.dictionary(pa.int32(), pa.string())
        block_bytes = min(max(BLOCK_BYTES, first.width * BLOCK_BYTES_PER_COLUMN), MAX_BLOCK_BYTES)
        quote_mark = '"' if self.request.quotes else False
        options = (
            csv.ReadOptions(
                column_names=list(types),
                skip_rows=first.line - 1,
                block_size=block_bytes,
                encoding=self.request.encoding or "utf8",
            ),
            csv.ParseOptions(delimiter=separator, quote_char=quote_mark, newlines_in_values=True),
            csv.ConvertOptions(
                column_types=types, null_values=ARROW_GAPS * (separator != " "), decimal_point=self.mark
            ),
        )
        try:
            source = pa.input_stream(self.path, compression="gzip" if is_gzipped(self.path) else None)
            if streaming:
                yield from csv.open_csv(source, *options)
            else:
                batches = deque(csv.read_csv(source, *options).to_batches())
                while batches:
                    yield batches.popleft()
                    # Arrow's allocator otherwise keeps the whole table's memory while the array grows.
                    if len(batches) % BLOCKS_PER_RELEASE == 0:
                        pa.default_memory_pool().release_unused()
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise IrregularBlockError from error

    def _convert(self, batch: Any, numeric: list[int], coded: list[int]) -> Data:
        label, values = self.columns.label, np.empty((len(batch), 0))
        if numeric:
            values = np.asarray(batch.select(numeric).to_tensor(null_to_nan=True))
        for column in set(range(batch.num_columns)) - {*numeric, *coded, label}:
            unused = batch[column].buffers()[2].to_pybytes()
            # A line break in a cell may come from a quote that is never closed, which Arrow accepts.
            if b"\n" in unused or b"\r" in unused or (column not in self.layout.present and unused.strip()):
                raise IrregularBlockError
        cells = {column: _plain_cells(batch[column]) for column in coded}
        if not (numeric and np.isfinite(values).all()):
            gaps = np.isnan(values)
            blank = [np.array([not level for level in each.levels])[each.codes] for each in cells.values()]
            may_be_empty = label is None and np.all([gaps.all(axis=1), *blank], axis=0).any()
            strict = gaps[:, -1:] if self.columns.weight is not None else gaps[:, :0]
            if may_be_empty or np.isinf(values).any() or (strict if self.request.allows_gaps else gaps).any():
                raise IrregularBlockError
        if label is None:
            return self._block(values, cells, None)
        labels = _plain_cells(batch[label])
        if any(map(label_fault, labels.levels)):
            raise IrregularBlockError
        return self._block(values, cells, np.array(labels.levels)[labels.codes])

    def _parse(self, rows: list[Row], numeric: list[int], coded: list[int]) -> Data:
        """Check one cell at a time."""
        present, label, values = self.layout.present, self.columns.label, []
        needed, faults = max([*numeric, *coded, label or 0]), dict[int, str]()
        for row in rows:
            if len(row.cells) > present.stop or row.width <= needed or any(row.cells[: present.start]):
                raise ValueError(wrong_width(self.path, row, len(present)))
            row.cells.extend([""] * (present.stop - len(row.cells)))
            values.append(numbers := [self.parse(row.cells[column]) for column in numeric])
            unread = [at for at, number in enumerate(numbers) if number is None]
            for at in unread:
                column, numbers[at] = numeric[at], math.nan
                if column == self.columns.weight:
                    raise ValueError(self._number_fault(row, column))
                place = self.columns.places[column]
                if place not in faults and not (self.request.allows_gaps and is_gap(row.cells[column])):
                    faults[place] = self._number_fault(row, column)
            if label is not None and (fault := label_fault(row.cells[label])):
                raise ValueError(f"{self._where(row, label)}: {fault}")
        if faults:
            raise NotNumbersError(faults)
        cells = {column: Coded.of(row.cells[column] for row in rows) for column in coded}
        y = None if label is None else np.array([row.cells[label] for row in rows])
        return self._block(np.array(values, np.float64), cells, y)

    def _block(self, values: Array, cells: dict[int, Coded], y: Array | None) -> Data:
        X, weights = (values, None) if self.columns.weight is None else (values[:, :-1], values[:, -1].copy())
        return self.columns.block(X, cells, y, weights)

    def _has_only_numerals(self, column: int) -> bool:
        cells = self._filled_sample(column)
        return bool(cells) and all(map(numerals.is_numeral, cells))

    def _filled_sample(self, column: int) -> list[str]:
        cells = (row.cells[column] for row in self.layout.sample if column < len(row.cells))
        return [cell for cell in cells if not is_gap(cell)]

    def _find_mark(self) -> str:
        columns, encoder = self.columns, self.request.encoder
        asked = {
            columns.places.get(column, -1) for column, option in columns.asked.items() if option != "keep"
        }
        numeric = columns.split(encoder.texts if encoder else asked)[0]
        cells = [
            (row, column, row.cells[column])
            for row in self.layout.sample
            for column in numeric + ([] if columns.weight is None else [columns.weight])
            if column < len(row.cells)
        ]
        if mark := numerals.proven_mark(cell for _, _, cell in cells):
            return mark
        # Spreadsheets write semicolons where the comma is the decimal mark. Beside them a point is in doubt.
        semicolons = self.layout.separator == ";"
        for row, column, cell in cells:
            if numerals.AMBIGUOUS.fullmatch(cell) and (semicolons or "," in cell):
                raise ValueError(
                    f"{self._where(row, column)}: {quote(cell)} may be a fraction or a number of thousands. "
                    f"Give the decimal mark with {spelled('decimal', ',')} or {spelled('decimal', '.')}"
                )
        return "," if semicolons else "."

    def _where(self, row: Row, column: int) -> str:
        return f"{self.path}, line {row.line}, {self.columns.describe(column)}"

    def _number_fault(self, row: Row, column: int) -> str:
        cell = row.cells[column]
        drop = f"leave the column out with {spelled('drop', self.columns.key(column))}"
        if not cell:
            fault = f"the cell is empty. Fill it in, delete the row, or {drop}."
        elif numerals.is_numeral(cell) and not numerals.PLAIN[self.mark].fullmatch(cell):
            fault = f"{quote(cell)} {other_mark_fault()}"
        elif (
            self.request.features
            or is_gap(cell)
            or any(map(numerals.is_numeral, self._filled_sample(column)))
        ):
            fault = f"{quote(cell)} is not a finite number. Mend the cell or delete the row."
        else:
            fault = (
                f"the column holds text, such as {quote(cell)}. "
                f"Make it the label with {spelled('label')}, or {drop}."
            )
        return f"{self._where(row, column)}: {fault}"


def _plain_cells(encoded: Any) -> Coded:
    """A dictionary-encoded column, unless it has a cell that Arrow and Python's csv may read differently."""
    levels = encoded.dictionary.to_pylist()
    everything = "".join(levels)
    if any(mark in everything for mark in '"\n\r\0'):
        raise IrregularBlockError
    return Coded([level.strip() for level in levels], arrow.numbers(encoded.indices))
