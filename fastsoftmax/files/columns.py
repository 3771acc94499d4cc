"""Decide which of a table's columns are the features, the label and the weight."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from fastsoftmax.files.faults import listing, quote
from fastsoftmax.files.records import Request


class NoSuchColumnError(ValueError):
    """An option names a column that the file does not have, or that another option has taken."""


class Columns(NamedTuple):
    """Positions in the file, counted from 0. `names` has every position, or is None without a header."""

    features: list[int]
    label: int | None
    weight: int | None
    names: Sequence[str] | None

    @property
    def numeric(self) -> list[int]:
        """The features, then the weight."""
        return self.features if self.weight is None else [*self.features, self.weight]

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        return None if self.names is None else tuple(self.names[column] for column in self.features)

    @property
    def label_name(self) -> str | None:
        return None if self.names is None or self.label is None else self.names[self.label]

    def describe(self, column: int) -> str:
        name = f" ({quote(self.names[column])})" if self.names and self.names[column] else ""
        return f"column {column + 1}{name}"


def choose_columns(
    path: Path,
    request: Request,
    present: Sequence[int],
    names: Sequence[str] | None,
    widths: Mapping[int, int] | None = None,
) -> Columns:
    """Give the present columns their roles. `widths` counts the features in columns that hold lists."""
    table = _Table(path, present, names)
    taken = {table.find(key, "--drop") for key in request.drop}
    label = weight = None
    if request.weight is not None:
        weight = table.claim(request.weight, "--weight", taken)
    if request.label is not None and (request.labelled or table.matches(request.label)):
        label = table.claim(request.label, "--label", taken)
    free = [column for column in present if column not in taken]

    by_name = None
    if names is not None and request.feature_names is not None:
        by_name = table.find_features(request.feature_names, taken)
        free = sorted(set(free) - set(by_name))
    if request.labelled and label is None:
        if not free:
            raise ValueError(f"{path} has no column left for the label. Add one, or give --labels FILE.")
        label = free.pop()

    features = free if by_name is None else by_name
    if by_name is None and request.feature_count is not None:
        counts = [(widths or {}).get(column, 1) for column in features]
        if label is None and counts[-1:] == [1] and sum(counts) == request.feature_count + 1:
            features.pop()
        else:
            check_feature_count(path, sum(counts), request)
    if not features:
        raise ValueError(f"{path} has no feature columns. Separate columns by commas, semicolons or tabs.")
    table.check_names(features)
    return Columns(features, label if request.labelled else None, weight, names)


def check_feature_count(path: Path | str, found: int, request: Request) -> None:
    if request.feature_count not in (None, found):
        raise ValueError(f"{path} has {found:,} features, but the model has {request.feature_count:,}.")


class _Table:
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
            raise ValueError(f"{self.path} has several columns named {quote(key)}. Give {option} a number.")
        if not columns:
            known = f"Its columns are {listing(list(self.named))}" if self.named else "It has no header"
            raise NoSuchColumnError(
                f"{self.path} has no column {quote(key)} for {option}. {known}; numbers from 1 to "
                f"{max(map(int, self.numbered), default=0)} select columns by position."
            )
        return columns[0]

    def claim(self, key: str, option: str, taken: set[int]) -> int:
        column = self.find(key, option)
        if column in taken:
            raise NoSuchColumnError(
                f"{self.path}: column {quote(key)} is given to {option} and to another option."
            )
        taken.add(column)
        return column

    def find_features(self, wanted: Sequence[str], taken: set[int]) -> list[int]:
        found = {name: [c for c in self.named.get(name, ()) if c not in taken] for name in wanted}
        if missing := [name for name in wanted if not found[name]]:
            raise ValueError(f"{self.path} lacks features that the model needs: {listing(missing)}.")
        return [column for name in wanted for column in found[name]]

    def check_names(self, features: list[int]) -> None:
        """A model finds its features by name, so each needs one of its own."""
        if self.names is None:
            return
        seen: dict[str, int] = {}
        for column in features:
            name = self.names[column]
            if name in ("", "Unnamed: 0"):
                raise ValueError(
                    f"{self.path}: column {column + 1} has no name, like a column of row numbers. Name it, "
                    f"or leave it out with --drop {column + 1}."
                )
            if seen.setdefault(name, column) != column:
                raise ValueError(
                    f"{self.path}: columns {seen[name] + 1} and {column + 1} are both named {quote(name)}. "
                    f"Rename one, or leave it out with --drop {column + 1}."
                )
