"""Decide which of a table's columns are the features, the label and the weight."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from fastsoftmax.support.spelling import spelled
from fastsoftmax.tables.encoding.layout import Role, match_layout
from fastsoftmax.tables.readers.faults import listing, quote
from fastsoftmax.tables.readers.records import Request

# pandas writes its index under the first, and reads that back under the second.
NO_NAMES = ("", "Unnamed: 0")
UNNAMED = re.compile(r"(Unnamed: \d+)?")


class NoSuchColumnError(ValueError):
    """An option names a column that the file does not have, or that another option has taken."""


@dataclass(frozen=True)
class Columns:
    """Positions in the file, counted from 0. `names` has every position, or is None without a header.

    `widths` counts the features in columns that hold lists. `asked` has the option that named a feature.
    `unused_index` is not counted as part of the table.
    """

    present: Sequence[int]
    features: list[int]
    label: int | None
    weight: int | None
    carried: int | None
    names: Sequence[str] | None
    widths: Mapping[int, int]
    asked: Mapping[int, str]
    unused_index: Collection[int]

    @cached_property
    def places(self) -> dict[int, int]:
        """From a column to its first place among the features."""
        starts = accumulate((self.widths.get(column, 1) for column in self.features), initial=0)
        return dict(zip(self.features, starts, strict=False))

    @cached_property
    def feature_names(self) -> tuple[str, ...] | None:
        if (names := self.names) is None:
            return None
        return tuple(
            f"{names[column]}[{entry}]" if column in self.widths else names[column]
            for column in self.features
            for entry in range(self.widths.get(column, 1))
        )

    @property
    def label_name(self) -> str | None:
        return None if self.names is None or self.label is None else self.names[self.label]

    @property
    def layout(self) -> list[Role]:
        roles = dict.fromkeys(self.features, Role.FEATURE) | {self.label: Role.LABEL}
        return [
            roles.get(column, Role.DROPPED)
            for column in self.present
            if column not in self.unused_index
            for _ in range(self.widths.get(column, 1))
        ]

    def describe(self, column: int) -> str:
        return describe(column + 1, self.names[column] if self.names else "")

    def key(self, column: int) -> str:
        """A column as it is safe to type in an option."""
        return self.names[column] if self.names and self.names[column].isidentifier() else str(column + 1)


def describe(number: int, name: str) -> str:
    return f"column {number} ({quote(name)})" if name else f"column {number}"


def choose_columns(
    path: Path,
    request: Request,
    present: Sequence[int],
    names: Sequence[str] | None,
    widths: Mapping[int, int] | None = None,
    index: Collection[int] = (),
) -> Columns:
    """Give the present columns their roles. Those of a data frame's `index` get one only by name."""
    table, widths = _Lookup(path, present, names), widths or {}
    taken = {table.find(key, "drop") for key in request.drop}
    label = weight = None
    if request.weight is not None:
        weight = table.claim(request.weight, "weight", taken)
    if request.label is not None and (request.labelled or table.matches(request.label)):
        label = table.claim(request.label, "label", taken)
    carried = None if request.id is None else table.find(request.id, "id")
    asked = dict.fromkeys([table.claim(key, "keep", set(taken)) for key in request.keep], "keep")
    named = set(taken)
    for option, keys in (("category", request.category), ("text", request.text)):
        asked |= {table.claim(key, option, named): option for key in dict.fromkeys(keys)}
    if lists := widths.keys() & {weight, carried, *(named - taken)}:
        raise ValueError(f"{path}: column {min(lists) + 1} holds lists, so it can only be features.")
    index = set(index) - set(asked)
    shown = [column for column in present if column not in index]
    free = [column for column in shown if column not in taken and column != carried]

    features = None
    if names is not None and request.feature_names is not None:
        features = table.find_features(request.feature_names, taken)
    elif request.encoder is not None and not widths:
        advice = f"Leave those out, with {spelled('drop')} or {spelled('id')}."
        match = match_layout(request.encoder.layout, shown, free, label, request.labelled, advice)
        features, label = match or (None, label)
    if request.labelled and label is None:
        if not (left := set(free) - {*(features or ()), *asked}):
            raise ValueError(
                f"{path} has no column left for the label. Add one, or give {spelled('labels', 'FILE')}."
            )
        label = max(left)

    if features is None:
        features = [column for column in free if column != label]
        counts = [widths.get(column, 1) for column in features]
        if label is None and counts[-1:] == [1] and sum(counts) - 1 == request.feature_count:
            features.pop()
        else:
            check_feature_count(path, sum(counts), request)
    if request.is_labels and features:
        raise ValueError(f"{path} has {len(shown):,} columns, but a file of labels needs one.")
    if not (features or request.is_labels):
        raise ValueError(
            f"{path} has no feature columns. Give the mark between columns with {spelled('separator')}."
        )
    if names is not None and not request.survey:
        allowed = request.feature_names or ()
        if faults := name_faults([column + 1 for column in features], [names[c] for c in features], allowed):
            raise ValueError(f"{path}: {next(iter(faults.values()))}")
    label = label if request.labelled else None
    return Columns(
        present, features, label, weight, carried, names, widths, asked, index - {*features, label}
    )


def name_faults(
    numbers: Sequence[int], names: Sequence[str], allowed: Collection[str] = ()
) -> dict[int, str]:
    """By column number. A model finds its features by name, so each needs one of its own."""
    seen: dict[str, int] = {}
    faults = {}
    for number, name in zip(numbers, names, strict=True):
        drop = f"or leave it out with {spelled('drop', number)}."
        if name in NO_NAMES and name not in allowed:
            faults[number] = f"column {number} has no name. Name it, {drop}"
        elif seen.setdefault(name, number) != number:
            faults[number] = (
                f"columns {seen[name]} and {number} are both named {quote(name)}. Rename one, {drop}"
            )
    return faults


def check_feature_count(path: Path | str, found: int, request: Request) -> None:
    if request.feature_count not in (None, found):
        raise ValueError(f"{path} has {found:,} features, but the model has {request.feature_count:,}.")


class _Lookup:
    """Look columns up by name, or by number from 1."""

    def __init__(self, path: Path, present: Sequence[int], names: Sequence[str] | None) -> None:
        self.path, self.names = path, names
        self.numbered = {str(column + 1): [column] for column in present}
        self.named: dict[str, list[int]] = defaultdict(list)
        if names is not None:
            for column in present:
                self.named[names[column]].append(column)

    def matches(self, key: str) -> list[int]:
        return self.named.get(key) or self.numbered.get(key, [])

    def find(self, key: str, option: str) -> int:
        columns = self.matches(key)
        if len(columns) > 1:
            raise ValueError(
                f"{self.path} has several columns named {quote(key)}. Give {spelled(option)} a number."
            )
        if not columns:
            known = f"Its columns are {listing(list(self.named))}" if self.named else "It has no header"
            raise NoSuchColumnError(
                f"{self.path} has no column {quote(key)} for {spelled(option)}. {known}; numbers from 1 to "
                f"{max(map(int, self.numbered), default=0)} select columns by position."
            )
        return columns[0]

    def claim(self, key: str, option: str, taken: set[int]) -> int:
        column = self.find(key, option)
        if column in taken:
            raise NoSuchColumnError(
                f"{self.path}: column {quote(key)} is given to {spelled(option)} and to another option."
            )
        taken.add(column)
        return column

    def find_features(self, wanted: Sequence[str], taken: set[int]) -> list[int]:
        found = {name: [c for c in self.named.get(name, ()) if c not in taken] for name in wanted}
        if missing := [name for name in wanted if not found[name]]:
            raise ValueError(f"{self.path} lacks features that the model needs: {listing(missing)}.")
        return [column for name in wanted for column in found[name]]
