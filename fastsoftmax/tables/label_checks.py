"""Signs that the labels are not what the user takes them for."""

import enum
import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from fastsoftmax.data.labels import looks_measured
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.spelling import spelled
from fastsoftmax.support.wording import counted, first_few, texts
from fastsoftmax.tables.readers.faults import listing, quote
from fastsoftmax.tables.readers.records import Data
from fastsoftmax.tables.survey import FEWEST_ROWS, Survey, words_of

_LABEL_WORDS = {
    "class",
    "classes",
    "label",
    "labels",
    "target",
    "species",
    "outcome",
    "diagnosis",
    "variety",
    "survived",
    "churn",
}
# Labels this varied are measurements or identifiers, whatever the other columns are.
_MOST_DISTINCT = 0.8
# So many numbers may be measurements. They surely are if the usual one has no more rows than this.
_FEW_CLASSES, _FEW_ROWS = 10, 3
_MOST_CLASSES = 100
_YEARS = 1900, 2100


def too_varied(classes: int, rows: int, column: str | None) -> str | None:
    if rows < FEWEST_ROWS or classes <= _MOST_DISTINCT * rows:
        return None
    source = "The labels have" if column is None else f"The label column {column!r} has"
    return (
        f"{source} {classes:,} different values in {rows:,} rows, like an identifier or a measurement. "
        f"Name the column of classes with {spelled('label')}, or give a file of them "
        f"with {spelled('labels')}."
    )


def _number_or_none(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def refuse_measurements(classes: Array, rows: int, data: Data) -> None:
    """As `fastsoftmax.train` does, but a file's labels may be numbers written as text."""
    parse = _number_or_none if data.origin is None else data.origin.parse
    parsed = classes.tolist() if classes.dtype.kind == "f" else map(parse, texts(classes))
    # A word among them, such as NA, does not make the numbers classes.
    numbers = np.unique([each for each in parsed if each is not None and math.isfinite(each)])
    if 2 * len(numbers) > len(classes) and looks_measured(numbers, rows):
        source = "The labels have" if data.label_name is None else f"The label column {data.label_name!r} has"
        raise ValueError(
            f"{source} {len(numbers):,} different numbers from {numbers[0]:g} to {numbers[-1]:g} in {rows:,} "
            "rows, like measurements or proportions, and each would become a class. Name the column of "
            f"classes with {spelled('label')}. Proportions are soft targets, which fastsoftmax.train takes "
            f"in Python. If these are the classes, add {spelled('fractional_labels', True)}."
        )


def _is_label_named(name: str | None) -> bool:
    return bool(words_of(name or "") & _LABEL_WORDS)


def _levels(survey: Survey, place: int) -> int:
    """How many classes a column would give, or 0 if it could not be the label."""
    if place in survey.table.texts:
        count = len(survey.table.texts[place].levels)
    else:
        values = survey.table.numbers[:, survey.table.numeric[place]]
        count = 0 if (values % 1 != 0).any() else len(np.unique(values))
    fits = 1 < count <= len(survey.table.numbers) / 2 and place not in survey.origin.asked
    return count if fits else 0


class _Look(enum.IntEnum):
    """How much some labels look like a measurement."""

    NOT = 0
    PERHAPS = 1
    SURELY = 2


def _look_of(survey: Survey, y: Array, name: str | None) -> _Look:
    distinct, counts = np.unique(y, return_counts=True)
    if too_varied(len(distinct), len(y), name):
        return _Look.SURELY
    parsed = [survey.origin.parse(text) for text in texts(distinct)]
    if None in parsed or _is_label_named(name):
        return _Look.NOT
    values, many, before = np.array(parsed), len(distinct) > _FEW_CLASSES, survey.table.numbers[:, -1:]
    fractional = len(values) > 2 and (values % 1 != 0).any()
    if len(values) == 1 or (many and (fractional or np.median(counts) <= _FEW_ROWS)):
        return _Look.SURELY
    are_codes = values.min() in (0, 1) and np.ptp(values) < 2 * len(values)
    like_neighbour = before.size and (before.min(), before.max()) == (values.min(), values.max())
    are_years = _YEARS[0] <= values.min() and values.max() <= _YEARS[1]
    return (
        _Look.PERHAPS
        if fractional or are_years or (many and (like_neighbour or not are_codes))
        else _Look.NOT
    )


def _likely_label(survey: Survey, look: _Look, y: Array) -> int | None:
    """Another column. The more the last looks like a measurement, the less it takes."""
    named = [place for place in range(survey.table.width) if _is_label_named(survey.name(place))]
    if named := [place for place in named if _levels(survey, place)]:
        return min(named, key=lambda place: len(words_of(survey.name(place)) - _LABEL_WORDS))
    categories = list(survey.table.texts)
    if look == _Look.SURELY:
        others = [0, *categories, survey.table.width - 1]
    elif look == _Look.PERHAPS or (
        categories == [0] and survey.names is None and survey.origin.parse(str(y[0])) is not None
    ):
        others = [0] if 0 in categories else []
    else:
        others = []
    return next((place for place in others if 0 < _levels(survey, place) <= _MOST_CLASSES), None)


def doubt_last_column(survey: Survey, y: Array, name: str | None) -> str | None:
    """For a label that was taken for being last, return a refusal, or add to the survey's doubts."""
    look, classes = _look_of(survey, y, name), len(np.unique(y))
    last = "The last column" if name is None else f"The last column, {quote(name)},"
    if (found := _likely_label(survey, look, y)) is None:
        if look == _Look.SURELY and classes > 1:
            survey.doubts.append(
                f"{last} is the label, but looks like a measurement. Name another with {spelled('label')}."
            )
        return too_varied(classes, len(y), name)
    other, option = survey.title(found), spelled("label", survey.key(found))
    if look:
        return (
            f"{last} does not look like the label ({counted(classes, 'value')} in {len(y):,} rows, such as "
            f"{quote(texts(y[:1])[0])}), but {other} does. Give {option}, or name the last column with "
            f"{spelled('label')}."
        )
    if not _is_label_named(name):
        words = words_of(survey.name(found))
        if words and words <= _LABEL_WORDS:
            return (
                f"{last} would be the label, but {other} is named like one. Give {option}, or name the last "
                f"column with {spelled('label')}."
            )
        survey.doubts.append(f"{last} is the label, and {other} a feature. If that is wrong, give {option}.")
    return None


def doubt_copies(survey: Survey, y: Array) -> None:
    """Add to the survey's doubts each feature that is the label under other names."""
    _, firsts, codes = np.unique(y, return_index=True, return_inverse=True)
    if len(y) < FEWEST_ROWS or len(firsts) < 2:
        return
    numbers, some = survey.table.numbers, np.s_[:: len(y) // FEWEST_ROWS]
    suspect = (numbers[some] == numbers[firsts[codes[some]]]).all(axis=0)
    columns = {place: numbers[:, at] for place, at in survey.table.numeric.items() if suspect[at]}
    for place, values in (
        columns | {place: text.codes for place, text in survey.table.texts.items()}
    ).items():
        if len(np.unique(values[firsts])) == len(firsts) and (values == values[firsts[codes]]).all():
            survey.doubt(place, "it is a copy of the label")


def _loosely(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")


def twins_among(names: Iterable[str]) -> str:
    """Those that differ only by case, Unicode form or a full stop, for a message."""
    alike = defaultdict(list)
    for name in names:
        alike[_loosely(name)].append(name)
    # Two forms of one accent look the same, so they are spelled out.
    return first_few((" and ".join(map(ascii, each)) for each in alike.values() if len(each) > 1), "; ")


def doubt_classes(classes: Array, counts: Array) -> list[str]:
    """Warnings of labels that may be mistyped."""
    doubts = []
    if twins := twins_among(texts(classes)):
        doubts.append(
            "These labels differ only by case, Unicode form or a full stop, but count as different classes: "
            f"{twins}."
        )
    if lone := texts(classes[counts == 1]):
        kind = "The class {} has" if len(lone) == 1 else "The classes {} each have"
        doubts.append(f"{kind.format(listing(lone))} only one row. Look for a mistyped label.")
    return doubts
