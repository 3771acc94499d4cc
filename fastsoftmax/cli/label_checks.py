"""Signs that the labels are not what the user takes them for."""

import unicodedata
from collections import defaultdict

import numpy as np

from fastsoftmax.cli.labels import texts
from fastsoftmax.cli.survey import FEWEST_ROWS, Survey, words_of
from fastsoftmax.files.faults import listing, quote
from fastsoftmax.kernels.operands.layout import Array

_LABEL_WORDS = {"class", "classes", "label", "labels", "target", "species", "outcome", "diagnosis", "variety"}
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
        "Name the column of classes with --label, or give a file of them with --labels."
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


def _likely_label(survey: Survey, by_name_only: bool) -> int | None:
    named = [place for place in range(survey.table.width) if _is_label_named(survey.name(place))]
    found = next((place for place in named if _levels(survey, place)), None)
    if found is not None or by_name_only:
        return found
    others = dict.fromkeys([0, *survey.table.texts, survey.table.width - 1])
    return next((place for place in others if 0 < _levels(survey, place) <= _MOST_CLASSES), None)


def doubt_last_column(survey: Survey, y: Array, name: str | None) -> tuple[str | None, str | None]:
    """A refusal and a warning, either of which may be None, for a label that was taken for being last."""
    distinct, counts = np.unique(y, return_counts=True)
    varied, is_named = too_varied(len(distinct), len(y), name), _is_label_named(name)
    parsed = [survey.origin.parse(text) for text in texts(distinct)]
    surely, perhaps = bool(varied) or (len(distinct) == 1 and not is_named), False
    if None not in parsed and not is_named:
        values, many = np.array(parsed), len(distinct) > _FEW_CLASSES
        fractional = len(values) > 2 and bool((values % 1 != 0).any())
        surely |= many and (fractional or bool(np.median(counts) <= _FEW_ROWS))
        are_codes = values.min() in (0, 1) and np.ptp(values) < 2 * len(values)
        before = survey.table.numbers[:, -1:]
        like_neighbour = bool(before.size) and (before.min(), before.max()) == (values.min(), values.max())
        are_years = _YEARS[0] <= values.min() and values.max() <= _YEARS[1]
        perhaps = fractional or are_years or (many and (like_neighbour or not are_codes))
    found = _likely_label(survey, by_name_only=not surely)
    if found is None and perhaps and 0 in survey.table.texts and 0 < _levels(survey, 0) <= _MOST_CLASSES:
        found = 0
    last = "The last column" if name is None else f"The last column, {quote(name)},"
    if found is None:
        doubt = f"{last} is the label, but looks like a measurement. Name another with --label."
        return varied, doubt if surely and len(distinct) > 1 else None
    other, option = survey.title(found), f"--label {survey.key(found)}"
    if surely or perhaps:
        return (
            f"{last} does not look like the label ({len(distinct):,} different values in {len(y):,} rows, "
            f"such as {quote(texts(y[:1])[0])}), but {other} does. Give {option}, or name the last column "
            "with --label."
        ), None
    return (
        None,
        None if is_named else f"{last} is the label, and {other} a feature. If that is wrong, give {option}.",
    )


def _loosely(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".")


def doubt_classes(classes: Array, counts: Array) -> list[str]:
    """Warnings of labels that may be mistyped."""
    alike = defaultdict(list)
    for label in texts(classes):
        alike[_loosely(label)].append(label)
    # Two forms of one accent look the same, so they are spelled out.
    twins = [" and ".join(map(ascii, labels)) for labels in alike.values() if len(labels) > 1]
    doubts = []
    if twins:
        doubts.append(
            "These labels differ only by case, Unicode form or a full stop, but count as different classes: "
            f"{'; '.join(twins[:10])}{'; and more' * (len(twins) > 10)}."
        )
    if lone := texts(classes[counts == 1]):
        kind = "The class {} has" if len(lone) == 1 else "The classes {} each have"
        doubts.append(f"{kind.format(listing(lone))} only one row. Look for a mistyped label.")
    return doubts
