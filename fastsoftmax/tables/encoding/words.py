"""Cutting text into words, in any script."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple, Self

# Scripts that put no spaces between words, as ranges of characters. CJK is Chinese and Japanese.
SCRIPTS = {
    "CJK": "\u3040-\u30ff\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U0003ffff",
    "Thai": "\u0e01-\u0e4e",
    "Lao": "\u0e81-\u0ecd",
    "Khmer": "\u1780-\u17d3",
    "Myanmar": "\u1000-\u103f",
}
# About the characters of a word. Where runs average under two words, someone has put spaces in.
_CJK_WORD, _OTHER_WORD = 2, 5
_JOINERS = "\u200c\u200d"


def is_mark(character: str) -> bool:
    """A vowel sign, an accent or a joiner. It is part of a word, though `re` does not count it as one."""
    return unicodedata.category(character)[0] == "M" or character in _JOINERS


def word_count(text: str) -> float:
    """About how many, with or without spaces."""
    if text.isascii():
        return len(text.split())
    cjk, others = (len(re.findall(f"[{each}]", text)) for each in (SCRIPTS["CJK"], "".join(SCRIPTS.values())))
    return max(len(text.split()), cjk / _CJK_WORD + (others - cjk) / _OTHER_WORD)


class Words(NamedTuple):
    """A word has two characters or more, which may include these `marks`.

    In the `unspaced` scripts each character counts as a word, so that pairs of words are pairs of characters.
    """

    marks: str = ""
    unspaced: tuple[str, ...] = ()

    @classmethod
    def learn(cls, texts: Iterable[str]) -> Self:
        everything = " ".join(text for text in texts if not text.isascii()).lower()
        unspaced = []
        for script, characters in SCRIPTS.items():
            runs = re.findall(f"[{characters}]+", everything)
            if runs and (script == "CJK" or sum(map(len, runs)) > 2 * _OTHER_WORD * len(runs)):
                unspaced.append(script)
        return cls("".join(sorted(filter(is_mark, set(everything)))), tuple(unspaced))

    def pattern(self, letter: str = r"[^\W{}]") -> str:
        """A regular expression. `letter` matches a letter or digit, except those put in its braces."""
        lone = "".join(SCRIPTS[script] for script in self.unspaced)
        letter, marks = letter.format(lone), f"[{self.marks}]" if self.marks else ""
        word = f"{letter}(?:{letter}|{marks})+" if marks else f"{letter}{letter}+"
        return f"[{lone}]{marks and marks + '*'}|{word}" if lone else word
