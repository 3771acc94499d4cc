"""What a model has learnt of its table's columns, and the features that it makes of them."""

import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.wording import first_few
from fastsoftmax.tables.encoding.codes import Code, find_codes
from fastsoftmax.tables.encoding.layout import Role
from fastsoftmax.tables.encoding.table import Coded, Table
from fastsoftmax.tables.encoding.texts import Category, FreeText

# With a smaller share of its values stored, CSR is the smaller and the faster.
_SPARSE_SHARE = 0.25
_BLOCK_CELLS = 1 << 18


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
    """The features are the numeric columns, the indicators of gaps and of codes, then each text's in turn.

    `names` are those of the columns used, and `layout` has a role for every column of the training table.
    `means` has an entry for each numeric column. `flagged` has the places among those whose gaps have an
    indicator, and `codes` the missing-value codes. `texts` has the other columns, by
    their place among all that are used.
    """

    names: tuple[str, ...] | None
    layout: tuple[Role, ...]
    means: Array
    flagged: tuple[int, ...]
    texts: Mapping[int, Category | FreeText]
    fills_gaps: bool
    codes: tuple[Code, ...] = ()

    @classmethod
    def learn(
        cls,
        table: Table,
        weights: Array,
        *,
        names: tuple[str, ...] | None,
        layout: Sequence[Role],
        free_text: Collection[int],
        kept_whole: Collection[int] = (),
        fills_gaps: bool,
    ) -> Self:
        """Rows of weight 0 are not looked at. The columns that are `kept_whole` have no codes."""
        rows, shares, numeric = weights > 0, weights / weights.sum(), list(table.numeric)
        codes = [code for code in find_codes(table.numbers, rows) if numeric[code.place] not in kept_whole]
        means, flagged, codes_of = np.einsum("r,rc->c", shares, table.numbers), [], defaultdict(list)
        for code in codes:
            means[code.place] = np.nan
            codes_of[code.place].append(code)
        for place in np.flatnonzero(np.isnan(means)).tolist():
            gaps = np.isnan(values := table.numbers[:, place].copy())
            known = rows & ~np.any([gaps, *(code.matches(values) for code in codes_of[place])], axis=0)
            means[place] = np.average(values[known], weights=shares[known]) if known.any() else 0
            if gaps[rows].any():
                flagged.append(place)
        texts = {
            at: (FreeText if at in free_text else Category).learn(table.texts[at].take(rows))
            for at in sorted(table.texts)
        }
        return cls(names, tuple(layout), means, tuple(flagged), texts, fills_gaps, tuple(codes))

    @property
    def width(self) -> int:
        return len(self.means) + len(self.texts)

    @property
    def is_plain(self) -> bool:
        """Whether the features are just the columns."""
        return not (self.flagged or self.codes or self.texts)

    @functools.cached_property
    def titles(self) -> tuple[str, ...]:
        """The columns' names, or else their numbers in the training table."""
        numbers = (number for number, role in enumerate(self.layout, 1) if role == Role.FEATURE)
        return self.names or tuple(f"column {number}" for number in numbers)

    @functools.cached_property
    def numeric(self) -> list[int]:
        """The places of the numeric columns among all that are used."""
        return [at for at in range(self.width) if at not in self.texts]

    @functools.cached_property
    def numeric_titles(self) -> list[str]:
        return [self.titles[at] for at in self.numeric]

    @functools.cached_property
    def spans(self) -> dict[int, range]:
        """Each text's features."""
        first = len(self.means) + len(self.flagged) + len(self.codes)
        ends = itertools.accumulate((text.size for text in self.texts.values()), initial=first)
        return dict(zip(self.texts, itertools.starmap(range, itertools.pairwise(ends)), strict=True))

    @property
    def feature_columns(self) -> list[int]:
        """The column that each feature comes from."""
        indicated = [self.numeric[place] for place in (*self.flagged, *(code.place for code in self.codes))]
        return [*self.numeric, *indicated, *(at for at, span in self.spans.items() for _ in span)]

    @property
    def feature_names(self) -> tuple[str, ...] | None:
        if self.is_plain:
            return self.names
        gaps = [f"{self.numeric_titles[place]} is missing" for place in self.flagged]
        codes = [f"{self.numeric_titles[code.place]} is {code.spelling}" for code in self.codes]
        others = (name for at, text in self.texts.items() for name in text.feature_names(self.titles[at]))
        return *self.numeric_titles, *gaps, *codes, *others

    @property
    def category_features(self) -> list[range]:
        return [span for at, span in self.spans.items() if isinstance(self.texts[at], Category)]

    def encode(self, table: Table, seen: Irregularities) -> Any:
        """X, which is the table's own array if there is nothing to change. `seen` is added to."""
        return self.beside_texts(self.filled(table.numbers, seen), table.texts, seen)

    def filled(self, numbers: Array, seen: Irregularities) -> Array:
        """The numeric columns with the means for gaps and codes, and then the indicators."""
        gaps, count = np.isnan(numbers), len(self.means)
        if has_gaps := gaps.any():
            seen.gaps.update(dict(zip(self.numeric_titles, gaps.sum(axis=0).tolist(), strict=True)))
        if not (has_gaps or self.flagged or self.codes):
            return numbers
        matches = [code.matches(numbers[:, code.place]) for code in self.codes]
        filled = np.column_stack([numbers, gaps[:, list(self.flagged)], *matches])
        for code, rows in zip(self.codes, matches, strict=True):
            gaps[:, code.place] |= rows
        np.copyto(filled[:, :count], self.means, where=gaps)
        return filled

    def beside_texts(self, filled: Array, texts: Mapping[int, Coded], seen: Irregularities) -> Any:
        """X, from what `filled` gives."""
        if not self.texts:
            return filled
        from scipy import sparse

        categories = {at: text for at, text in self.texts.items() if isinstance(text, Category)}
        places = {at: text.places(texts[at]) for at, text in categories.items()}
        seen.unseen.update({self.titles[at]: int(np.count_nonzero(each < 0)) for at, each in places.items()})
        shape = len(filled), max(span.stop for span in self.spans.values())
        X = _one_hot(filled, [(self.spans[at].start, each) for at, each in places.items()], shape)
        for at, text in self.texts.items():
            if isinstance(text, FreeText):
                terms = text.encode(texts[at]).astype(filled.dtype)
                X += sparse.csr_array((terms.data, terms.indices + self.spans[at].start, terms.indptr), shape)
        return (
            X if len(categories) < len(self.texts) or self.width < _SPARSE_SHARE * shape[1] else X.toarray()
        )

    def refuse_for(self, purpose: str) -> None:
        """Raise if what is asked for would need more than the weights."""
        if not self.is_plain:
            places = dict.fromkeys([*self.flagged, *(code.place for code in self.codes)])
            gaps = [f"gaps in {self.numeric_titles[place]!r}" for place in places]
            kinds = {Category: "the category", FreeText: "the free text"}
            parts = [f"{kinds[type(text)]} {self.titles[at]!r}" for at, text in self.texts.items()] + gaps
            raise ValueError(f"The model encodes {first_few(parts)}, {purpose}")


def _one_hot(dense: Array, categories: list[tuple[int, Array]], shape: tuple[int, int]) -> Any:
    """CSR rows: the dense columns, then for each category a 1 at its first feature plus the row's place.

    A place of -1 sets no feature.
    """
    from scipy import sparse

    rows, count = shape[0], dense.shape[1]
    blocks, step = [], max(1, _BLOCK_CELLS // (count + len(categories) + 1))
    for first in range(0, max(rows, 1), step):  # room for every cell at once would be several times X
        some = slice(first, first + step)
        values = np.column_stack([dense[some], *(places[some] >= 0 for _, places in categories)])
        columns = np.empty(values.shape, np.int32)
        columns[:, :count] = np.arange(count)
        for slot, (start, places) in enumerate(categories, count):
            columns[:, slot] = start + places[some]
        stored = values != 0
        starts = np.append(0, np.cumsum(stored.sum(axis=1))).astype(np.int32)
        blocks.append(sparse.csr_array((values[stored], columns[stored], starts), (len(values), shape[1])))
    return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")
