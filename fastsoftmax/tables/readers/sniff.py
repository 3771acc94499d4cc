"""Find the separator, the header and the first row of data in a text table."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from fastsoftmax.support.spelling import spelled
from fastsoftmax.tables.encoding.numerals import is_numeral, parse
from fastsoftmax.tables.encoding.table import is_gap
from fastsoftmax.tables.encoding.texts import Category
from fastsoftmax.tables.readers.columns import UNNAMED
from fastsoftmax.tables.readers.faults import NoRowsError, quote
from fastsoftmax.tables.readers.limits import MAX_CELL_LENGTH
from fastsoftmax.tables.readers.records import Request
from fastsoftmax.tables.readers.text import read_lines

# In order of preference: a comma or a space may also be part of a cell.
SEPARATORS = "\t;|, "
SAMPLE_ROWS = 200
SAMPLE_CHARACTERS = 1 << 16
# However wide the rows are, the sample reaches past a title and a header.
MIN_SAMPLE_ROWS = 12
# Eight random numbers are in order once in 20,000 times.
MIN_AXIS_LENGTH = 8
# A word that its column has so often is a value.
MIN_RECURRENCES = 5
LABEL_NAMES = {"category", "class", "classes", "label", "labels", "target", "y"}


class Row(NamedTuple):
    """The line on which a row starts, and its cells: stripped, and with no empty ones at the end.

    `width` counts those too.
    """

    line: int
    cells: list[str]
    width: int


class TableFormat(NamedTuple):
    """`present` leaves out empty columns at either side; `sample` is the first rows of data."""

    separator: str
    names: list[str] | None
    present: range
    header_width: int
    sample: list[Row]


def split_lines(lines: Iterable[str], separator: str, form: Request) -> Any:
    csv.field_size_limit(MAX_CELL_LENGTH)  # only the command line reads files, so the process is our own
    return csv.reader(
        lines, delimiter=separator, skipinitialspace=True, quotechar='"' if form.quotes else None
    )


def row_of(line: int, record: list[str]) -> Row:
    cells = list(map(str.strip, record))
    while cells and not cells[-1]:
        cells.pop()
    return Row(line, cells, len(record))


def read_rows(path: Path, separator: str, first_line: int, form: Request) -> Iterator[Row]:
    """Yield the rows that are not blank."""
    # The extra line comes out as a row of its own, unless an open quote swallows it.
    end, line, fault = "\0", first_line, "a quote is never closed"
    lines = islice(read_lines(path, form.encoding, form.content), first_line - 1, None)
    reader = split_lines(chain(lines, [end]), separator, form)
    try:
        for record in reader:
            if record == [end]:
                return
            if record and record[-1].endswith(end):
                break
            if (breaks := first_line + reader.line_num - line - 1) and _hides_rows(record, separator, breaks):
                fault = f"a quote runs on to line {line + breaks}, over what look like rows of their own"
                break
            if (row := row_of(line, record)).cells:
                yield row
            line = first_line + reader.line_num
    except csv.Error:
        fault = f"a cell has over {MAX_CELL_LENGTH:,} characters, which is the limit"
        if first_line + reader.line_num == line + 1:
            raise ValueError(
                f"{path}, line {line}: {fault}. Shorten it, or save the table as Parquet."
            ) from None
        fault += ", or a quote is never closed"
    raise ValueError(
        f"{path}, line {line}: {fault}. Mend it, or give {spelled('quotes', False)} if quotes are part of "
        "the text."
    )


def _hides_rows(record: list[str], separator: str, breaks: int) -> bool:
    """Whether a record of several lines holds a row's separators for each. Prose may have a comma a line."""
    hidden = sum(cell.count(separator) for cell in record if "\n" in cell)
    return hidden == breaks * (len(record) - 1) and hidden >= (1 if separator == "\t" else 3 * breaks)


def sniff_table(path: Path, request: Request) -> TableFormat:
    """Return the table's layout, as far as the request leaves it open."""
    first_line = 1 + (request.skip_rows or 0)
    separator = request.separator or find_separator(path, SEPARATORS, first_line, request)
    rows = _sample(read_rows(path, separator, first_line, request))
    if not rows:
        skipped = f" after {spelled('skip_rows')}" if first_line > 1 else ""
        raise NoRowsError(f"{path} is empty{skipped}.")
    width, start = _usual_width(rows), 0
    if request.skip_rows is None:
        start = next(index for index, row in enumerate(rows) if not _is_title(row, width, rows[index + 1 :]))
    first, rest = rows[start], rows[start + 1 :]
    # A title of several cells may be a header that lacks a name, or a row that ends in gaps.
    doubtful = [row for row in rows[:start] if _filled(row) > 1 and not row.cells[0].startswith("#")]

    if request.header is not False and (doubtful or first.width < width):
        # R writes a header with no name for the rows' own names.
        above, below = (doubtful[-1], rows[start:]) if doubtful else (first, rest)
        if _lacks_row_names(above, below):
            first, rest, doubtful = Row(above.line, ["", *above.cells], above.width + 1), below, []
            request = request._replace(header=True)

    names = None
    if request.header is not False and (_is_header(path, first, rest, request) or request.header):
        if doubtful and request.header and any(map(is_numeral, first.cells)):
            raise ValueError(wrong_width(path, doubtful[-1], width))
        if first.width < width:
            raise ValueError(wrong_width(path, first, width))
        names, sample = _names(first), rest
        if not sample:
            raise NoRowsError(f"{path} has no rows below its header on line {first.line}.")
        # Unnamed columns at the end, which most rows leave empty, are not part of the table.
        width = max([width, *(at + 1 for at, name in enumerate(names) if not UNNAMED.fullmatch(name))])
        names = (names + [""] * width)[:width]
    else:
        if misfits := [row for row in doubtful if row.width != first.width]:
            raise ValueError(wrong_width(path, misfits[0], width))
        sample = rows[rows.index(doubtful[0]) if doubtful else start :]
        width = max([width, *(len(row.cells) for row in sample if row.width == first.width)])
    margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in (first, *sample))
    return TableFormat(separator, names, range(margin, width), first.width if names else 0, sample)


def find_separator(path: Path, candidates: str, first_line: int, form: Request) -> str:
    """Return a separator that splits the rows alike, if any does: the one that finds the most numbers."""
    merits = {}
    for separator in candidates:
        rows = _sample(_until_error(read_rows(path, separator, first_line, form)))
        split = [row.width > 1 for row in rows]
        if rows and (width := _usual_width(rows)) > 1 and (all(split[-3:]) or 2 * sum(split) > len(split)):
            last_rows = [row for row in rows if len(row.cells) == width][-5:]
            found = max(sum(map(is_numeral, row.cells)) for row in last_rows)
            alike = sum(len(row.cells) == width or row.width == last_rows[-1].width for row in rows)
            # A sentence with a few numbers in it is no row.
            if separator != " " or 2 * found >= width:
                merits[separator] = alike >= 0.9 * len(rows), found
    return max(
        merits, key=merits.__getitem__, default="\t" if form.encoder and form.encoder.width == 1 else ","
    )


def wrong_width(path: Path, row: Row, width: int) -> str:
    found = row.width if row.width < width else len(row.cells)
    return (
        f"{path}, line {row.line}: there are {found:,} cells, but the table has {width:,} columns. "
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


def _lacks_row_names(header: Row, rows: Sequence[Row]) -> bool:
    """Whether the rows are data with one more cell than the header: a name or a number of their own."""
    if (
        len(rows) < 2
        or any(row.width != header.width + 1 for row in rows)
        or any(map(is_numeral, header.cells))
    ):
        return False
    names = {row.cells[0] for row in rows if row.cells[0].isdigit() or not is_numeral(row.cells[0])}
    columns = zip(*(row.cells for row in rows), strict=False)
    tops = [top for top, *below in columns if all(is_numeral(cell) or is_gap(cell) for cell in below)]
    return len(names) == len(rows) and bool(tops) and all(is_numeral(top) or is_gap(top) for top in tops)


def _is_axis(row: Row) -> bool:
    values = [value for cell in row.cells if (value := parse(cell.replace(",", "."))) is not None]
    return len(values) >= MIN_AXIS_LENGTH and sorted(set(values)) in (values, values[::-1])


def _is_header(path: Path, first: Row, rest: Sequence[Row], request: Request) -> bool:
    def below(column: int) -> list[str]:
        cells = (row.cells[column] for row in rest if column < len(row.cells) and row.cells != first.cells)
        return [cell for cell in cells if not is_gap(cell)]

    def undecided(column: int, doubt: str) -> bool:
        if request.header:
            return True
        raise ValueError(
            f"{path}, line {first.line}, column {column + 1}: {quote(words[column])} {doubt}. Say whether "
            f"the line is a header with {spelled('header', True)} or {spelled('header', False)}."
        )

    numerals = {column: cell for column, cell in enumerate(first.cells) if is_numeral(cell)}
    words = {
        column: cell for column, cell in enumerate(first.cells) if not (is_gap(cell) or column in numerals)
    }
    known_names = request.column_names
    for column, word in words.items():
        named = word in known_names or (len(word) > 1 and word.lower() in LABEL_NAMES)
        if named and (word not in below(column) or (word in known_names and not numerals)):
            return True
    above_numbers = [column for column in words if below(column) and all(map(is_numeral, below(column)))]
    if not numerals:
        texts = request.encoder.texts.values() if request.encoder else ()
        levels = {level for text in texts if isinstance(text, Category) for level in text.levels}
        recurring = [column for column, word in words.items() if word in levels or word in below(column)]
        nameless = request.encoder is not None and request.encoder.names is None
        if above_numbers or not words:
            return bool(words) or not rest
        if not recurring:
            return not nameless or undecided(
                next(iter(words)), "may be a name, but the model's columns have none"
            )
        often = any(below(column).count(words[column]) >= MIN_RECURRENCES for column in recurring)
        is_data = nameless or often or 2 * len(recurring) > len(words)
        return not is_data and undecided(recurring[0], "is also a value of its column")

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
    return undecided(above_numbers[0], "is not a number, but others on this line are")
