"""Read Weka's ARFF, through SciPy."""

import csv
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from fastsoftmax.support.arrays import first_true
from fastsoftmax.tables.encoding.table import Coded, text_of
from fastsoftmax.tables.readers import numerals
from fastsoftmax.tables.readers.columns import choose_columns
from fastsoftmax.tables.readers.faults import NoRowsError, label_fault
from fastsoftmax.tables.readers.records import Data, Request
from fastsoftmax.tables.readers.text import read_lines

MAX_COMMENT_LINES = 10_000


class _Lines(Iterator[str]):
    """SciPy takes anything with a `read` for an open file, and only iterates over it."""

    def __init__(self, lines: Iterator[str]) -> None:
        self.read = lines.__next__

    def __next__(self) -> str:
        return self.read()


def _evenly_quoted(lines: Iterator[str]) -> Iterator[str]:
    """SciPy learns the quote from the first row, which Weka may have written without one."""
    is_data = False
    for line in lines:
        if is_data and "," in line and '"' not in line and line.lstrip()[0] not in "%{":
            cells = next(csv.reader([line.strip()], quotechar="'", escapechar="\\", skipinitialspace=True))
            line = ",".join(f'"{cell.strip()}"' for cell in cells)
        is_data |= line.strip().lower().startswith("@data")
        yield line


def is_arff(path: Path, encoding: str | None) -> bool:
    lines = map(str.strip, islice(read_lines(path, encoding), MAX_COMMENT_LINES))
    return next((line for line in lines if line and line[0] != "%"), "").lower().startswith("@relation")


class ArffTable:
    """A file's contents, and the roles of its columns."""

    def __init__(self, path: Path, request: Request) -> None:
        from scipy.io import arff

        self.path, self.request = path, request
        try:
            self.records, attributes = arff.loadarff(
                _Lines(_evenly_quoted(read_lines(path, request.encoding)))
            )
        except Exception as error:  # SciPy's parser has no fixed set
            raise ValueError(
                f"{path} is an ARFF file that SciPy cannot read ({str(error)[:200]!r}). It takes no string "
                "attributes, sparse rows or values outside ASCII. Save the table as CSV."
            ) from error
        if not len(self.records):
            raise NoRowsError(f"{path} has no rows.")
        self.names, kinds = attributes.names(), attributes.types()
        self.columns = choose_columns(path, request, range(len(kinds)), self.names)
        places = self.columns.places
        self.likely_texts = {place for column, place in places.items() if kinds[column] != "numeric"}
        self.categories = {place for column, place in places.items() if kinds[column] == "nominal"}

    def parse(self, cell: str) -> float | None:
        return numerals.parse(cell, ".", grouped=False)

    def locate(self, rows: Sequence[int]) -> list[str]:
        return [f"row {row + 1}" for row in rows]

    def blocks(self, texts: Collection[int], streaming: bool) -> Iterator[Data]:
        """Every column is handed over as text, to be parsed where numbers are wanted."""
        label, weight, y, weights = self.columns.label, self.columns.weight, None, None
        wanted = {*self.columns.features, self.columns.carried}
        cells = {column: self._cells(column) for column in wanted if column is not None}
        if label is not None:
            values = self.records[self.names[label]].tolist()
            y = np.array([each.decode() if isinstance(each, bytes) else text_of(each) for each in values])
            row = first_true((y == "") | (y == "?"))
            if row is not None:
                raise ValueError(
                    f"{self.path}, row {row + 1}, {self.columns.describe(label)}: {label_fault('')}"
                )
        if weight is not None:
            weights = np.array([self.parse(cell) for cell in self._cells(weight).cells()], np.float64)
        yield self.columns.block(np.empty((len(self.records), 0)), cells, y, weights)

    def _cells(self, column: int) -> Coded:
        return Coded.of(self.records[self.names[column]].tolist()).map(text_of)
