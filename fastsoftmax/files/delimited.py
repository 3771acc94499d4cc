"""Read CSV and TSV.

Arrow reads regular rows at full speed, but it knows no line numbers and tolerates little. From the first
block that it cannot vouch for, Python's csv module takes over: that reads an untidy table, and names the
line and column of a fault.
"""

from collections import Counter, deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsoftmax.extras import require
from fastsoftmax.files import arrow, numerals
from fastsoftmax.files.columns import choose_columns
from fastsoftmax.files.faults import label_fault, quote
from fastsoftmax.files.records import BLOCK_CELLS, Data, Request, join
from fastsoftmax.files.sniff import LABEL_NAMES, Row, find_separator, read_rows, sniff_table, wrong_width
from fastsoftmax.files.text import is_gzipped

# Small blocks stay in the cache, but a wide table needs larger ones to hold a few hundred rows.
BLOCK_BYTES = 1 << 20
MAX_BLOCK_BYTES = 1 << 23
BLOCK_BYTES_PER_COLUMN = 1 << 12
BLOCKS_PER_RELEASE = 16
# Arrow spends kilobytes on each column of each block.
MAX_ARROW_COLUMNS = 20_000


class IrregularBlockError(Exception):
    """Arrow's reading of a block may not be the right one."""


def read(path: Path, request: Request) -> Data:
    table = TextTable(path, request)
    # Reading at once uses every core, which streaming does not.
    with suppress(IrregularBlockError):
        return join(table.regular_blocks(streaming=False))
    return join(table.blocks())


def stream(path: Path, request: Request) -> Iterator[Data]:
    return TextTable(path, request).blocks()


def read_labels(path: Path) -> NDArray[Any]:
    labels = []
    for row in read_rows(path, find_separator(path, "\t;,")):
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
        self.path = path
        self.layout = sniff_table(path, request.column_names)
        self.columns = choose_columns(path, request, self.layout.present, self.layout.names)
        # Thousands separators are read only when the user has said which mark is the decimal one.
        self.grouped = request.decimal is not None
        self.mark = request.decimal or self._find_mark()

    def blocks(self) -> Iterator[Data]:
        done = 0
        try:
            for block in self.regular_blocks(streaming=True):
                done += len(block.X)
                yield block
        except IrregularBlockError:
            yield from self.careful_blocks(skip=done)

    def regular_blocks(self, streaming: bool) -> Iterator[Data]:
        """Yield Arrow's blocks, until one is irregular."""
        pa, csv = require("pyarrow", "tables"), require("pyarrow.csv", "tables")
        width = self.layout.present.stop
        if width > MAX_ARROW_COLUMNS or self.layout.present.start:
            raise IrregularBlockError
        types = dict.fromkeys(map(str, range(width)), pa.string())
        types.update((str(column), pa.float64()) for column in self.columns.numeric)
        if self.columns.label is not None:
            types[str(self.columns.label)] = pa.dictionary(pa.int32(), pa.string())
        block_bytes = min(max(BLOCK_BYTES, width * BLOCK_BYTES_PER_COLUMN), MAX_BLOCK_BYTES)
        options = (
            csv.ReadOptions(
                column_names=list(types), skip_rows=self.layout.sample[0].line - 1, block_size=block_bytes
            ),
            csv.ParseOptions(delimiter=self.layout.separator, newlines_in_values=True),
            csv.ConvertOptions(column_types=types, null_values=[], decimal_point=self.mark),
        )
        try:
            source = pa.input_stream(self.path, compression="gzip" if is_gzipped(self.path) else None)
            if streaming:
                yield from map(self._convert, csv.open_csv(source, *options))
            else:
                batches = deque(csv.read_csv(source, *options).to_batches())
                while batches:
                    yield self._convert(batches.popleft())
                    # Arrow's allocator otherwise keeps the whole table's memory while the array grows.
                    if len(batches) % BLOCKS_PER_RELEASE == 0:
                        pa.default_memory_pool().release_unused()
        except (pa.ArrowException, OSError) as error:
            raise IrregularBlockError from error

    def careful_blocks(self, skip: int = 0) -> Iterator[Data]:
        """Yield the rows after the first `skip`, checking one cell at a time."""
        rows = islice(read_rows(self.path, self.layout.separator, self.layout.sample[0].line), skip, None)
        # As Python objects, cells take several times the room.
        block_rows = max(1, BLOCK_CELLS // 8 // self.layout.present.stop)
        while block := [self._parse(row) for row in islice(rows, block_rows)]:
            values, labels = zip(*block, strict=True)
            yield self._data(np.array(values), None if self.columns.label is None else np.array(labels))

    def _convert(self, batch: Any) -> Data:
        values = np.asarray(batch.select(self.columns.numeric).to_tensor())
        if not np.isfinite(values).all():
            raise IrregularBlockError
        # A line break in a cell may come from a quote that is never closed, which Arrow accepts.
        for column in set(self.layout.present) - {*self.columns.numeric, self.columns.label}:
            if any(end in batch[column].buffers()[2].to_pybytes() for end in (b"\n", b"\r")):
                raise IrregularBlockError
        if self.columns.label is None:
            return self._data(values, None)
        encoded = batch[self.columns.label]
        labels = encoded.dictionary.to_pylist()
        if any(label_fault(label) or not label.strip() or '"' in label or "\0" in label for label in labels):
            raise IrregularBlockError
        return self._data(values, arrow.labels([label.strip() for label in labels], encoded))

    def _parse(self, row: Row) -> tuple[list[float | None], str]:
        present = self.layout.present
        if len(row.cells) > present.stop or any(row.cells[: present.start]):
            raise ValueError(wrong_width(self.path, row, len(present)))
        cells = row.cells + [""] * (present.stop - len(row.cells))
        values = [numerals.parse(cells[column], self.mark, self.grouped) for column in self.columns.numeric]
        if None in values:
            column = self.columns.numeric[values.index(None)]
            raise ValueError(f"{self._where(row, column)}: {self._number_fault(cells[column], column)}")
        if self.columns.label is None:
            return values, ""
        if fault := label_fault(cells[self.columns.label]):
            raise ValueError(f"{self._where(row, self.columns.label)}: {fault}")
        return values, cells[self.columns.label]

    def _data(self, values: NDArray[Any], y: NDArray[Any] | None) -> Data:
        X, weights = (values, None) if self.columns.weight is None else (values[:, :-1], values[:, -1].copy())
        return Data(X, y, weights, self.columns.feature_names, self.columns.label_name)

    def _find_mark(self) -> str:
        cells = [
            (row, column, row.cells[column])
            for row in self.layout.sample
            for column in self.columns.numeric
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
                    "Give the decimal mark with --decimal , or --decimal ."
                )
        return "," if semicolons else "."

    def _where(self, row: Row, column: int) -> str:
        return f"{self.path}, line {row.line}, {self.columns.describe(column)}"

    def _number_fault(self, cell: str, column: int) -> str:
        name = self.layout.names[column] if self.layout.names else ""
        drop = f"leave the column out with --drop {name if name.isidentifier() else column + 1}"
        if not cell:
            return f"the cell is empty. Fill it in, delete the row, or {drop}."
        if numerals.is_numeral(cell) and not numerals.PLAIN[self.mark].fullmatch(cell):
            return (
                f"{quote(cell)} is not a plain number with the decimal mark {self.mark!r}. Give it with "
                "--decimal, which also allows thousands separators, and use one mark throughout."
            )
        if any(numerals.is_numeral("".join(row.cells[column : column + 1])) for row in self.layout.sample):
            return f"{quote(cell)} is not a finite number. Mend the cell, delete the row, or {drop}."
        return f"the column holds text, such as {quote(cell)}. Make it the label with --label, or {drop}."
