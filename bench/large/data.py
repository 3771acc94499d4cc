"""Overlapping classes, generated at the speed of a copy."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tests.problems import generate

POOL_ROWS = 20_000
SEGMENTS = 4
# Close enough that the classes overlap, even with the pool's own chance differences between them.
SEPARATION = 2.0
ROWS_PER_BLOCK = 8192


def labels(rows: int, classes: int) -> np.ndarray:
    """Return equally common classes in random order."""
    return np.random.default_rng(0).permutation(rows) % classes


def blocks(y: np.ndarray, features: int, dtype: type) -> Iterator[np.ndarray]:
    """Yield the rows for these labels. Each quarter of a row comes from a random pooled row of its class.

    Drawing billions of correlated normal numbers takes longer than fitting them.
    """
    classes, random = int(y.max()) + 1, np.random.default_rng(1)
    each = min(POOL_ROWS, len(y)) // classes
    pool = generate(each * classes, features, classes, separation=SEPARATION)
    segments = pool.X[np.argsort(pool.y)].astype(dtype).reshape(classes, each, SEGMENTS, -1)
    for first in range(0, len(y), ROWS_PER_BLOCK):
        wanted = y[first : first + ROWS_PER_BLOCK, None]
        chosen = random.integers(each, size=(len(wanted), SEGMENTS))
        yield segments[wanted, chosen, np.arange(SEGMENTS)].reshape(len(wanted), features)


def in_memory(rows: int, features: int, classes: int, dtype: type) -> tuple[np.ndarray, np.ndarray]:
    """Return X and y."""
    y = labels(rows, classes)
    return np.concatenate(list(blocks(y, features, dtype))), y


def write(path: Path, y: np.ndarray, features: int, dtype: type) -> None:
    """Write the rows for these labels as a .npy file, a block at a time."""
    header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": (len(y), features)}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for block in blocks(y, features, dtype):
            file.write(block.data)


def write_shards(X: np.ndarray, folder: Path, count: int) -> list[Path]:
    """Write X as .npy files of equal size, and return their paths."""
    paths = [folder / f"part-{place}.npy" for place in range(count)]
    for path, piece in zip(paths, np.array_split(X, count), strict=True):
        np.save(path, piece)
    return paths
