"""Read CSV and TSV, in one pass of Arrow's reader.

Arrow sets aside each row of another width, which is then padded or cut and put back. It knows no line
numbers, so at the first sign of trouble `_check_rows` looks through the file for a fault to name.
"""

import warnings
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from fastsoftmax.data.sources import ahead
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.extras import require
from fastsoftmax.support.spelling import spelled
from fastsoftmax.tables.encoding import numerals
from fastsoftmax.tables.encoding.table import GAP_SPELLINGS, Coded, is_gap
from fastsoftmax.tables.readers import arrow
from fastsoftmax.tables.readers.columns import choose_columns
from fastsoftmax.tables.readers.faults import label_fault, quote
from fastsoftmax.tables.readers.records import Request
from fastsoftmax.tables.readers.sniff import (
    LABEL_NAMES,
    Row,
    find_separator,
    read_rows,
    row_of,
    sniff_table,
    split_lines,
    wrong_width,
)
from fastsoftmax.tables.readers.tables import Cells, TablePart
from fastsoftmax.tables.readers.text import is_gzipped

# Small blocks stay in the cache. But a block must hold any row, and each of its columns has a fixed cost.
BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN, BLOCK_ROWS = 1 << 20, 1 << 11, 16
_PADDING = " \t\xa0\ufeff"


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


class TextTable(TablePart):
    def __init__(self, path: Path, request: Request) -> None:
        self.pa, self.compute = require("pyarrow", "tables"), require("pyarrow.compute", "tables")
        self.path, self.request = path, request
        self.layout = layout = sniff_table(path, request)
        self.columns = choose_columns(path, request, layout.present, layout.names)
        self.mark = request.decimal or self._find_mark()
        self.likely_texts = [
            column for column in self.columns.features if request.survey and not self._looks_plain(column)
        ]
        # Between runs of spaces, a short row does not show which of its cells are missing.
        self._is_spaced, self._is_checked = layout.separator == " ", False
        [(usual, _)] = Counter(row.width for row in layout.sample).most_common(1)
        self._width = layout.present.stop if self._is_spaced else max(usual, layout.present.stop)
        used = [*self.columns.features, self.columns.label, self.columns.weight, self.columns.carried]
        self._least_width = self._width if self._is_spaced else max(each or 0 for each in used) + 1

    def parse(self, cell: str) -> float | None:
        return numerals.parse(cell, self.mark, self.request.decimal is not None)

    def locate(self, rows: Sequence[int]) -> list[str]:
        wanted = set(rows)
        lines = {at: row.line for at, row in enumerate(islice(self._rows(), max(rows) + 1)) if at in wanted}
        return [f"line {lines[row]}" for row in rows]

    def blocks(self, numeric: list[int], coded: list[int]) -> Iterator[Cells]:
        for columns in map(self._without_blank_rows, ahead(self._batches())):
            if len(columns[0]):
                cells: Cells = {**self._numbers(columns, numeric)}
                others = [column for column in range(self._width) if column not in cells]
                if any(self._is_suspect(column, columns[column]) for column in others):
                    self._check_rows()
                yield cells | {at: self._coded(columns[at]) for at in {*numeric} - {*cells} | {*coded}}
        self.pa.default_memory_pool().release_unused()

    def _rows(self) -> Iterator[Row]:
        return read_rows(self.path, self.layout.separator, self.layout.sample[0].line, self.request)

    def _refuse_misfit(self, row: Row) -> None:
        present = self.layout.present
        is_long = len(row.cells) > present.stop and row.width > self.layout.header_width
        if is_long or row.width < self._least_width or any(row.cells[: present.start]):
            raise ValueError(wrong_width(self.path, row, len(present)))

    def _check_rows(self) -> None:
        """Raise for the file's first row that is not text, has an open quote or has the wrong width."""
        if self._is_checked:
            return
        self._is_checked, strays = True, []
        for row in self._rows():
            self._refuse_misfit(row)
            if len(row.cells) > self.layout.present.stop:
                strays.append(row.line)
        if strays:
            warnings.warn(
                f"{self.path}: cells in unnamed columns after the table are ignored, in {len(strays):,} of "
                f"its rows, first on line {strays[0]}.",
                stacklevel=1,
            )

    def _is_suspect(self, column: int, cells: Any) -> bool:
        """A line break in a cell may come from a quote that is never closed, which Arrow accepts."""
        text = cells.buffers()[2].to_pybytes()
        is_stray = column not in self.layout.present and bool(text.strip())
        return is_stray or any(mark in text for mark in (b"\n", b"\r", b"\0"))

    def _batches(self) -> Iterator[list[Any]]:
        """Yield every column's strings, for a block of rows at a time."""
        pa, arrow_csv, request = self.pa, require("pyarrow.csv", "tables"), self.request
        names, done = list(map(str, range(self._width))), self.layout.sample[0].line - 1
        longest = max(sum(map(len, row.cells)) for row in self.layout.sample)
        size = max(BLOCK_BYTES, self._width * BLOCK_BYTES_PER_COLUMN, BLOCK_ROWS * longest)
        set_aside = deque[tuple[int, str]]()

        def keep(row: Any) -> str:
            set_aside.append((row.number, row.text))
            return "skip"

        # Rows are numbered only on one thread. Arrow's separators are ASCII, so with others it splits no row.
        options = (
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=size,
                skip_rows=done,
                column_names=names,
                encoding=request.encoding or "utf8",
            ),
            arrow_csv.ParseOptions(
                delimiter=self.layout.separator if self.layout.separator.isascii() else "\x1f",
                quote_char='"' if request.quotes else False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=keep,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        try:
            compression = "gzip" if is_gzipped(self.path) else None
            source = pa.input_stream(
                pa.py_buffer(request.content) if request.content else self.path, compression
            )
            batches = (batch.columns for batch in arrow_csv.open_csv(source, *options))
            for columns in chain(batches, [[arrow.strings([])] * self._width]):
                odd: dict[int, str] = {}
                while set_aside and set_aside[0][0] <= done + len(columns[0]) + len(odd) + 1:
                    number, text = set_aside.popleft()
                    odd[number - done - 1] = text
                yield self._put_back(columns, odd, done) if odd else columns
                done += len(columns[0]) + len(odd)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            self._check_rows()
            fault = (
                f"has a row of over {size:,} bytes, the limit" if "straddl" in str(error) else "is damaged"
            )
            raise ValueError(f"{self.path} {fault} ({str(error)[:200]!r}). Save it as Parquet.") from error

    def _put_back(self, columns: list[Any], odd: dict[int, str], done: int) -> list[Any]:
        """`odd` has rows by their places in the result."""
        rows = []
        for place, text in odd.items():
            row = row_of(done + place + 1, next(split_lines([text], self.layout.separator, self.request), []))
            if row.cells:
                self._check_rows()
                self._refuse_misfit(row)
            rows.append((row.cells + [""] * self._width)[: self._width])
        count, added = len(columns[0]), np.arange(len(odd))
        order = arrow.integers(np.insert(np.arange(count), list(odd) - added, count + added))
        pairs = zip(columns, zip(*rows, strict=True), strict=True)
        return [self.pa.concat_arrays([column, arrow.strings(cells)]).take(order) for column, cells in pairs]

    def _without_blank_rows(self, columns: list[Any]) -> list[Any]:
        filled = np.zeros(len(columns[0]), bool)
        for column in columns:
            if filled.all() and not self._is_spaced:
                break
            lengths = arrow.numbers(self.compute.binary_length(self.compute.utf8_trim(column, _PADDING)))
            filled |= lengths > 0
            if self._is_spaced and not lengths.all():
                self._check_rows()
        return (
            columns
            if filled.all()
            else [each.take(arrow.integers(np.flatnonzero(filled))) for each in columns]
        )

    def _numbers(self, columns: list[Any], numeric: list[int]) -> dict[int, Array]:
        """Those of these columns that hold only plain numbers and gaps. All at once is the quicker."""
        if not numeric:
            return {}
        compute, cells = self.compute, self.pa.concat_arrays([columns[column] for column in numeric])
        if self.mark == ",":
            cells = compute.replace_substring(compute.replace_substring(cells, ".", "point"), ",", ".")
        if (values := self._floats(cells)) is None:
            cells = compute.utf8_trim(cells, _PADDING)
            gaps = compute.is_in(cells, arrow.strings(GAP_SPELLINGS))
            values = self._floats(compute.if_else(gaps, arrow.strings(["nan"])[0], cells))
        if values is not None:
            return dict(zip(numeric, values.reshape(len(numeric), -1), strict=True))
        if len(numeric) == 1:
            return {}
        half = len(numeric) // 2
        return self._numbers(columns, numeric[:half]) | self._numbers(columns, numeric[half:])

    def _floats(self, cells: Any) -> Array | None:
        try:
            values = arrow.numbers(cells.cast(self.pa.float64()))
        except self.pa.ArrowInvalid:
            return None
        return None if np.isinf(values).any() else values

    def _coded(self, cells: Any) -> Coded:
        encoded = cells.dictionary_encode()
        levels = encoded.dictionary.to_pylist()
        if self.request.quotes:  # Arrow does not see a quote that follows padding
            levels = [_unquoted(level) if level.startswith(" ") else level for level in levels]
        return Coded(
            [level.strip().removeprefix("\ufeff") for level in levels], arrow.numbers(encoded.indices)
        )

    def _sample_of(self, column: int) -> list[str]:
        cells = (row.cells[column] for row in self.layout.sample if column < len(row.cells))
        return [cell for cell in cells if not is_gap(cell)]

    def _looks_plain(self, column: int) -> bool:
        cells = self._sample_of(column)
        return bool(cells) and all(map(numerals.PLAIN[self.mark].fullmatch, cells))

    def _find_mark(self) -> str:
        columns, encoder = self.columns, self.request.encoder
        texts = {column for column, option in columns.asked.items() if option != "keep"}
        texts |= {column for column, at in columns.places.items() if encoder and at in encoder.texts}
        numeric = [
            each for each in (*columns.features, columns.weight) if each is not None and each not in texts
        ]
        sample = self.layout.sample
        cells = [(row, each, row.cells[each]) for row in sample for each in numeric if each < len(row.cells)]
        if mark := numerals.proven_mark(cell for _, _, cell in cells):
            return mark
        # Spreadsheets write semicolons where the comma is the decimal mark. Beside them a point is in doubt.
        marks = ",." if self.layout.separator == ";" else "."
        for row, column, cell in cells:
            if any(numerals.is_ambiguous(cell, mark) for mark in marks):
                raise ValueError(
                    f"{self.path}, line {row.line}, {columns.describe(column)}: {quote(cell)} may be a "
                    "fraction or a number of thousands. "
                    f"Give the decimal mark with {spelled('decimal', ',')} or {spelled('decimal', '.')}"
                )
        return marks[0]


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell
