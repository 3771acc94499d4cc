"""An encoder as JSON, laid out as docs/model-file.md says."""

import json
from typing import Any

import numpy as np

from fastsoftmax.tables.encoding.codes import Code
from fastsoftmax.tables.encoding.encoder import Encoder
from fastsoftmax.tables.encoding.layout import Role
from fastsoftmax.tables.encoding.texts import Category, FreeText
from fastsoftmax.tables.encoding.words import SCRIPTS, Words, is_mark


def version_for(encoder: Encoder | None) -> int:
    """Of the model file. Older readers are shut out only where they would go wrong."""
    if encoder is None or encoder.is_plain:
        return 1
    splits = (text.words for text in encoder.texts.values() if isinstance(text, FreeText))
    return 3 if encoder.codes or any(words != Words() for words in splits) else 2


def dumps(encoder: Encoder) -> bytes:
    texts = [
        {"column": at, "levels": text.levels}
        if isinstance(text, Category)
        else {"column": at, "terms": text.terms, "idf": text.idf, **text.words._asdict()}
        for at, text in encoder.texts.items()
    ]
    return json.dumps(
        {
            "names": encoder.names,
            "layout": encoder.layout,
            "means": encoder.means.tolist(),
            "flagged": encoder.flagged,
            "texts": texts,
            "fills_gaps": encoder.fills_gaps,
            "codes": encoder.codes,
        }
    ).encode()


def loads(contents: bytes) -> Encoder:
    """Parts that do not fit together raise ValueError."""
    try:
        parts = json.loads(contents)
        encoder = Encoder(
            None if parts["names"] is None else tuple(_strings(parts["names"])),
            tuple(map(Role, parts["layout"])),
            np.array(_numbers(parts["means"])),
            tuple(parts["flagged"]),
            {each["column"]: _text(each) for each in parts["texts"]},
            bool(parts["fills_gaps"]),
            tuple(Code(place, *_numbers(values)) for place, *values in parts.get("codes", ())),
        )
    except (KeyError, TypeError, OverflowError) as error:
        raise ValueError(f"its encoder has a missing or wrong part ({error!r}).") from None
    indicated = [*encoder.flagged, *(code.place for code in encoder.codes)]
    places = ((indicated, len(encoder.means)), (encoder.texts, encoder.width))
    if not all(type(place) is int and 0 <= place < count for each, count in places for place in each):
        raise ValueError("its encoder names a column that it does not have.")
    if not encoder.width == encoder.layout.count(Role.FEATURE) == len(encoder.titles):
        raise ValueError("its encoder's names, layout and columns differ in number.")
    return encoder


def _strings(values: Any) -> list[str]:
    if not all(isinstance(value, str) for value in values) or len(set(values)) != len(values):
        raise TypeError("names, levels and terms must be distinct strings")
    return list(values)


def _numbers(values: Any) -> list[float]:
    numbers = list(map(float, values))
    if not np.isfinite(numbers).all():
        raise TypeError("means, codes and idf must be finite")
    return numbers


def _text(parts: dict[str, Any]) -> Category | FreeText:
    if "levels" in parts:
        return Category(_strings(parts["levels"]))
    if len(parts["terms"]) != len(parts["idf"]):
        raise TypeError("each term needs an idf")
    words = Words(str(parts.get("marks", "")), tuple(parts.get("unspaced", ())))
    if not (all(map(is_mark, words.marks)) and set(words.unspaced) <= SCRIPTS.keys()):
        raise TypeError("marks must be Unicode's, and scripts known ones")
    return FreeText(_strings(parts["terms"]), _numbers(parts["idf"]), words)
