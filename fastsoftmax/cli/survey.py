"""Judge each column of a training table: numbers, a category, free text, an identifier, or a fault."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fastsoftmax import files
from fastsoftmax.encoding.layout import Role
from fastsoftmax.encoding.table import Coded, Table, text_of
from fastsoftmax.files import numerals
from fastsoftmax.files.columns import NO_NAMES, describe, key_for, name_faults
from fastsoftmax.files.faults import quote
from fastsoftmax.files.records import Origin
from fastsoftmax.files.tables import as_numbers
from fastsoftmax.kernels.operands.layout import Array

# In fewer rows, distinct values prove nothing. An identifier may repeat a few of its own.
FEWEST_ROWS, _DISTINCT_SHARE = 20, 0.9
# Text among numbers is stray under this share of the cells, or if there are more numbers than codes have.
_STRAY_SHARE, _MOST_CODES = 0.2, 20
# Cells of so many words are free text if most are distinct; with one more word, if there are many.
_FEWEST_WORDS, _MOST_PHRASES = 3, 50
_ID_WORDS = {"id", "idx", "index", "uuid", "guid", "uid", "rowid", "rownames", "row"}
_WITH_UNIT = re.compile(r"[-+]?[$€£¥]\s?-?[\d.,]+|[-+]?\d[\d.,]*\s?[%$€£¥°]?[^\W\d]{0,6}(/\w+)?")


def words_of(name: str) -> set[str]:
    """Those of customer_id, CustomerID or "Class label", in lower case."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


@dataclass
class Survey:
    """The judgement of a table that was read with `survey`. Columns are places among its features."""

    path: Path
    table: Table
    names: tuple[str, ...] | None
    origin: Origin
    free_text: set[int] = field(default_factory=set)
    left_out: dict[int, str] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)

    @property
    def kept(self) -> list[int]:
        return [place for place in range(self.table.width) if place not in self.left_out]

    @property
    def layout(self) -> list[Role]:
        roles = (Role.LEFT_OUT if at in self.left_out else Role.FEATURE for at in range(self.table.width))
        return [next(roles) if role == Role.FEATURE else role for role in self.origin.layout]

    def name(self, place: int) -> str:
        return self.names[place] if self.names else ""

    def title(self, place: int) -> str:
        return describe(self.origin.numbers[place], self.name(place))

    def key(self, place: int) -> str:
        return key_for(self.origin.numbers[place], self.name(place))

    def refuse(self, place: int, fault: str) -> None:
        self.faults.setdefault(place, f"{self.path}, {self.title(place)}: {fault}")


def survey_of(path: Path, data: files.Data, *, allows_gaps: bool) -> Survey:
    assert data.table is not None
    assert data.origin is not None
    survey = Survey(path, data.table, data.feature_names, data.origin)
    _find_identifiers(survey, _read_texts(survey))
    if not survey.kept:  # a lone column that counts the rows is more likely x than an identifier
        survey.left_out.clear()
    if not allows_gaps:
        _refuse_gaps(survey)
    if survey.names is not None:
        numbers, names = (
            [survey.origin.numbers[at] for at in survey.kept],
            list(map(survey.name, survey.kept)),
        )
        places = dict(zip(numbers, survey.kept, strict=True))
        asked = [survey.name(place) for place in survey.origin.asked]
        for number, fault in name_faults(numbers, names, asked).items():
            survey.faults.setdefault(places[number], f"{path}: {fault}")
    return survey


def _read_texts(survey: Survey) -> dict[int, Coded]:
    """Turn to numbers the texts that are numbers. Return the others that no option has settled."""
    parsed, unsettled = {}, {}
    for place, column in survey.table.texts.items():
        option = survey.origin.asked.get(place)
        if option == "--text":
            survey.free_text.add(place)
        elif option != "--category":
            values, strays = as_numbers(column, survey.origin.parse)
            if strays.any():
                unsettled[place] = column.map(text_of)
            else:
                parsed[place] = values
    survey.table = survey.table.with_numbers(parsed)
    return unsettled


def _find_identifiers(survey: Survey, texts: dict[int, Coded]) -> None:
    numbers, strays = survey.table.numbers, {}
    head = np.sort(numbers[:FEWEST_ROWS], axis=0)
    # Most columns show in their first rows that they are neither empty nor distinct whole numbers.
    suspect = np.isnan(head[0]) | (
        (head % 1 == 0).all(axis=0) & ((np.diff(head, axis=0) == 0).sum(axis=0) <= 2)
    )
    for place, at in survey.table.numeric.items():
        if (
            suspect[at]
            and place not in survey.origin.asked
            and (why := _why_not_a_number(survey, place, numbers[:, at]))
        ):
            survey.left_out[place] = why
    for place, column in texts.items():
        counts = {
            level: count
            for level, count in zip(column.levels, column.counts().tolist(), strict=True)
            if level
        }
        filled, is_kept = sum(counts.values()), place in survey.origin.asked
        is_distinct = len(counts) >= _DISTINCT_SHARE * filled and not is_kept
        if is_distinct and _is_id_named(survey, place):
            survey.left_out[place] = "an identifier"
        elif cells := _stray_cells(survey.origin, counts):
            strays[place] = np.flatnonzero(
                np.array([level in cells for level in column.levels])[column.codes]
            )
        elif fault := _why_not_a_category(survey.key(place), counts):
            survey.refuse(place, fault)
        elif is_distinct and filled >= FEWEST_ROWS:
            survey.left_out[place] = "nearly every cell is different"
    _name_strays(survey, texts, strays)


def _is_id_named(survey: Survey, place: int) -> bool:
    name = survey.name(place)
    return survey.names is not None and (name in NO_NAMES or bool(words_of(name) & _ID_WORDS))


def _why_not_a_number(survey: Survey, place: int, values: Array) -> str | None:
    if np.isnan(values).all():
        return "empty"
    if (values % 1 != 0).any():
        return None
    rows, distinct, span = len(values), len(np.unique(values)), np.ptp(values) + 1
    if _is_id_named(survey, place) and distinct >= _DISTINCT_SHARE * rows:
        return "an identifier"
    # Rows are often shuffled or deleted after they are numbered.
    counts_rows = span == rows or (survey.origin.numbers[place] == 1 and span <= 2 * rows)
    return "a row number" if distinct == rows >= FEWEST_ROWS and counts_rows else None


def _stray_cells(origin: Origin, counts: dict[str, int]) -> set[str]:
    """The cells that spoil a column of numbers, or none if it is a column of text."""
    words = {level: count for level, count in counts.items() if not numerals.is_numeral(level)}
    share = sum(words.values()) / sum(counts.values())
    are_single = share <= 0.5 and max(words.values(), default=1) == 1
    if share < _STRAY_SHARE or are_single or len(counts) - len(words) > max(_MOST_CODES, len(words)):
        return {level for level in counts if origin.parse(level) is None}
    return set()


def _why_not_a_category(key: str, counts: dict[str, int]) -> str | None:
    levels, example = len(counts), quote(next(iter(counts)))
    words = np.mean([len(level.split()) for level in counts])
    are_distinct = levels > max(sum(counts.values()), FEWEST_ROWS) / 2
    if (are_distinct and words >= _FEWEST_WORDS) or (levels > _MOST_PHRASES and words >= _FEWEST_WORDS + 1):
        return (
            f"it looks like free text, such as {example}. Use its words with --text {key}, or give "
            f"--category {key} or --drop {key}."
        )
    if levels > _MOST_CODES and all(map(_WITH_UNIT.fullmatch, counts)):
        return (
            f"it holds numbers with a unit, such as {example}. Save them as plain numbers, or give "
            f"--category {key} or --drop {key}."
        )
    return None


def _locate(survey: Survey, rows: dict[int, Array]) -> dict[int, str]:
    """The places of each column's first three rows, from one reading of the file."""
    wanted = sorted({row for each in rows.values() for row in each[:3].tolist()})
    return dict(zip(wanted, survey.origin.locate(wanted), strict=True)) if wanted else {}


def _name_strays(survey: Survey, texts: dict[int, Coded], strays: dict[int, Array]) -> None:
    where = _locate(survey, strays)
    for place, rows in strays.items():
        levels, codes = texts[place]
        cell, *others = cells = [levels[codes[row]] for row in rows[:3]]
        more = [f"{quote(each)} ({where[row]})" for each, row in zip(others, rows[1:], strict=False)]
        more += [f"{len(rows) - len(cells):,} more"] * (len(rows) > len(cells))
        if numerals.is_numeral(cell) and "e" not in cell.lower():  # it has not overflowed
            fault = numerals.OTHER_MARK
        else:
            fault = (
                f"is not a finite number{', nor ' * bool(more)}{' and '.join(more)}. Mend or empty such "
                f"cells, or give --category {survey.key(place)} if the column holds codes."
            )
        survey.faults[place] = (
            f"{survey.path}, {where[rows[0]]}, {survey.title(place)}: {quote(cell)} {fault}"
        )


def _refuse_gaps(survey: Survey) -> None:
    gaps = np.isnan(survey.table.numbers)
    gappy = gaps.any(axis=0)
    rows = {
        place: np.flatnonzero(gaps[:, at])
        for place, at in survey.table.numeric.items()
        if gappy[at] and place not in survey.left_out
    }
    where = _locate(survey, rows)
    for place, each in rows.items():
        survey.refuse(
            place,
            f"it has a gap in {len(each):,} of its rows, first in {where[each[0]]}, and --missing is error.",
        )
