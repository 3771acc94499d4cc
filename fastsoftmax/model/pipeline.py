"""An encoder as scikit-learn's transformers. They refer to nothing but scikit-learn, NumPy and pandas."""

import functools
import unicodedata
from typing import Any

import numpy as np

from fastsoftmax.support.arrays import Array
from fastsoftmax.support.extras import require
from fastsoftmax.tables.encoding.codes import Code
from fastsoftmax.tables.encoding.encoder import Encoder
from fastsoftmax.tables.encoding.layout import Role
from fastsoftmax.tables.encoding.table import GAPS
from fastsoftmax.tables.encoding.texts import Category, FreeText


def _make(name: str, *arguments: Any, **options: Any) -> Any:
    module, _, kind = name.rpartition(".")
    return getattr(require(f"sklearn.{module}", "sklearn"), kind)(*arguments, **options)


def _call(function: Any, **options: Any) -> Any:
    return _make("preprocessing.FunctionTransformer", function, kw_args=options or None)


def _replacing(value: Any, by: Any) -> Any:
    options = {"strategy": "constant", "fill_value": by, "keep_empty_features": True}
    return _make("impute.SimpleImputer", missing_values=value, **options)


def _one_hot(values: list[Any]) -> Any:
    return _make("preprocessing.OneHotEncoder", categories=[values], handle_unknown="ignore")


def _gaps_as(value: Any) -> list[Any]:
    """Steps that replace None, NaN and pandas' NA alike."""
    return [_call(np.asarray, dtype=object), _replacing(require("pandas", "pandas").NA, value)]


def _stripped(*then: Any) -> list[Any]:
    """Steps from any cells to strings without padding, in which a gap is empty."""
    edits = [_call(np.asarray, dtype="T"), _call(np.strings.strip), *then]
    return [*_gaps_as(""), *edits, _call(np.asarray, dtype=object)]


def _text_steps(text: FreeText) -> list[Any]:
    gaps = [_replacing(gap, "") for gap in GAPS if gap in text.terms]
    vectorizer = text.vectorizer().set_params(preprocessor=functools.partial(unicodedata.normalize, "NFC"))
    return [*_stripped(_call(np.strings.lower)), *gaps, _call(np.ravel), vectorizer]


def _without_codes(codes: list[Code], mean: float) -> list[Any]:
    """Steps that pull codes in to the edges of the real values, and replace those edges by the mean."""
    low = max((np.nextafter(code.high, -np.inf).item() for code in codes if code.value < mean), default=None)
    high = min((code.low for code in codes if code.value > mean), default=None)
    return [
        _call(np.clip, a_min=low, a_max=high),
        *(_replacing(edge, mean) for edge in (low, high) if edge is not None),
    ]


def _numeric_parts(encoder: Encoder) -> list[tuple[list[int], list[Any], list[int]]]:
    """For each transformer, its columns, its steps, and the features that they give."""
    count, coded = len(encoder.means), sorted({code.place for code in encoder.codes})
    parts = []
    for places in filter(None, [sorted(set(range(count)) - set(coded)), *([place] for place in coded)]):
        steps = [_make("impute.SimpleImputer")] if encoder.fills_gaps else []  # it is fitted to the means
        if codes := [code for code in encoder.codes if code.place == places[0]]:
            steps += _without_codes(codes, encoder.means[places[0]].item())
        parts.append((places, steps, places))
    if encoder.flagged:
        features = list(range(count, count + len(encoder.flagged)))
        parts.append((list(encoder.flagged), [_make("impute.MissingIndicator", features="all")], features))
    for feature, code in enumerate(encoder.codes, count + len(encoder.flagged)):
        parts.append(
            ([code.place], [_call(np.digitize, bins=[code.low, code.high]), _one_hot([1])], [feature])
        )
    return [
        (
            [encoder.numeric[place] for place in places],
            [*_gaps_as(np.nan), _call(np.asarray, dtype=float), *steps],
            features,
        )
        for places, steps, features in parts
    ]


def transformer_of(encoder: Encoder) -> tuple[Any, Array]:
    """A fitted ColumnTransformer, and the model's feature that each of its outputs stands for.

    A level has an output for each way in which it may be spelled.
    """
    parts = _numeric_parts(encoder)
    for at, text in encoder.texts.items():
        if isinstance(text, Category):
            spellings, first = text.spellings(), encoder.spans[at].start
            features = [first + place for place in spellings.values()]
            parts.append(([at], [*_stripped(), _one_hot(list(spellings))], features))
        else:
            parts.append(([at], _text_steps(text), list(encoder.spans[at])))
    # Without names, the frame has the training table's columns, less its label and those that were dropped.
    roles = [role for role in encoder.layout if role in (Role.FEATURE, Role.LEFT_OUT)]
    keys: Any = encoder.names or [place for place, role in enumerate(roles) if role == Role.FEATURE]
    transformers = [
        (
            f"part {number}",
            _make("pipeline.make_pipeline", *steps),
            [keys[at] for at in columns],
        )
        for number, (columns, steps, _) in enumerate(parts)
    ]
    row = dict.fromkeys(encoder.names or range(len(roles)), "") | dict(
        zip((keys[at] for at in encoder.numeric), encoder.means.tolist(), strict=True)
    )
    transformer = _make("compose.ColumnTransformer", transformers).fit(
        require("pandas", "pandas").DataFrame([row])
    )
    for at, text in encoder.texts.items():  # that fit has replaced the idf
        if isinstance(text, FreeText):
            number = next(number for number, (columns, *_) in enumerate(parts) if columns == [at])
            transformer.named_transformers_[f"part {number}"][-1].idf_ = np.array(text.idf)
    return transformer, np.concatenate([features for *_, features in parts])


def pipeline_of(transformer: Any, classifier: Any) -> Any:
    return _make("pipeline.Pipeline", [("encode", transformer), ("classify", classifier)])
