"""Read Weka's ARFF, with dense rows."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from fastsoftmax.tables.encoding import numerals
from fastsoftmax.tables.encoding.table import Coded
from fastsoftmax.tables.readers.columns import choose_columns
from fastsoftmax.tables.readers.faults import NoRowsError, quote
from fastsoftmax.tables.readers.records import BLOCK_CELLS, Request
from fastsoftmax.tables.readers.tables import OWN_WEIGHTS, Cells, TablePart
from fastsoftmax.tables.readers.text import read_lines

_QUOTED = "|".join(rf"{mark}(?:[^{mark}\\]|\\.)*+{mark}" for mark in "'\"")
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|(numeric|real|integer|string|date))", re.I
)
# A cell, and what ends it: a separator, a row's weight, a comment or the line.
_CELL = re.compile(rf"""\s*+({_QUOTED}|(?!['"])(?:[^,\s{{]|\ (?![%{{]))*+) *+([,\t]|\{{[^{{}}]*\}}|%|$)""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[int, str]]:
    numbered = enumerate(map(str.strip, read_lines(path, encoding)), 1)
    return ((number, line) for number, line in numbered if line and line[0] != "%")


def is_arff(path: Path, encoding: str | None) -> bool:
    return next(_lines(path, encoding), (0, ""))[1].lower().startswith("@relation")


def _unquoted(cell: str) -> str:
    if cell[:1] in ("'", '"'):
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), cell[1:-1]).strip()
    return "" if cell.strip() == "?" else cell.strip()


class ArffTable(TablePart):
    """Every column is handed over as text, to be parsed where numbers are wanted."""

    def __init__(self, path: Path, request: Request) -> None:
        self.path, self.request, names = path, request, list[str]()
        self.categories: dict[int, set[str]] = {}
        for number, line in islice(_lines(path, request.encoding), 1, None):
            self._last_of_header = number
            if line.lower().startswith("@data"):
                break
            if not (found := _ATTRIBUTE.match(line)):
                raise self._fault(number, "it is no numeric, nominal, string or date attribute")
            if found[2] is not None:
                self.categories[len(names)] = {"", *self._split(number, found[2])[0]}
            names.append(_unquoted(found[1]))
        if not names or next(self._rows(), None) is None:
            raise NoRowsError(f"{path} has no rows.")
        self.columns = choose_columns(path, request, range(len(names)), names)
        self.likely_texts = self.columns.features
        self._has_weights = any("{" in line and self._split(at, line)[1] for at, line in self._rows())

    def locate(self, rows: Sequence[int]) -> list[str]:
        numbers = [number for number, _ in self._rows()]
        return [f"line {numbers[row]}" for row in rows]

    def blocks(self, numeric: list[int], coded: list[int]) -> Iterator[Cells]:
        rows, width = (self._checked(*row) for row in self._rows()), len(self.columns.present)
        while block := list(islice(rows, max(1, BLOCK_CELLS // 8 // width))):
            lines, weights = zip(*block, strict=True)
            cells: Cells = {column: Coded.of(line[column] for line in lines) for column in {*numeric, *coded}}
            yield cells | ({OWN_WEIGHTS: np.array(weights)} if self._has_weights else {})

    def _rows(self) -> Iterator[tuple[int, str]]:
        return (row for row in _lines(self.path, self.request.encoding) if row[0] > self._last_of_header)

    def _fault(self, number: int, problem: str) -> ValueError:
        return ValueError(f"{self.path}, line {number}: {problem}. Mend the ARFF file, or save it as CSV.")

    def _split(self, number: int, line: str) -> tuple[list[str], str]:
        """A line's cells, and the weight in braces after them, if there is one."""
        if line.startswith("{"):
            raise self._fault(number, "sparse rows are not read")
        cells, at = [], 0
        while found := _CELL.match(line, at):
            cells.append(_unquoted(found[1]))
            if found[2] not in (",", "\t"):
                is_spare = not found[1].strip() and len(cells) > 1  # after a last comma
                return cells[:-1] if is_spare else cells, found[2][1:-1].strip()
            at = found.end()
        raise self._fault(number, "a quote or a brace is never closed, or text follows it")

    def _checked(self, number: int, line: str) -> tuple[list[str], float]:
        cells, written = self._split(number, line)
        if len(cells) != len(self.columns.present):
            raise self._fault(
                number, f"there are {len(cells):,} cells for {len(self.columns.present):,} attributes"
            )
        for column, levels in self.categories.items():
            if cells[column] not in levels:
                raise self._fault(
                    number, f"{quote(cells[column])} is no value of {self.columns.describe(column)}"
                )
        if (weight := numerals.parse(written or "1")) is None:
            raise self._fault(number, f"the weight {quote(written)} is not a number")
        return cells, weight
