"""The two readings of a column of text: as a category, or as free text."""

import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.extras import require
from fastsoftmax.tables.encoding.table import Coded, text_of

# Stored models rest on these, so they do not follow the library's defaults.
_TF_IDF = {"ngram_range": (1, 2), "lowercase": True, "token_pattern": r"(?u)\b\w\w+\b", "norm": "l2"}


def _value(level: str) -> Hashable:
    """What is left of a level in a data frame, which reads 007 as 7 and TRUE as True."""
    if level.lower() in ("true", "false"):
        return level.lower()
    for kind in (int, float):
        try:
            return number if math.isfinite(number := kind(level)) and "_" not in level else level
        except (ValueError, OverflowError):
            pass
    return level


@dataclass(frozen=True)
class Category:
    """One feature for each level. The empty level stands for gaps."""

    levels: list[str]

    @classmethod
    def learn(cls, column: Coded) -> Self:
        return cls(sorted(set(map(text_of, column.levels))))

    def feature_names(self, title: str) -> list[str]:
        return [f"{title}={level}" if level else f"{title} is missing" for level in self.levels]

    @functools.cached_property
    def _places(self) -> tuple[dict[str, int], dict[Hashable, int]]:
        by_value: dict[Hashable, int] = {}
        for place, value in enumerate(map(_value, self.levels)):
            by_value[value] = -1 if value in by_value else place
        by_text = {level: place for place, level in enumerate(self.levels)}
        if "None" in by_text:  # pandas reads that as a gap
            by_text.setdefault("", by_text["None"])
        return by_text, by_value

    def places(self, column: Coded) -> Array:
        """Each row's place among the levels, or -1."""
        by_text, by_value = self._places
        texts = map(text_of, column.levels)
        found = [by_text[text] if text in by_text else by_value.get(_value(text), -1) for text in texts]
        return np.array(found, np.int32)[column.codes]

    def encode(self, column: Coded) -> Any:
        """CSR rows. That of a level which training never saw is empty."""
        from scipy import sparse

        places = self.places(column)
        starts = np.append(0, np.cumsum(places >= 0))
        shape = len(places), len(self.levels)
        return sparse.csr_array((np.ones(starts[-1]), places[places >= 0], starts), shape=shape)


def _vectorizer(**options: Any) -> Any:
    return require("sklearn.feature_extraction.text", "sklearn").TfidfVectorizer(**_TF_IDF, **options)


@dataclass(frozen=True)
class FreeText:
    """TF-IDF of words and pairs of words, in rows of length 1."""

    terms: list[str]
    idf: list[float]

    @classmethod
    def learn(cls, column: Coded) -> Self:
        """With no word in any row, there are no terms."""
        vectorizer, texts = _vectorizer(), column.map(text_of)
        if not any(map(vectorizer.build_analyzer(), texts.levels)):
            return cls([], [])
        vectorizer.fit(texts.cells())
        return cls(vectorizer.get_feature_names_out().tolist(), vectorizer.idf_.tolist())

    def feature_names(self, title: str) -> list[str]:
        return [f"{title}: {term}" for term in self.terms]

    @functools.cached_property
    def _fitted(self) -> Any:
        vectorizer = _vectorizer(vocabulary=self.terms)
        vectorizer.idf_ = np.array(self.idf)
        return vectorizer

    def encode(self, column: Coded) -> Any:
        from scipy import sparse

        return sparse.csr_array(self._fitted.transform(map(text_of, column.levels)))[column.codes]
