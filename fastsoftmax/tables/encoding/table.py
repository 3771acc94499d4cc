"""A table's columns in memory: numbers, with NaN for a gap, and text."""

import itertools
import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from fastsoftmax.support.arrays import Array

# In lower case; any case counts.
GAPS = ("", "na", "nan", "n/a", "null", "?")
GAP_SPELLINGS = sorted(
    {"".join(letters) for gap in GAPS for letters in itertools.product(*zip(gap, gap.upper(), strict=True))}
)


def is_gap(cell: str) -> bool:
    return cell.lower() in GAPS


def text_of(cell: object) -> str:
    """One spelling for a cell from any file or data frame. A gap is empty."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="replace")
    elif isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    elif not isinstance(cell, str) and str(cell) in ("None", "<NA>", "NaT"):
        return ""
    text = unicodedata.normalize("NFC", str(cell).strip())
    return "" if is_gap(text) else text


class Coded(NamedTuple):
    """A column as its distinct cells, and each row's place among them."""

    levels: list[Any]
    codes: Array

    @classmethod
    def of(cls, cells: Iterable[Any]) -> Self:
        listed = list(cells)
        places = {level: place for place, level in enumerate(dict.fromkeys(listed))}
        return cls(list(places), np.fromiter(map(places.__getitem__, listed), np.int32, len(listed)))

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        merged = cls.of(level for part in parts for level in part.levels)
        starts = np.cumsum([0, *(len(part.levels) for part in parts)])
        codes = [merged.codes[start:][part.codes] for start, part in zip(starts, parts, strict=False)]
        return cls(merged.levels, np.concatenate(codes))

    def map(self, function: Callable[[Any], Any]) -> Self:
        """The column of the function's results. It is called once for each level."""
        merged = self.of(map(function, self.levels))
        return type(self)(merged.levels, merged.codes[self.codes])

    def take(self, rows: Any) -> Self:
        """Some rows, with only their own levels."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.levels)) > 0
        return type(self)(list(itertools.compress(self.levels, used)), (np.cumsum(used) - 1)[codes])

    def numbers(self, parse: Callable[[str], float | None]) -> Array:
        """The values, with NaN for a gap and infinity for any other cell that is no number."""
        values = [parse(text) if text else math.nan for text in map(text_of, self.levels)]
        return np.array([math.inf if value is None else value for value in values])[self.codes]

    def cells(self) -> list[Any]:
        return [self.levels[code] for code in self.codes.tolist()]

    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.levels))


class Table(NamedTuple):
    """`texts` has some columns, by their place in the table. `numbers` has all the others, in order."""

    numbers: Array
    texts: Mapping[int, Coded]

    @property
    def width(self) -> int:
        return self.numbers.shape[1] + len(self.texts)

    @property
    def numeric(self) -> dict[int, int]:
        """From a column's place in the table to its place in `numbers`."""
        columns = (column for column in range(self.width) if column not in self.texts)
        return {column: place for place, column in enumerate(columns)}

    def select(self, columns: Sequence[int]) -> Self:
        """Some columns, in their present order."""
        numeric = self.numeric
        places = [numeric[column] for column in columns if column in numeric]
        numbers = self.numbers if len(places) == len(numeric) else self.numbers.take(places, axis=1)
        return type(self)(numbers, {i: self.texts[at] for i, at in enumerate(columns) if at in self.texts})

    def with_numbers(self, parsed: Mapping[int, Array]) -> Self:
        """The table with these numbers in the place of some of its texts."""
        if not parsed:
            return self
        texts = {at: text for at, text in self.texts.items() if at not in parsed}
        columns = np.array([column for column in range(self.width) if column not in texts])
        numbers, is_new = np.empty((len(self.numbers), len(columns))), np.isin(columns, list(parsed))
        numbers[:, ~is_new] = self.numbers
        for place in np.flatnonzero(is_new):
            numbers[:, place] = parsed[columns[place]]
        return type(self)(numbers, texts)
