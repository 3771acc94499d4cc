"""Judge each column of a training table: numbers, a category, free text, an identifier, or a fault."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.spelling import spelled
from fastsoftmax.tables.encoding import numerals
from fastsoftmax.tables.encoding.layout import Role
from fastsoftmax.tables.encoding.table import Coded, Table, text_of
from fastsoftmax.tables.encoding.words import word_count
from fastsoftmax.tables.readers.columns import NO_NAMES, UNNAMED, describe, name_faults
from fastsoftmax.tables.readers.faults import mark_fault, quote
from fastsoftmax.tables.readers.records import Data, Origin

# In fewer rows, distinct values prove nothing. An identifier may repeat a few of its own.
FEWEST_ROWS, _DISTINCT_SHARE = 20, 0.9
# Text among numbers is stray under this share of the cells, or if there are more numbers than codes have.
_STRAY_SHARE, _MOST_CODES = 0.2, 20
# Cells of so many words are free text if most are distinct; with one more word, if there are many.
_FEWEST_WORDS, _MOST_PHRASES = 3, 50
_ID_WORDS = {"id", "uuid", "guid", "uid", "rowid", "rownames"}
_ROW_NAMES = {"idx", "index", "row", "number", "no", "nr"}
# Such names may also be a measurement's, as in "number of rooms" or "acid".
_MAYBE_ID = re.compile(r"(?i)(id|no|nr|num|number|key|code)\W*$")
# A first column of distinct whole numbers this large is suspect.
_LEAST_SERIAL = 1000
# With fewer rows than this for each level, a category is mostly learnt by heart.
_FEWEST_PER_LEVEL = 3
_PLACEHOLDER = re.compile(r"#[A-Z/0]+[!?]?|[-\u2013\u2014.*]+")
_DAY, _MONTH = r"\d\d?(st|nd|rd|th|\.)?", r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DATE = re.compile(
    rf"(?i)(\d{{1,4}}([-/.])(\d\d?|[a-z]{{3}})\2\d{{1,4}}"
    rf"|(\w+,? )?({_DAY} {_MONTH}|{_MONTH} {_DAY}),? \d{{2,4}})"
    r"(,?[ T](at )?\d\d?:.*)?"
)
# An unnamed column with fewer of its cells filled holds stray notes.
_STRAY_NOTES = 0.1
_WITH_UNIT = re.compile(r"[-+]?[$€£¥]\s?-?[\d.,]+|[-+]?\d[\d.,]*\s?[%$€£¥°]?[^\W\d]{0,6}(/\w+)?")


def words_of(name: str) -> set[str]:
    """Those of customer_id, CustomerID or "Class label", in lower case."""
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


@dataclass
class Survey:
    """The judgement of a table that was read with `survey`. Columns are places among its features."""

    path: Path | str
    table: Table
    names: tuple[str, ...] | None
    origin: Origin
    free_text: set[int] = field(default_factory=set)
    left_out: dict[int, str] = field(default_factory=dict)
    faults: dict[int, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)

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

    def key(self, place: int) -> object:
        return self.origin.keys[place]

    def doubt(self, place: int, doubt: str) -> None:
        drop = spelled("drop", self.key(place))
        self.doubts.append(f"{self.title(place)} is a feature, but {doubt}. {drop} leaves it out.")

    def refuse(self, place: int, fault: str) -> None:
        self.faults.setdefault(place, f"{self.path}, {self.title(place)}: {fault}")


def survey_of(path: Path | str, data: Data, *, allows_gaps: bool) -> Survey:
    assert data.table is not None
    assert data.origin is not None
    survey = Survey(path, data.table, data.feature_names, data.origin)
    _judge_unnamed(survey)
    _judge_texts(survey, _read_texts(survey))
    _judge_numbers(survey)
    if not survey.kept:  # a lone column that counts the rows is more likely x than an identifier
        survey.left_out.clear()
    if not allows_gaps:
        _refuse_gaps(survey)
    if survey.names is not None:
        numbers = [survey.origin.numbers[at] for at in survey.kept]
        names = list(map(survey.name, survey.kept))
        places = dict(zip(numbers, survey.kept, strict=True))
        asked = [survey.name(place) for place in survey.origin.asked]
        for number, fault in name_faults(numbers, names, asked).items():
            survey.faults.setdefault(places[number], f"{path}: {fault}")
    return survey


def _judge_unnamed(survey: Survey) -> None:
    table, numeric = survey.table, survey.table.numeric
    for place, name in enumerate(survey.names or ()):
        if UNNAMED.fullmatch(name) and place not in survey.origin.asked:
            is_text = place in table.texts
            values = (
                table.texts[place].numbers(survey.origin.parse)
                if is_text
                else table.numbers[:, numeric[place]]
            )
            if np.isnan(values).mean() > 1 - _STRAY_NOTES:
                survey.left_out[place] = "unnamed and almost empty"


def _read_texts(survey: Survey) -> dict[int, Coded]:
    """Turn to numbers the texts that are numbers. Return the others that no option has settled."""
    parsed, unsettled = {}, {}
    for place, column in survey.table.texts.items():
        option = survey.origin.asked.get(place)
        if option == "text":
            survey.free_text.add(place)
        elif option != "category" and place not in survey.left_out:
            if np.isinf(values := column.numbers(survey.origin.parse)).any():
                unsettled[place] = column.map(text_of)
            else:
                parsed[place] = values
                _refuse_mixed_units(survey, place, column)
    survey.table = survey.table.with_numbers(parsed)
    return unsettled


def _refuse_mixed_units(survey: Survey, place: int, column: Coded) -> None:
    """A bare number may stand among dollars, but among percentages it could be a share or a percentage."""
    examples = {
        numerals.split_unit(cell)[1]: cell for cell in map(text_of, column.levels) if cell.strip("0.,")
    }
    if "%" not in examples:
        examples.pop("", None)
    if len(examples) > 1:
        shown = " and ".join(map(quote, examples.values()))
        survey.refuse(
            place, f"it mixes units, as in {shown}. Use one, or give {spelled('drop', survey.key(place))}."
        )


def _is_id_named(survey: Survey, place: int) -> bool:
    name, words = survey.name(place), words_of(survey.name(place))
    return survey.names is not None and bool(
        name in NO_NAMES or words & _ID_WORDS or (words and words <= _ROW_NAMES)
    )


def _judge_numbers(survey: Survey) -> None:
    numbers = survey.table.numbers
    head = np.sort(numbers[:FEWEST_ROWS], axis=0)
    # Most columns show in their first rows that they are neither empty nor distinct whole numbers.
    suspect = np.isnan(head[0]) | (
        (head % 1 == 0).all(axis=0) & ((np.diff(head, axis=0) == 0).sum(axis=0) <= 2)
    )
    for place, at in survey.table.numeric.items():
        is_settled = place in survey.origin.asked or place in survey.left_out
        if not is_settled and (suspect[at] or "id" in survey.name(place).lower()):
            if np.isnan(values := numbers[:, at]).all():
                survey.left_out[place] = "empty"
            elif (values % 1 == 0).all():
                _judge_whole_numbers(survey, place, values)


def _judge_whole_numbers(survey: Survey, place: int, values: Array) -> None:
    rows, distinct, span = len(values), len(np.unique(values)), np.ptp(values) + 1
    is_first = survey.origin.numbers[place] == 1
    is_distinct = distinct >= _DISTINCT_SHARE * rows
    steps = np.diff(values)
    is_sorted = rows >= FEWEST_ROWS and ((steps > 0).all() or (steps < 0).all())
    maybe_named = bool(_MAYBE_ID.search(survey.name(place)))
    if is_distinct and (_is_id_named(survey, place) or (is_sorted and maybe_named)):
        survey.left_out[place] = "an identifier"
    # Rows are often shuffled or deleted after they are numbered.
    elif distinct == rows >= FEWEST_ROWS and span <= (2 * rows if is_first else rows):
        survey.left_out[place] = "a row number"
    elif is_sorted:
        survey.doubt(place, "its whole numbers are all in order, as an identifier's are")
    elif distinct > _MOST_CODES and words_of(survey.name(place)) & _ID_WORDS:
        survey.doubt(place, "it is named like an identifier")
    elif (
        is_distinct
        and rows >= FEWEST_ROWS
        and (maybe_named or (is_first and not survey.names))
        and values.min() >= _LEAST_SERIAL
    ):
        survey.doubt(place, "its large whole numbers nearly all differ, as an identifier's do")


def _judge_texts(survey: Survey, texts: dict[int, Coded]) -> None:
    strays = {}
    for place, column in texts.items():
        counts = {
            level: count
            for level, count in zip(column.levels, column.counts().tolist(), strict=True)
            if level
        }
        filled = sum(counts.values())
        may_go = place not in survey.origin.asked
        many = len(counts) > _MOST_CODES
        is_distinct = may_go and len(counts) >= _DISTINCT_SHARE * filled
        if is_distinct and _is_id_named(survey, place):
            survey.left_out[place] = "an identifier"
        elif cells := _stray_cells(survey.origin, counts):
            strays[place] = np.flatnonzero(
                np.array([level in cells for level in column.levels])[column.codes]
            )
        elif may_go and many and all(map(_DATE.fullmatch, counts)):
            survey.left_out[place] = "dates"
        elif fault := _why_not_a_category(survey.key(place), counts):
            survey.refuse(place, fault)
        elif is_distinct and filled >= FEWEST_ROWS:
            survey.left_out[place] = "nearly every cell is different"
        elif may_go and many and (_is_id_named(survey, place) or filled < _FEWEST_PER_LEVEL * len(counts)):
            survey.doubt(
                place, f"its {len(counts):,} levels look like identifiers, which a model learns by heart"
            )
    _name_strays(survey, texts, strays)


def _stray_cells(origin: Origin, counts: dict[str, int]) -> set[str]:
    """The cells that spoil a column of numbers, or none if it is a column of text."""
    numbers = set(filter(numerals.is_numeral, counts))
    words = [
        count for level, count in counts.items() if not (level in numbers or _PLACEHOLDER.fullmatch(level))
    ]
    share = sum(words) / sum(counts.values())
    fractions = sum(not each.lstrip("+-").isdigit() for each in numbers)
    are_few = share < _STRAY_SHARE or (share <= 0.5 and max(words) == 1)
    are_measured = len(numbers) > len(words) and (len(numbers) > _MOST_CODES or fractions > 2)
    return (
        {level for level in counts if origin.parse(level) is None}
        if numbers and (are_few or are_measured)
        else set()
    )


def _why_not_a_category(key: object, counts: dict[str, int]) -> str | None:
    levels, example = len(counts), quote(next(iter(counts)))
    words = np.mean([word_count(level) for level in counts])
    or_else = f"or give {spelled('category', key)} or {spelled('drop', key)}."
    are_distinct = levels > max(sum(counts.values()), FEWEST_ROWS) / 2
    if (are_distinct and words >= _FEWEST_WORDS) or (levels > _MOST_PHRASES and words >= _FEWEST_WORDS + 1):
        return (
            f"it looks like free text, such as {example}. "
            f"Use its words with {spelled('text', key)}, {or_else}"
        )
    if levels > _MOST_CODES and all(map(_WITH_UNIT.fullmatch, counts)):
        return f"it holds numbers with a unit, such as {example}. Save them as plain numbers, {or_else}"
    return None


def _locate(survey: Survey, rows: dict[int, Array]) -> dict[int, str]:
    """The places of each column's first three rows, from one reading of the file."""
    wanted = sorted({row for each in rows.values() for row in each[:3].tolist()})
    return dict(zip(wanted, survey.origin.locate(wanted), strict=True)) if wanted else {}


def _name_strays(survey: Survey, texts: dict[int, Coded], strays: dict[int, Array]) -> None:
    firsts = {
        place: np.sort(rows[np.unique(texts[place].codes[rows], return_index=True)[1]])
        for place, rows in strays.items()
    }
    where = _locate(survey, firsts)
    for place, rows in firsts.items():
        (levels, codes), left = texts[place], len(strays[place]) - len(rows[:3])
        cell, *others = [levels[codes[row]] for row in rows[:3]]
        more = [f"{quote(each)} ({where[row]})" for each, row in zip(others, rows[1:], strict=False)]
        if left > 0:
            more.append(f"{left:,} more")
        nor_others = f", nor {' and '.join(more)}" if more else ""
        fault = mark_fault(cell) or (
            f"{quote(cell)} is not a finite number{nor_others}. Mend or empty such cells, or give "
            f"{spelled('category', survey.key(place))} if the column holds codes."
        )
        survey.faults[place] = f"{survey.path}, {where[rows[0]]}, {survey.title(place)}: {fault}"


def _refuse_gaps(survey: Survey) -> None:
    gaps = np.isnan(survey.table.numbers)
    gappy = np.asarray(gaps.any(axis=0))
    rows = {
        place: np.flatnonzero(gaps[:, at])
        for place, at in survey.table.numeric.items()
        if gappy[at] and place not in survey.left_out
    }
    where = _locate(survey, rows)
    for place, each in rows.items():
        survey.refuse(
            place,
            f"it has a gap in {len(each):,} of its rows, first in {where[each[0]]}, "
            f"which {spelled('missing', 'error')} refuses.",
        )
