"""Read LIBSVM text: on each line a label, then index:value pairs."""

import functools
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from fastsoftmax.tables.encoding import numerals
from fastsoftmax.tables.readers.faults import label_fault, quote
from fastsoftmax.tables.readers.limits import check_sparse_extent
from fastsoftmax.tables.readers.records import Data, Request
from fastsoftmax.tables.readers.text import read_lines

PAIR = re.compile(r"(\d{1,18}):([^:,;]*)", re.ASCII)
SEVERAL_LABELS = re.compile(r"\d+(,\d+)+")
WHOLE_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,17})(\.0*)?", re.ASCII)
# So few words, as Python strings, stay in the cache.
BLOCK_CELLS = 1 << 15

# A line's number, its label and its pairs.
Line = tuple[int, str, list[str]]


def is_libsvm(path: Path, encoding: str | None) -> bool:
    """Whether the first line with more than a label holds a pair where one belongs."""
    for _, label, pairs in islice(_lines(path, encoding), 100):
        is_several = bool(SEVERAL_LABELS.fullmatch(label))
        if any(separator in label for separator in ";|") or (label.count(",") > 1 and not is_several):
            return False
        if pairs:
            return bool(PAIR.fullmatch(pairs[0])) and ":" in pairs[-1]
    return False


def read(path: Path, request: Request) -> Data:
    from scipy import sparse

    blocks = list(_blocks(path, request))
    first, width = _extent(path, request, blocks)
    X = sparse.vstack([_columns(block.X, first, width) for block in blocks], format="csr")
    y = np.concatenate([block.y for block in blocks]) if request.labelled else None
    return Data(X, y, first_index=first, untyped=True)


def stream(path: Path, request: Request) -> Iterator[Data]:
    first, width = _extent(path, request, _blocks(path, request))
    return (block._replace(X=_columns(block.X, first, width)) for block in _blocks(path, request))


def _extent(path: Path, request: Request, blocks: Iterable[Data]) -> tuple[int, int]:
    """The first feature's index, and the number of features. If a model has both, no block is read."""
    if request.first_index is not None and request.feature_count is not None:
        return request.first_index, request.feature_count
    first, end, entries = 1, 2, 0
    for block in blocks:
        first, end = min(first, block.X.indices.min(initial=1)), max(end, block.X.shape[1])
        entries += block.X.nnz
    if request.feature_count is None:
        check_sparse_extent(path, end - first, "features", entries)
    return int(first), request.feature_count or int(end - first)


def _columns(X: Any, first: int, width: int) -> Any:
    """A feature that training never saw has no weight, and is dropped."""
    X.resize(X.shape[0], first + width)
    return type(X)((X.data, X.indices - first, X.indptr), shape=(X.shape[0], width))


def _lines(path: Path, encoding: str | None) -> Iterator[Line]:
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.isascii():
            line = line.replace(numerals.MINUS_SIGN, "-")
        if words := line.partition("#")[0].split():
            label = "" if ":" in words[0] else words.pop(0)
            yield (
                number,
                label,
                [word for word in words if not word.startswith("qid:")] if "q" in line else words,
            )


def _blocks(path: Path, request: Request) -> Iterator[Data]:
    """Yield CSR blocks, whose columns are the file's own indices."""
    block, cells = [], 0
    for line in _lines(path, request.encoding):
        block.append(line)
        if (cells := cells + 1 + len(line[2])) >= BLOCK_CELLS:
            yield _parse(path, block, request)
            block, cells = [], 0
    if block:
        yield _parse(path, block, request)


def _parse(path: Path, lines: list[Line], request: Request) -> Data:
    from scipy import sparse

    _, labels, pairs = zip(*lines, strict=True)
    starts, parsed = np.cumsum([0, *map(len, pairs)]), np.empty(0, "i8,f8")
    try:
        y = np.array(list(map(_label, labels))) if request.labelled else None
        if starts[-1]:
            parsed = np.loadtxt(chain.from_iterable(pairs), parsed.dtype, None, ":", ndmin=1)
        indices, values = parsed["f0"].copy(), parsed["f1"].copy()
        in_range = ((request.first_index or 0) <= indices) & (indices < 10**18)
        if in_range.all() and np.isfinite(values).all():
            X = sparse.csr_array((values, indices, starts), shape=(len(lines), indices.max(initial=0) + 1))
            X.sort_indices()
            if X.has_canonical_format:
                return Data(X, y, untyped=True)
    except ValueError:
        pass
    raise _fault(path, lines, request)


@functools.lru_cache(1 << 12)
def _label(label: str) -> str:
    if not label or "," in label:
        found = f"has {quote(label)}. Multi-label LIBSVM is not read" if label else "has none"
        raise ValueError(f"the line needs one label before its pairs, but {found}.")
    if fault := label_fault(label):
        raise ValueError(fault)
    return str(int(Decimal(label))) if WHOLE_NUMBER.fullmatch(label) else label


def _fault(path: Path, lines: list[Line], request: Request) -> ValueError:
    for number, label, words in lines:
        try:
            if request.labelled:
                _label(label)
            _check_pairs(words, request.first_index or 0)
        except ValueError as fault:
            return ValueError(f"{path}, line {number}: {fault}")
    return ValueError(f"{path}, lines {lines[0][0]} to {lines[-1][0]}: a pair is not index:value.")


def _check_pairs(words: list[str], first_index: int) -> None:
    seen = set()
    for word in words:
        pair = PAIR.fullmatch(word)
        if not pair or numerals.parse(pair[2]) is None:
            raise ValueError(f"{quote(word)} is not index:value with a finite value, such as 7:0.5.")
        if (index := int(pair[1])) < first_index:
            raise ValueError(
                f"{quote(word)} has index 0, but the training file had none, so its indices start at 1. "
                "Write both files with one base, and if that is 0, use index 0 in training."
            )
        if index in seen:
            raise ValueError(f"index {index} comes twice. Keep one.")
        seen.add(index)
