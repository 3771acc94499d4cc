"""What a reader is asked for and what it returns."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Readers hand over about this many numbers at a time.
BLOCK_CELLS = 1 << 20


class Request(NamedTuple):
    """The options of `read_data`."""

    label: str | None = None
    labelled: bool = True
    drop: Sequence[str] = ()
    weight: str | None = None
    features: Sequence[str] | int | None = None
    decimal: str | None = None

    @property
    def feature_names(self) -> Sequence[str] | None:
        return None if isinstance(self.features, int) else self.features

    @property
    def feature_count(self) -> int | None:
        return len(self.features) if isinstance(self.features, Sequence) else self.features

    @property
    def column_names(self) -> set[str]:
        """Every column that an option mentions."""
        return {self.label or "", self.weight or "", *self.drop, *(self.feature_names or ())}


class Data(NamedTuple):
    """Rows read. X is (rows, features): an array, a memory map, a CSR array or a list of shards."""

    X: Any
    y: NDArray[Any] | None = None
    weights: NDArray[Any] | None = None
    feature_names: tuple[str, ...] | None = None
    label_name: str | None = None
    image_shape: tuple[int, int] | None = None


def split(data: Data) -> Iterator[Data]:
    """Yield the rows in blocks."""
    rows = data.X.shape[0]
    step = max(1, BLOCK_CELLS * rows // max(rows, data.X.size))
    for start in range(0, rows, step):
        part = slice(start, start + step)
        y, weights = (None if column is None else column[part] for column in (data.y, data.weights))
        yield data._replace(X=data.X[part], y=y, weights=weights)


def join(blocks: Iterable[Data]) -> Data:
    """Stack one or more dense blocks."""
    # A bytearray grows in place, where concatenating would hold every row twice.
    cells = bytearray()
    labels: list[Any] = []
    weights: list[Any] = []
    for block in blocks:
        cells.extend(np.ascontiguousarray(block.X).data)
        labels.append(block.y)
        weights.append(block.weights)
    return block._replace(
        X=np.frombuffer(cells, block.X.dtype).reshape(-1, block.X.shape[1]),
        y=None if block.y is None else np.concatenate(labels),
        weights=None if block.weights is None else np.concatenate(weights),
    )
