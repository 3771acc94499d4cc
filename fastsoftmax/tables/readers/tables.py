"""Read a table that is one file, or several parts of one format."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Protocol

import numpy as np

from fastsoftmax.support.arrays import Array, first_true
from fastsoftmax.tables.encoding.table import Coded, Table, text_of
from fastsoftmax.tables.readers.columns import Columns
from fastsoftmax.tables.readers.faults import NoRowsError, NotNumbersError, listing, quote
from fastsoftmax.tables.readers.records import Data, Origin, Request, join


class TablePart(Protocol):
    """One file. `likely_texts` and `categories`, which the file declares, are places among the features."""

    path: Path
    columns: Columns
    likely_texts: set[int]
    categories: set[int]

    def parse(self, cell: str) -> float | None:
        """The cell's finite value, if it is a number as this file spells them."""

    def locate(self, rows: Sequence[int]) -> list[str]:
        """Where a person finds these rows."""

    def blocks(self, texts: Collection[int], streaming: bool) -> Iterator[Data]:
        """Yield the rows, with at least these features as text."""


def as_numbers(column: Coded, parse: Callable[[str], float | None]) -> tuple[Array, Array]:
    """A column's values, with NaN for any cell that is no number; and which of those are not gaps either."""
    texts = list(map(text_of, column.levels))
    values = np.array([math.nan if (value := parse(text)) is None else value for text in texts])
    strays = np.isnan(values) & np.array(list(map(bool, texts)))
    return values[column.codes], strays[column.codes]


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
        columns = self.first.columns
        self._asked = {place: "category" for place in self.first.categories if request.survey}
        for column, place in columns.places.items():
            if (option := columns.asked.get(column)) and not (option == "keep" and place in self._asked):
                self._asked[place] = option
        if request.survey:
            self._texts = self.first.likely_texts | {at for at, by in self._asked.items() if by != "keep"}
        else:
            self._texts = set(request.encoder.texts if request.encoder else ())

    def stream(self) -> Iterator[Data]:
        return self._blocks(streaming=True)

    def read(self) -> Data:
        """In a survey, a feature that turns out to hold text is read again as that."""
        columns, retries = self.first.columns, 0
        while True:
            try:
                data = join(self._blocks(streaming=False))
                break
            except NotNumbersError as error:
                if not self.request.survey or error.places <= self._texts:
                    raise
                # There may be one more in every block, so the third reading takes them all as text.
                lone = (place for column, place in columns.places.items() if column not in columns.widths)
                self._texts |= set(lone) if retries else error.places
                retries += 1
        numbers = [column + 1 for column in columns.features for _ in range(columns.widths.get(column, 1))]
        index = [columns.names[column] for column in sorted(columns.unused_index) if columns.names]
        origin = Origin(columns.layout, numbers, self._asked, index, self.first.parse, self._locate)
        return data._replace(origin=origin)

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

    def _blocks(self, streaming: bool) -> Iterator[Data]:
        done = 0
        for path in (self.first.path, *self._others):
            try:
                part, self._starts[path] = self._open(path), done
            except NoRowsError:
                continue
            for block in part.blocks(self._texts, streaming):
                yield self._parsed(part, block, done - self._starts[path])
                done += len(block.X)

    def _parsed(self, part: TablePart, block: Data, first_row: int) -> Data:
        """The block, with numbers for any features that came as text unasked."""
        texts, parsed, faults = block.texts or {}, {}, {}
        for place in texts.keys() - self._texts:
            parsed[place], strays = as_numbers(texts[place], part.parse)
            row = first_true(strays if self.request.allows_gaps else np.isnan(parsed[place]))
            if row is not None:
                column = next(column for column, at in part.columns.places.items() if at == place)
                where = f"{part.path}, {part.locate([first_row + row])[0]}, {part.columns.describe(column)}"
                cell = quote(str(texts[place].levels[texts[place].codes[row]]))
                faults[place] = f"{where}: {cell} is not a finite number. Mend the cell or delete the row."
        if faults:
            raise NotNumbersError(faults)
        return block.with_table(Table(block.X, texts).with_numbers(parsed))

    def _locate(self, rows: Sequence[int]) -> list[str]:
        places, ends = dict[int, str](), [*list(self._starts.values())[1:], math.inf]
        for (path, start), end in zip(self._starts.items(), ends, strict=True):
            if own := [row for row in rows if start <= row < end]:
                found = self._open(path).locate([row - start for row in own])
                suffix = f" of {path.name}" if self._others else ""
                places.update((row, place + suffix) for row, place in zip(own, found, strict=True))
        return [places[row] for row in rows]


def _names(columns: Columns) -> list[str]:
    names = columns.names
    return [names[column] for column in columns.present if names and column not in columns.unused_index]
