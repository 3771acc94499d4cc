"""The two readings of a column of text: as a category, or as free text."""

import functools
import math
import re
import unicodedata
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.extras import require
from fastsoftmax.tables.encoding.table import GAP_SPELLINGS, Coded, text_of
from fastsoftmax.tables.encoding.words import Words

# Stored models rest on these, so they do not follow the library's defaults.
_TF_IDF = {"ngram_range": (1, 2), "lowercase": True, "norm": "l2"}
_DATE, _MIDNIGHT = re.compile(r"\d{4}-\d\d-\d\d"), " 00:00:00"


def _value(level: str) -> Hashable:
    """What is left of a level in a data frame, which reads 007 as 7, TRUE as True and a date as midnight."""
    if level.lower() in ("true", "false"):
        return level.lower()
    for kind in (int, float):
        try:
            return number if math.isfinite(number := kind(level)) and "_" not in level else level
        except (ValueError, OverflowError):
            pass
    return level.removesuffix(_MIDNIGHT)


@dataclass(frozen=True)
class Category:
    """One feature for each level. The empty level stands for gaps."""

    levels: list[str]

    @classmethod
    def learn(cls, column: Coded) -> Self:
        return cls(sorted(set(map(text_of, column.levels))))

    @property
    def size(self) -> int:
        return len(self.levels)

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

    def spellings(self) -> dict[str, int]:
        """The usual ways in which a frame's cells print as each level, for programs that lack `places`."""
        forms = [*GAP_SPELLINGS, "True", "False"]
        for level, value in zip(self.levels, map(_value, self.levels), strict=True):
            forms += [level, unicodedata.normalize("NFD", level), str(value)]
            if _DATE.match(level):
                forms.append(f"{value}{_MIDNIGHT}")
            if isinstance(value, int | float):
                forms += [text_of(value), f"{text_of(value)}.0"]
        column = Coded.of(dict.fromkeys(forms))
        return {
            form: at for form, at in zip(column.levels, self.places(column).tolist(), strict=True) if at >= 0
        }


def _vectorizer(words: Words, **options: Any) -> Any:
    library = require("sklearn.feature_extraction.text", "sklearn")
    return library.TfidfVectorizer(**_TF_IDF, token_pattern=words.pattern(), **options)


@dataclass(frozen=True)
class FreeText:
    """TF-IDF of words and pairs of words, in rows of length 1."""

    terms: list[str]
    idf: list[float]
    words: Words = Words()

    @classmethod
    def learn(cls, column: Coded) -> Self:
        """With no word in any row, there are no terms."""
        texts = column.map(text_of)
        vectorizer = _vectorizer(words := Words.learn(texts.levels))
        if not any(map(vectorizer.build_analyzer(), texts.levels)):
            return cls([], [])
        vectorizer.fit(texts.cells())
        return cls(vectorizer.get_feature_names_out().tolist(), vectorizer.idf_.tolist(), words)

    @property
    def size(self) -> int:
        return len(self.terms)

    def feature_names(self, title: str) -> list[str]:
        return [f"{title}: {term}" for term in self.terms]

    def vectorizer(self) -> Any:
        """A new one, as if it had been fitted."""
        vectorizer = _vectorizer(self.words, vocabulary=self.terms)
        vectorizer.idf_ = np.array(self.idf)
        return vectorizer

    @functools.cached_property
    def _fitted(self) -> Any:
        return self.vectorizer()

    def encode(self, column: Coded) -> Any:
        from scipy import sparse

        return sparse.csr_array(self._fitted.transform(map(text_of, column.levels or [""])))[column.codes]
