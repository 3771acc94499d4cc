"""Read LIBSVM text: on each line a label, then index:value pairs with indices from 1."""

import re
from array import array
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from pathlib import Path

import numpy as np

from fastsoftmax.files import numerals
from fastsoftmax.files.faults import label_fault, quote
from fastsoftmax.files.limits import check_sparse_extent
from fastsoftmax.files.records import BLOCK_CELLS, Data, Request
from fastsoftmax.files.text import read_lines

PAIR = re.compile(r"(\d{1,18}):([^:,;]*)", re.ASCII)
WHOLE_NUMBER = re.compile(r"[-+]?(0|[1-9]\d{0,17})(\.0*)?", re.ASCII)


def is_libsvm(path: Path) -> bool:
    """Whether the first line with more than a label holds a pair where one belongs."""
    for _, words in islice(_lines(path), 100):
        if any(separator in words[0] for separator in ";|"):
            return False
        if len(words) > 1 or ":" in words[0]:
            return any(map(PAIR.fullmatch, words[:2])) and ":" in words[-1] and words[0].count(",") < 2
    return False


def read(path: Path, request: Request) -> Data:
    from scipy import sparse

    blocks = list(_blocks(path, request, request.feature_count))
    width = _width(path, blocks) if request.feature_count is None else request.feature_count
    for block in blocks:
        block.X.resize(block.X.shape[0], width)
    y = np.concatenate([block.y for block in blocks]) if request.labelled else None
    return Data(sparse.vstack([block.X for block in blocks], format="csr"), y)


def stream(path: Path, request: Request) -> Iterator[Data]:
    return _blocks(path, request, request.feature_count or _width(path, _blocks(path, request, None)))


def _width(path: Path, blocks: Iterable[Data]) -> int:
    width = entries = 0
    for block in blocks:
        width, entries = max(width, block.X.shape[1]), entries + block.X.nnz
    check_sparse_extent(path, width, "features", entries)
    return width


def _lines(path: Path) -> Iterator[tuple[int, list[str]]]:
    for number, line in enumerate(read_lines(path), 1):
        if words := line.partition("#")[0].split():
            yield number, words


def _blocks(path: Path, request: Request, width: int | None) -> Iterator[Data]:
    """Yield CSR blocks: of the given width, or each as wide as its largest index."""
    from scipy import sparse

    lines = _lines(path)
    while True:
        values, indices, starts, labels = array("d"), array("q"), [0], []
        for number, words in lines:
            where = f"{path}, line {number}"
            label = "" if ":" in words[0] else words.pop(0)
            if request.labelled:
                labels.append(_label(where, label))
            for index, value in sorted(_pairs(where, words).items()):
                # A feature that training never saw has no weight.
                if width is None or index <= width:
                    indices.append(index - 1)
                    values.append(value)
            starts.append(len(values))
            if len(values) + len(starts) >= BLOCK_CELLS:
                break
        if len(starts) == 1:
            return
        shape = len(starts) - 1, width or max(indices, default=0) + 1
        X = sparse.csr_array((np.asarray(values), np.asarray(indices), starts), shape=shape)
        yield Data(X, np.array(labels) if request.labelled else None)


def _label(where: str, label: str) -> str:
    if not label or "," in label:
        raise ValueError(f"{where}: the line needs one label before its pairs, but has {quote(label)}.")
    if fault := label_fault(label):
        raise ValueError(f"{where}: {fault}")
    return str(int(Decimal(label))) if WHOLE_NUMBER.fullmatch(label) else label


def _pairs(where: str, words: list[str]) -> dict[int, float]:
    pairs = {}
    for word in words:
        if word.startswith("qid:"):
            continue
        pair = PAIR.fullmatch(word)
        if not pair or (value := numerals.parse(pair[2], ".", grouped=False)) is None:
            raise ValueError(f"{where}: {quote(word)} is not index:value with a finite value, such as 7:0.5.")
        index = int(pair[1])
        # Guessing the base for each file would shift a test file that happens to lack feature 0.
        if index == 0:
            raise ValueError(
                f"{where}: indices start at 1, but {quote(word)} has 0. With scikit-learn, write the file "
                "with zero_based=False."
            )
        if index in pairs:
            raise ValueError(f"{where}: index {index} comes twice. Keep one.")
        pairs[index] = value
    return pairs
