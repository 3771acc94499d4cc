"""X with its targets, as something to sum over: one block in memory, or the many of a source."""

import copy
import functools
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import numpy as np

from fastsoftmax.data import sources
from fastsoftmax.data.matrices import size_in_bytes, stack
from fastsoftmax.data.sources import Item, Source, ahead
from fastsoftmax.kernels.drivers.blocks import Block, Sums
from fastsoftmax.kernels.operands.layout import Layout, aligned_copy, aligned_zeros, lay_out
from fastsoftmax.kernels.operands.targets import Targets
from fastsoftmax.support.arrays import Array

_CHECKSUM_BYTES = 1 << 22


# From a checked matrix to an edited copy of it.
Edit = Callable[[Any], Any]


def _edited(edits: tuple[Edit, ...], X: Any) -> Any:
    return functools.reduce(lambda rows, edit: edit(rows), edits, X)


def dataset_of(X: Any, targets: Targets, layout: Layout) -> "Dataset":
    return (StreamedDataset if isinstance(X, Source) else Dataset)(X, targets, layout)


class Dataset:
    """Rows in memory."""

    in_memory = True
    _edits: tuple[Edit, ...] = ()  # that a source's blocks get as they are read

    def __init__(self, X: Any, targets: Targets, layout: Layout) -> None:
        self.X, self.targets = X, targets
        self.count = X.shape[0] if targets.weights is None else int(np.count_nonzero(targets.weights))
        self.total_weight = self.count if targets.weights is None else float(targets.weights.sum())
        self._arrange(layout, None)

    def arranged(self, layout: Layout, center: Array | None) -> Self:
        """The same rows, for another layout of the parameters and with a centre taken from each."""
        other = copy.copy(self)
        other._arrange(layout, center)
        return other

    def relined(self, lines: int, itemsize: int) -> Self:
        """Two classes as a sigmoid, with one line of weights, or as a softmax with two."""
        other, layout = copy.copy(self), lay_out(self.layout.features, lines, self.layout.sparse, itemsize)
        other.targets = self.targets._replace(sigmoid=lines == 1)
        other._arrange(layout, self.center)
        return other

    def _with_targets(self, targets: Targets) -> Self:
        """For the same rows of weight above 0."""
        other = copy.copy(self)
        other.targets = targets
        vars(other).pop("_attached", None)
        other._arrange(self.layout, self.center)
        return other

    def without_offsets(self) -> Self:
        return (
            self if self.targets.offsets is None else self._with_targets(self.targets._replace(offsets=None))
        )

    def evenly_weighted(self) -> Self:
        """With a weight of 1 for each row that has any."""
        weights = (self.targets.weights > 0).astype(np.float64)
        other = self._with_targets(self.targets._replace(weights=weights, weight_unit=1.0))
        other.total_weight = self.count
        return other

    def _arrange(self, layout: Layout, center: Array | None) -> None:
        self.layout, self.center = layout, center
        self._block = Block(self.X, layout, self.targets, center)

    def edited(self, edit: Edit) -> "Dataset":
        """The same targets with edited rows. If they are more than a block, each is edited as it is read."""
        if size_in_bytes(self.X) > sources.BLOCK_BYTES:
            return (
                StreamedDataset(sources.Sliced(self.X), self.targets, self.layout)
                .edited(edit)
                .arranged(self.layout, self.center)
            )
        return Dataset(edit(self.X), self.targets, self.layout).arranged(self.layout, self.center)

    def first_block(self) -> Block:
        """One block, to judge the others by."""
        return self._block

    def each(self, function: Callable[..., Item], *arguments: Any) -> Iterable[Item]:
        """function(block, *arguments) for every block that has a row of weight above 0."""
        return [function(self._block, *arguments)]

    def total(self, function: Callable[..., tuple[Any, ...]], *arguments: Any) -> tuple[Any, ...]:
        """The results of `each`, added field by field in a fixed order."""
        return function(self._block, *arguments)

    def sums(self, parameters: Array, gradient: Array | None = None, fit_bias: bool = True) -> Sums:
        """Mean loss and error. `gradient` is overwritten with the mean loss's."""
        loss, errors = self._block.sums(parameters, gradient, 1 / self.total_weight, fit_bias)
        return Sums(loss / self.total_weight, errors / self.total_weight)

    def buffers(
        self, batch_size: int, random: np.random.Generator | None
    ) -> Iterator[tuple[Block, Array | None]]:
        """An epoch's rows: blocks, each with the positions to take. Only the last has a short batch."""
        yield self._block, None if random is None else random.permutation(self.count)

    def checksum(self) -> int:
        """Of the rows and their targets."""
        return zlib.crc32(np.array(list(self.each(_checksum)), np.uint32).tobytes())


def _checksum(block: Block) -> int:
    X, targets, checksum = block.X, block.targets, 0
    parts = [X.data, X.indices, X.indptr] if block.layout.sparse else [X]
    for part in (*parts, targets.labels, targets.weights, targets.soft.data, targets.offsets):
        if part is not None and part.size:
            step = max(1, _CHECKSUM_BYTES * len(part) // part.nbytes)
            for first in range(0, len(part), step):
                checksum = zlib.crc32(np.ascontiguousarray(part[first : first + step]).data, checksum)
    return checksum


def _on_block(
    function: Callable[..., Item],
    arguments: tuple[Any, ...],
    layout: Layout,
    center: Array | None,
    edits: tuple[Edit, ...],
    X: Any,
    companion: tuple[Any, ...],
) -> Item:
    targets, first_row = companion
    return function(Block(_edited(edits, X), layout, targets, center, first_row), *arguments)


def _block_sums(
    block: Block, parameters: Array, backward: bool, scale: float, fit_bias: bool
) -> tuple[Any, ...]:
    gradient = aligned_zeros(len(parameters), parameters.dtype) if backward else None
    sums = block.sums(aligned_copy(parameters), gradient, scale, fit_bias)
    return (*sums, gradient) if backward else sums


class StreamedDataset(Dataset):
    """Rows that a source reads, here or on a cluster. The targets are in memory."""

    in_memory = False

    def __init__(self, X: Source, targets: Targets, layout: Layout) -> None:
        super().__init__(X, targets, layout)
        X.fix_order()

    def _arrange(self, layout: Layout, center: Array | None) -> None:
        self.layout, self.center = layout, center

    def edited(self, edit: Edit) -> Dataset:
        other = copy.copy(self)
        other._edits = (*self._edits, edit)
        return other

    def _used(self, spans: list[sources.Span]) -> list[sources.Span]:
        weights = self.targets.weights
        return [(first, end) for first, end in spans if weights is None or weights[first:end].any()]

    @functools.cached_property
    def _attached(self) -> list[Any]:
        spans = self._used(self.X.spans())
        return self.X.attach(spans, [(self.targets.of_rows(slice(*span)), span[0]) for span in spans])

    def _read(self, span: sources.Span) -> Block:
        return Block(
            _edited(self._edits, self.X.read(*span)),
            self.layout,
            self.targets.of_rows(slice(*span)),
            self.center,
            span[0],
        )

    def first_block(self) -> Block:
        return self._read(self._used(self.X.spans())[0])

    def _task(self, function: Callable[..., Item], arguments: tuple[Any, ...]) -> Callable[[Any, Any], Item]:
        return functools.partial(_on_block, function, arguments, self.layout, self.center, self._edits)

    def each(self, function: Callable[..., Item], *arguments: Any) -> Iterable[Item]:
        return self.X.apply(self._task(function, arguments), self._attached)

    def total(self, function: Callable[..., tuple[Any, ...]], *arguments: Any) -> tuple[Any, ...]:
        return self.X.total(self._task(function, arguments), self._attached)

    def sums(self, parameters: Array, gradient: Array | None = None, fit_bias: bool = True) -> Sums:
        scale = 1 / self.total_weight
        loss, errors, *total = self.total(_block_sums, parameters, gradient is not None, scale, fit_bias)
        if gradient is not None:
            gradient[:] = total[0]
        return Sums(float(loss) * scale, float(errors) * scale)

    def buffers(
        self, batch_size: int, random: np.random.Generator | None
    ) -> Iterator[tuple[Block, Array | None]]:
        return ahead(self._fill_buffers(batch_size, random))

    def _fill_buffers(
        self, batch_size: int, random: np.random.Generator | None
    ) -> Iterator[tuple[Block, Array]]:
        """Gather runs from all over the data, so that a file sorted by class still gives mixed batches."""
        spans = self._used(self.X.spans(max(sources.BUFFER_BYTES // sources.BUFFER_PIECES, 1)))
        if random is not None:
            spans = [spans[i] for i in random.permutation(len(spans))]
        matrices, numbers, size, rows = [], [], 0, 0
        for left, span in zip(reversed(range(len(spans))), spans, strict=True):
            matrices.append(self.X.read(*span))
            numbers.append(np.arange(*span))
            size, rows = size + size_in_bytes(matrices[-1]), rows + len(numbers[-1])
            if left and (size < sources.BUFFER_BYTES or rows < batch_size or len(matrices) < 3):
                continue
            X, row_numbers = stack(matrices), np.concatenate(numbers)
            block = Block(X, self.layout, self.targets.of_rows(row_numbers), self.center, row_numbers)
            order = np.arange(block.count) if random is None else random.permutation(block.count)
            whole = block.count // batch_size * batch_size if left else block.count
            rest = block.row_numbers(order[whole:])
            matrices, numbers, size, rows = [X[rest]], [row_numbers[rest]], 0, len(rest)
            if whole:
                yield block, order[:whole]
