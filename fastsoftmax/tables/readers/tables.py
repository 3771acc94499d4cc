"""Read a table that is one file, or several parts of one format."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.spelling import spelled
from fastsoftmax.tables.encoding import numerals
from fastsoftmax.tables.encoding.table import Coded
from fastsoftmax.tables.readers.columns import Columns
from fastsoftmax.tables.readers.faults import NoRowsError, label_fault, listing, mark_fault, quote
from fastsoftmax.tables.readers.records import Data, Origin, Request, join

# Some rows, by column. An array is (rows,), or (rows, width) for a column of lists; NaN is a gap.
Cells = dict[int, Array | Coded]
# The place among the cells of weights that the format itself gives to rows.
OWN_WEIGHTS = -1


class TablePart:
    """One file. `likely_texts` and the `categories` that it declares are columns."""

    path: Path
    columns: Columns
    likely_texts: Collection[int] = ()
    categories: Collection[int] = ()
    untyped = True

    def parse(self, cell: str) -> float | None:
        """The cell's finite value, if it is a number as this file spells them."""
        return numerals.parse(cell)

    def locate(self, rows: Sequence[int]) -> list[str]:
        """Where a person finds these rows."""
        return [f"row {row + 1}" for row in rows]

    def blocks(self, numeric: list[int], coded: list[int]) -> Iterator[Cells]:
        """Yield these columns. A numeric one is coded too wherever it does not hold plain numbers."""
        raise NotImplementedError

    def fault(self, row: int | None, column: int, problem: str) -> ValueError:
        where = "" if row is None else f", {self.locate([row])[0]}"
        return ValueError(f"{self.path}{where}, {self.columns.describe(column)}: {problem}")

    def drop(self, column: int) -> str:
        return f"leave the column out with {spelled('drop', self.columns.key(column))}."


class PartedTable:
    """The parts, of which only the first is kept open. Those without rows are skipped."""

    def __init__(
        self, paths: Sequence[Path], open_part: Callable[[Path, Request], TablePart], request: Request
    ) -> None:
        self.request, self._open_part = request, open_part
        self._starts: dict[Path, int] = {}
        for at, path in enumerate(paths):
            try:
                self.first, self._others = open_part(path, request), paths[at + 1 :]
                break
            except NoRowsError:
                if at + 1 == len(paths):
                    raise
        columns, places = self.first.columns, self.first.columns.places
        asked = {column: "category" for column in self.first.categories if request.survey}
        asked |= {column: by for column, by in columns.asked.items() if by != "keep" or column not in asked}
        self._asked = {places[column]: by for column, by in asked.items() if column in places}
        # The features to read as text, and those that have turned out to hold some.
        self._texts, self._late = set(request.encoder.texts if request.encoder else ()), set[int]()
        if request.survey:
            self._texts = {at for at, by in self._asked.items() if by != "keep"}
            self._texts |= {places[column] for column in self.first.likely_texts if column in places}

    def read(self) -> Data:
        """In a survey, the features that turn out to hold text are read again as that."""
        columns, data = self.first.columns, join(self.stream())
        if self._late:
            self._texts |= self._late
            data = join(self.stream())
        each = [column for column in columns.features for _ in range(columns.widths.get(column, 1))]
        index = [columns.names[column] for column in sorted(columns.unused_index) if columns.names]
        numbers, keys = [column + 1 for column in each], list(map(columns.key, each))
        origin = Origin(columns.layout, numbers, keys, self._asked, index, self.first.parse, self._locate)
        return data._replace(origin=origin)

    def stream(self) -> Iterator[Data]:
        done = 0
        for path in (self.first.path, *self._others):
            try:
                part, self._starts[path] = self._open(path), done
            except NoRowsError:
                continue
            columns = part.columns
            texts = {column for column, at in columns.places.items() if at in self._texts} - {*columns.widths}
            numeric = [column for column in columns.features if column not in texts]
            coded = [column for column in {*texts, columns.label, columns.carried} if column is not None]
            for cells in part.blocks(numeric + ([] if columns.weight is None else [columns.weight]), coded):
                block = self._block(part, cells, numeric, texts, done - self._starts[path])
                yield block
                done += len(block.X)

    def _open(self, path: Path) -> TablePart:
        """A part with the first one's columns."""
        first = self.first.columns
        if path == self.first.path:
            return self.first
        if first.names is None:
            part = self._open_part(path, self.request._replace(header=False))
            if part.columns.present != first.present:
                raise ValueError(
                    f"{path} has {len(part.columns.present):,} columns, but {self.first.path} has "
                    f"{len(first.present):,}. Choose the parts of one table with a glob in quotes."
                )
            return part
        part = self._open_part(path, self.request._replace(survey=True))
        ours, theirs = (_names(columns) for columns in (first, part.columns))
        if sorted(ours) != sorted(theirs):
            raise ValueError(
                f"{path} and {self.first.path} differ in the columns {listing(sorted({*ours} ^ {*theirs}))}. "
                "Choose the parts of one table with a glob in quotes, and give each the same header."
            )
        if ours == theirs and self.request.survey:
            return part
        label = self.request.label if ours == theirs else first.label_name
        return self._open_part(path, self.request._replace(features=first.feature_names, label=label))

    def _block(self, part: TablePart, cells: Cells, numeric: list[int], texts: set[int], first: int) -> Data:
        columns, coded = part.columns, {at: each for at, each in cells.items() if isinstance(each, Coded)}
        rows = len(coded[min(coded)].codes if coded else cells[min(cells)])
        if self.request.survey and (late := coded.keys() & numeric):
            self._late |= {columns.places[column] for column in late}
            cells = cells | dict.fromkeys(late, np.zeros(rows))
        X = (
            _numbers(part, cells, numeric, first, self.request.allows_gaps)
            if numeric
            else np.empty((rows, 0))
        )
        weights, y = None, None
        if weighing := [column for column in (columns.weight, OWN_WEIGHTS) if column in cells]:
            weights = _numbers(part, cells, weighing, first, False).prod(axis=1, dtype=np.float64)
        if columns.label is not None:
            levels, codes = coded[columns.label]
            for code, level in enumerate(levels):
                if fault := label_fault(str(level)):
                    raise part.fault(first + int(np.argmax(codes == code)), columns.label, fault)
            y = np.array(levels)[codes]
        by_place = {columns.places[column]: coded[column] for column in texts}
        ids = None if columns.carried is None else coded[columns.carried]
        names = columns.feature_names, columns.label_name
        return Data(X, y, weights, *names, texts=by_place, ids=ids, untyped=part.untyped)

    def _locate(self, rows: Sequence[int]) -> list[str]:
        places, ends = dict[int, str](), [*list(self._starts.values())[1:], math.inf]
        for (path, start), end in zip(self._starts.items(), ends, strict=True):
            if own := [row for row in rows if start <= row < end]:
                found = self._open(path).locate([row - start for row in own])
                suffix = f" of {path.name}" if self._others else ""
                places.update((row, place + suffix) for row, place in zip(own, found, strict=True))
        return [places[row] for row in rows]


def _numbers(part: TablePart, cells: Cells, columns: list[int], first_row: int, allows_gaps: bool) -> Array:
    """Some columns side by side, or an error that names the first cell that is no number."""
    given = [cells[column] for column in columns]
    X = np.column_stack([each.numbers(part.parse) if isinstance(each, Coded) else each for each in given])
    faulty = np.isinf(X) if allows_gaps else ~np.isfinite(X)
    if not faulty.any():
        return X
    row, place = map(int, np.argwhere(faulty)[0])
    column = [each for each in columns for _ in range(part.columns.widths.get(each, 1))][place]
    if np.isnan(X[row, place]):
        problem = f"the cell is empty, or marks a gap. Fill it in, delete the row, or {part.drop(column)}"
    else:
        source = cells[column]
        cell = str(source.levels[source.codes[row]] if isinstance(source, Coded) else X[row, place])
        problem = (
            mark_fault(cell) or f"{quote(cell)} is not a finite number. Mend the cell or delete the row."
        )
    raise part.fault(first_row + row, column, problem)


def _names(columns: Columns) -> list[str]:
    names = columns.names
    return [names[column] for column in columns.present if names and column not in columns.unused_index]
