"""A model as an ONNX graph, from a matrix or from a table's raw columns."""

import json
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastsoftmax.kernels.drivers.routes import refuse_nan_model
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.extras import require
from fastsoftmax.support.wording import texts
from fastsoftmax.tables.encoding.encoder import Encoder
from fastsoftmax.tables.encoding.table import GAP_SPELLINGS
from fastsoftmax.tables.encoding.texts import Category, FreeText

# Old enough for any runtime in use. Only free text needs the last, which is ONNX Runtime's own.
_OPSETS, _IR_VERSION = {"": 13, "ai.onnx.ml": 2, "com.microsoft": 1}, 7
_MOST_BYTES = 2**31 - 2**20  # a protocol buffer's limit
_OUTPUTS = ("label", "probabilities")
# Python's \w, in the syntax of RE2.
_LETTER = r"(?:[^\PL{}]|\pN|_)"
# Python lowers these by their neighbours, or to two characters, where ONNX Runtime has one fixed letter.
_LOWERED_OTHERWISE = {"\N{GREEK SMALL LETTER FINAL SIGMA}": "Σ", "i\N{COMBINING DOT ABOVE}": "İ"}


class _Graph:
    """Nodes, whose results and constants get names that no column has."""

    def __init__(self, dtype: np.dtype[Any], columns: Sequence[str]) -> None:
        self.onnx, self.dtype, self._prefix = require("onnx", "onnx"), dtype, "/"
        while any(column.startswith(self._prefix) for column in columns):
            self._prefix += "/"
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []

    def type_of(self, dtype: Any) -> int:
        return self.onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def value(self, name: str, dtype: Any, *shape: int) -> Any:
        return self.onnx.helper.make_tensor_value_info(name, self.type_of(dtype), ["rows", *shape])

    def input(self, name: str, dtype: Any, width: int) -> str:
        self.inputs.append(self.value(name, dtype, width))
        return name

    def floats(self, values: Any) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(values, self.dtype)

    def node(self, operator: str, *inputs: str | Array, output: str = "", **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = output or f"{self._prefix}{operator}_{len(self.nodes)}"
        self.nodes.append(self.onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def cast(self, values: str) -> str:
        return self.node("Cast", values, to=self.type_of(self.dtype))

    def lookup(self, cells: str, table: dict[str, int], default: int) -> str:
        """For (rows,) strings."""
        entries: dict[str, Any] = {
            "keys_strings": list(table),
            "values_int64s": list(table.values()),
            "default_int64": default,
        }
        return self.node("LabelEncoder", cells, domain="ai.onnx.ml", **entries)

    def _constant(self, array: Array) -> str:
        name = f"{self._prefix}constant_{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name


def input_names(encoder: Encoder) -> list[str]:
    """The columns' names. One that is empty, or is an output's, gains underscores."""
    names, taken = [], {"", *_OUTPUTS, *encoder.titles}
    for name in encoder.titles:
        if name in ("", *_OUTPUTS):
            while name in taken:
                name += "_"
            taken.add(name)
        names.append(name)
    return names


def _filled(graph: _Graph, numbers: str, encoder: Encoder) -> str:
    """As `Encoder.filled` has it."""
    gaps = graph.node("IsNaN", numbers)
    unknown, indicators = gaps if encoder.fills_gaps else None, []
    if encoder.flagged:
        indicators.append(graph.node("Gather", gaps, np.array(encoder.flagged, np.int64), axis=1))
    for code in encoder.codes:
        is_own = np.arange(len(encoder.means)) == code.place
        low, high = (graph.floats(np.where(is_own, edge, np.nan)) for edge in (code.low, code.high))
        matches = graph.node(
            "And", graph.node("GreaterOrEqual", numbers, low), graph.node("Less", numbers, high)
        )
        indicators.append(graph.node("Gather", matches, np.array([code.place], np.int64), axis=1))
        unknown = matches if unknown is None else graph.node("Or", unknown, matches)
    if unknown is not None:
        numbers = graph.node("Where", unknown, graph.floats(encoder.means), numbers)
    return graph.node("Concat", numbers, *map(graph.cast, indicators), axis=1) if indicators else numbers


def _category_scores(graph: _Graph, cells: str, category: Category, weights: Array) -> str:
    spellings = category.spellings()
    padded = {f" {spelling}": place for spelling, place in spellings.items()}  # as after a comma
    places = graph.lookup(cells, spellings | padded, category.size)
    return graph.node("Gather", np.pad(weights, ((0, 1), (0, 0))), places)


def _text_scores(graph: _Graph, cells: str, text: FreeText, weights: Array, title: str) -> str:
    for lowered, capital in _LOWERED_OTHERWISE.items():
        if any(lowered in term for term in text.terms):
            raise ValueError(
                f"ONNX cannot match the terms of the free text {title!r}, for it lowers the letter "
                f"{capital} in another way. Use to_sklearn(), or predict with fastsoftmax."
            )
    # The default locale, en_US, is missing from most containers.
    lowered = graph.node(
        "StringNormalizer", cells, case_change_action="LOWER", is_case_sensitive=1, locale="C.UTF-8"
    )
    # A last row with a word gives the tokens a column, even where no other row has one.
    lowered = graph.node("Concat", lowered, np.array(["xx"], object), axis=0)
    splitting: dict[str, Any] = {
        "tokenexp": text.words.pattern(_LETTER),
        "mark": 0,
        "mincharnum": 1,
        "pad_value": " ",
    }
    tokens = graph.node("Tokenizer", lowered, domain="com.microsoft", **splitting)
    grams = [term.split(" ") for term in text.terms]
    order = sorted(range(len(grams)), key=lambda at: len(grams[at]))
    counts = graph.node(
        "TfIdfVectorizer",
        graph.node("Slice", tokens, np.array([0], np.int64), np.array([-1], np.int64)),
        mode="TF",
        min_gram_length=1,
        max_gram_length=2 if len(grams[order[-1]]) == 2 else 1,
        max_skip_count=0,
        ngram_counts=[0, sum(len(gram) == 1 for gram in grams)][: len(grams[order[-1]])],
        ngram_indexes=order,
        pool_strings=[word for at in order for word in grams[at]],
    )
    values = graph.node("Mul", graph.cast(counts), graph.floats(text.idf))
    # A term's idf is at least 1, so only a row without terms is shorter.
    length = graph.node("Max", graph.node("ReduceL2", values, axes=[1]), graph.floats([1]))
    has_text = graph.cast(graph.lookup(cells, dict.fromkeys(GAP_SPELLINGS, 0), 1))
    factor = graph.node("Div", graph.node("Unsqueeze", has_text, np.array([1], np.int64)), length)
    return graph.node("Mul", graph.node("MatMul", values, weights), factor)


def _scores(graph: _Graph, weights: Array, bias: Array, encoder: Encoder | None) -> str:
    if encoder is None or encoder.is_plain:
        X = graph.input("X", graph.dtype, len(weights))
        return graph.node("Gemm", X if encoder is None else _filled(graph, X, encoder), weights, bias)
    names, parts = input_names(encoder), []
    for at, name in enumerate(names):
        graph.input(name, object if at in encoder.texts else graph.dtype, 1)
    if encoder.numeric:
        filled = _filled(graph, graph.node("Concat", *(names[at] for at in encoder.numeric), axis=1), encoder)
        count = len(encoder.means) + len(encoder.flagged) + len(encoder.codes)
        parts.append(graph.node("MatMul", filled, weights[:count]))
    for at, text in encoder.texts.items():
        cells, own = graph.node("Reshape", names[at], np.array([-1], np.int64)), weights[encoder.spans[at]]
        if isinstance(text, Category):
            parts.append(_category_scores(graph, cells, text, own))
        else:
            parts.append(_text_scores(graph, cells, text, own, encoder.titles[at]))
    return graph.node("Sum", *parts, bias)


def _labels(classes: Array) -> Array:
    """In a type that ONNX has. What is no number becomes text."""
    plain = np.array(classes.tolist()) if classes.dtype.kind == "O" else classes
    if plain.dtype.kind in "iu" and plain.max() < 2**63:
        return plain.astype(np.int64)
    return plain if plain.dtype.kind in "buf" else np.array(texts(classes), object)


def serialised(
    weights: Array,
    bias: Array,
    classes: Array,
    names: Sequence[str] | None,
    encoder: Encoder | None,
    dtype: np.dtype[Any],
) -> bytes:
    """The contents of an .onnx file."""
    refuse_nan_model(weights, bias)
    if (size := (weights.size + bias.size) * dtype.itemsize) > _MOST_BYTES:
        raise ValueError(f"The weights take {size / 2**30:.1f} GiB, but an ONNX file holds less than 2 GiB.")
    graph, labels = _Graph(dtype, encoder.titles if encoder else ()), _labels(classes)
    scores = _scores(graph, graph.floats(weights), graph.floats(bias), encoder)
    graph.node("Softmax", scores, output="probabilities", axis=1)
    graph.node("Gather", labels, graph.node("ArgMax", scores, axis=1, keepdims=0), output="label")
    outputs = [graph.value("label", labels.dtype), graph.value("probabilities", dtype, len(labels))]
    helper, domains = graph.onnx.helper, {node.domain for node in graph.nodes}
    model = helper.make_model(
        helper.make_graph(graph.nodes, "softmax_regression", graph.inputs, outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items() if opset[0] in domains],
        ir_version=_IR_VERSION,
        producer_name="fastsoftmax",
        producer_version=sys.modules["fastsoftmax"].__version__,
    )
    notes = {"classes": texts(classes), "feature_names": encoder.names if encoder else names}
    helper.set_model_props(model, {name: json.dumps(value) for name, value in notes.items() if value})
    return model.SerializeToString()
