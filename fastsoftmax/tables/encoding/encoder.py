"""What a model has learnt of its table's columns, and the features that it makes of them."""

import functools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.wording import first_few
from fastsoftmax.tables.encoding.layout import Role
from fastsoftmax.tables.encoding.table import Table
from fastsoftmax.tables.encoding.texts import Category, FreeText

# With a smaller share of its values stored, CSR is the smaller and the faster.
_SPARSE_SHARE = 0.25


@dataclass
class Irregularities:
    """Counts of cells, by column title."""

    gaps: Counter[str] = field(default_factory=Counter)
    unseen: Counter[str] = field(default_factory=Counter)

    def sentences(self) -> list[str]:
        kinds = {
            "Gaps filled with the training mean": +self.gaps,
            "Cells with a level not seen in training, counted as none": +self.unseen,
        }
        return [f"{kind}: {tallied(counts)}." for kind, counts in kinds.items() if counts]


def tallied(counts: Counter[str]) -> str:
    """The total, and the columns with the most."""
    parts = [f"{count:,} in {title!r}" for title, count in counts.most_common()]
    return parts[0] if len(parts) == 1 else f"{counts.total():,} ({first_few(parts)})"


@dataclass(frozen=True, eq=False)
class Encoder:
    """The features are the numeric columns, then the indicators of gaps, then those of each text in turn.

    `names` are those of the columns used, and `layout` has a role for every column of the training table.
    `means` has an entry for each numeric column, and `flagged` the places among those that have an indicator.
    `texts` has the other columns, by their place among all that are used.
    """

    names: tuple[str, ...] | None
    layout: tuple[Role, ...]
    means: Array
    flagged: tuple[int, ...]
    texts: Mapping[int, Category | FreeText]
    fills_gaps: bool

    @classmethod
    def learn(
        cls,
        table: Table,
        weights: Array,
        *,
        names: tuple[str, ...] | None,
        layout: Sequence[Role],
        free_text: Collection[int],
        fills_gaps: bool,
    ) -> Self:
        """Rows of weight 0 are not looked at."""
        rows, shares = weights > 0, weights / weights.sum()
        means, flagged = np.einsum("r,rc->c", shares, table.numbers), []
        for place in np.flatnonzero(np.isnan(means)).tolist():
            known = rows & ~np.isnan(values := table.numbers[:, place])
            means[place] = np.average(values[known], weights=shares[known]) if known.any() else 0
            if (known != rows).any():
                flagged.append(place)
        texts = {
            at: (FreeText if at in free_text else Category).learn(table.texts[at].take(rows))
            for at in sorted(table.texts)
        }
        return cls(names, tuple(layout), means, tuple(flagged), texts, fills_gaps)

    @property
    def width(self) -> int:
        return len(self.means) + len(self.texts)

    @property
    def is_plain(self) -> bool:
        """Whether the features are just the columns."""
        return not (self.flagged or self.texts)

    @functools.cached_property
    def titles(self) -> tuple[str, ...]:
        """The columns' names, or else their numbers in the training table."""
        numbers = (number for number, role in enumerate(self.layout, 1) if role == Role.FEATURE)
        return self.names or tuple(f"column {number}" for number in numbers)

    @functools.cached_property
    def numeric_titles(self) -> list[str]:
        return [title for at, title in enumerate(self.titles) if at not in self.texts]

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        if self.is_plain:
            return self.names
        indicators = [f"{self.numeric_titles[place]} is missing" for place in self.flagged]
        others = (name for at, text in self.texts.items() for name in text.feature_names(self.titles[at]))
        return *self.numeric_titles, *indicators, *others

    @property
    def category_features(self) -> list[range]:
        found, first = [], len(self.means) + len(self.flagged)
        for text in self.texts.values():
            end = first + len(text.feature_names(""))
            if isinstance(text, Category):
                found.append(range(first, end))
            first = end
        return found

    def encode(self, table: Table, seen: Irregularities) -> Any:
        """X, which is the table's own array if there is nothing to change. `seen` is added to."""
        numbers, gaps = table.numbers, np.isnan(table.numbers)
        if gaps.any():
            seen.gaps.update(dict(zip(self.numeric_titles, gaps.sum(axis=0).tolist(), strict=True)))
            numbers = np.where(gaps, self.means.astype(numbers.dtype), numbers)
        if self.flagged:
            numbers = np.hstack([numbers, gaps[:, self.flagged]])
        if not self.texts:
            return numbers
        from scipy import sparse

        parts = [sparse.csr_array(numbers)]
        for at, text in self.texts.items():
            parts.append(text.encode(table.texts[at]))
            if isinstance(text, Category):
                seen.unseen[self.titles[at]] += len(numbers) - parts[-1].nnz
        X = sparse.hstack(parts, format="csr", dtype=numbers.dtype)
        free = any(isinstance(text, FreeText) for text in self.texts.values())
        return X if free or self.width < _SPARSE_SHARE * X.shape[1] else X.toarray()

    def refuse_for(self, purpose: str) -> None:
        """Raise if what is asked for would need more than the weights."""
        if not self.is_plain:
            gaps = [f"gaps in {self.numeric_titles[place]!r}" for place in self.flagged]
            kinds = {Category: "the category", FreeText: "the free text"}
            parts = [f"{kinds[type(text)]} {self.titles[at]!r}" for at, text in self.texts.items()] + gaps
            raise ValueError(f"The model encodes {first_few(parts)}, {purpose}")
