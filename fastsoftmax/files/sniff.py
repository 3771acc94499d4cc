"""Find the separator, the header and the first row of data in a text table."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from fastsoftmax.files.faults import quote
from fastsoftmax.files.numerals import is_numeral, parse
from fastsoftmax.files.text import read_lines

# In order of preference: a comma or a space may also be part of a cell.
SEPARATORS = "\t;|, "
SAMPLE_ROWS = 200
SAMPLE_CHARACTERS = 1 << 16
# However wide the rows are, the sample reaches past a title and a header.
MIN_SAMPLE_ROWS = 12
# Eight random numbers are in order once in 20,000 times.
MIN_AXIS_LENGTH = 8
LABEL_NAMES = {"category", "class", "classes", "label", "labels", "target", "y"}


class Row(NamedTuple):
    """The line on which a row starts, and its cells: stripped, and with no empty ones at the end."""

    line: int
    cells: list[str]


class TableFormat(NamedTuple):
    """`present` leaves out empty columns at either side; `sample` is the first rows of data."""

    separator: str
    names: list[str] | None
    present: range
    sample: list[Row]


def read_rows(path: Path, separator: str, first_line: int = 1) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    # The extra line comes out as a row of its own, unless an open quote swallows it.
    end = "\0"
    lines = chain(islice(read_lines(path), first_line - 1, None), [end])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    with suppress(csv.Error):
        for record in reader:
            if record == [end]:
                return
            if record and record[-1].endswith(end):
                break
            cells = list(map(str.strip, record))
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield Row(line, cells)
            line = first_line + reader.line_num
    raise ValueError(
        f"{path}, line {line}: a quote is never closed, or a cell has over {csv.field_size_limit():,} "
        "characters. Mend that line."
    )


def sniff_table(path: Path, known_names: Collection[str]) -> TableFormat:
    """Return the table's layout. A first row that holds one of `known_names` is a header."""
    separator = find_separator(path)
    rows = _sample(read_rows(path, separator))
    if not rows:
        raise ValueError(f"{path} is empty.")
    width = _usual_width(rows)
    start = next(index for index, row in enumerate(rows) if not _is_title(row, width, rows[index + 1 :]))
    titles, first, rest = rows[:start], rows[start], rows[start + 1 :]

    names = None
    if _is_header(path, first, rest, known_names):
        names, sample = _names(first), rest
        if not sample:
            raise ValueError(f"{path} has no rows below its header on line {first.line}.")
        width = max(width, len(names))
        names += [""] * (width - len(names))
    else:
        sample = [first, *rest]
        # With no header below it, a row of several cells is more likely a broken header than a title.
        for title in titles:
            if _filled(title) > 1 and not title.cells[0].startswith("#"):
                raise ValueError(wrong_width(path, title, width))
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in (first, *rest))
    return TableFormat(separator, names, range(margin, width), sample)


def find_separator(path: Path, candidates: str = SEPARATORS) -> str:
    """Return the separator that splits most rows and finds the most numbers in one."""
    numbers = {}
    for separator in candidates:
        rows = _sample(_until_error(read_rows(path, separator)))
        if rows and (width := _usual_width(rows)) > 1:
            last_rows = [row for row in rows if len(row.cells) == width][-5:]
            found = max(sum(map(is_numeral, row.cells)) for row in last_rows)
            # A sentence with a few numbers in it is no row.
            if separator != " " or 2 * found >= width:
                numbers[separator] = found
    return max(numbers, key=numbers.__getitem__, default=",")


def wrong_width(path: Path, row: Row, width: int) -> str:
    return (
        f"{path}, line {row.line}: there are {len(row.cells):,} cells, but the table has {width:,} columns. "
        "Mend or delete that line, and put quotes around any cell that holds the separator."
    )


def _until_error(rows: Iterator[Row]) -> Iterator[Row]:
    """A wrong separator can leave quotes open. A real fault comes up again with the right one."""
    with suppress(ValueError):
        yield from rows


def _sample(rows: Iterable[Row]) -> list[Row]:
    sample, characters = [], 0
    for row in islice(rows, SAMPLE_ROWS):
        sample.append(row)
        characters += len(row.cells) + sum(map(len, row.cells))
        if characters > SAMPLE_CHARACTERS and len(sample) >= MIN_SAMPLE_ROWS:
            break
    return sample


def _usual_width(rows: Sequence[Row]) -> int:
    rows = [row for row in rows if not row.cells[0].startswith("#")] or rows
    counts = Counter(len(row.cells) for row in rows if any(map(is_numeral, row.cells)))
    counts = counts or Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def _names(header: Row) -> list[str]:
    """Return the names without the comment mark of numpy.savetxt, or single quotes around them."""
    cells = [header.cells[0].removeprefix("# "), *header.cells[1:]]
    return [cell[1:-1] if len(cell) > 2 and cell[0] == cell[-1] == "'" else cell for cell in cells]


def _filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _is_title(row: Row, width: int, below: Sequence[Row]) -> bool:
    if not below:
        return False
    # A comment may split into any number of cells. The last one before the data may be the header.
    if row.cells[0].startswith("#") and not any(map(is_numeral, below[0].cells)):
        return True
    return len(row.cells) < width and not is_numeral(next(filter(None, row.cells)))


def _is_axis(row: Row) -> bool:
    values = [value for cell in row.cells if (value := parse(cell.replace(",", "."), ".", False)) is not None]
    return len(values) >= MIN_AXIS_LENGTH and sorted(set(values)) in (values, values[::-1])


def _is_header(path: Path, first: Row, rest: Sequence[Row], known_names: Collection[str]) -> bool:
    def below(column: int) -> list[str]:
        return [row.cells[column] for row in rest if column < len(row.cells) and row.cells[column]]

    numerals = {column: cell for column, cell in enumerate(first.cells) if is_numeral(cell)}
    if not numerals:
        return True
    words = {column: cell for column, cell in enumerate(first.cells) if cell and column not in numerals}
    for column, word in words.items():
        named = word in known_names or (len(word) > 1 and word.lower() in LABEL_NAMES)
        if named and word not in below(column):
            return True
    above_numbers = [column for column in words if below(column) and all(map(is_numeral, below(column)))]

    # A data frame made from an array is saved under the header 0, 1, 2, ...
    if len(numerals) > 1 and list(numerals.values()) == [str(count) for count in range(len(numerals))]:
        fractions = any(not cell.lstrip("-").isdigit() for cell in below(min(numerals)))
        if above_numbers or fractions or len(numerals) > 4:
            return True
    # A spectrum is saved under its wavelengths: they rise or fall steadily, as no row of data does.
    stand_out = words and not any(word in below(column) for column, word in words.items())
    if stand_out and _is_axis(first) and rest and not any(map(_is_axis, rest)):
        return True
    if not above_numbers or len(above_numbers) > len(numerals):
        return bool(above_numbers)
    column = above_numbers[0]
    raise ValueError(
        f"{path}, line {first.line}, column {column + 1}: {quote(words[column])} is not a number, but others "
        "on this line are. If the line is data, mend the cell; if it is a header, name a column with --label."
    )
