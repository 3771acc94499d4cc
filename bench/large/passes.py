"""Single passes: float16 against float32, and files against memory."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import fastsoftmax as fs

from . import data
from .rows import ratio_row, scaled, shape

NARROW_SHAPES = [(1_000_000, 64, 10), (200_000, 1024, 10), (100_000, 768, 100), (20_000, 1024, 1000)]
STREAMED_SHAPES = [(500_000, 1024, 10, np.float16), (200_000, 1024, 100, np.float32)]
SHARDS = 8
TURNS = 3


def _epoch(y: np.ndarray, X: Any) -> float:
    """Time a middle epoch: the first also checks the input, and the last also checks for divergence."""
    first, second, _ = fs.train(X, y, solver=fs.SGD(1e-3, batch_size=None, epochs=3), progress=False).history
    return second.seconds - first.seconds


def _evaluation(model: fs.Model, y: np.ndarray, X: Any) -> float:
    start = time.perf_counter()
    model.evaluate(X, y)
    return time.perf_counter() - start


def _medians(timer: Callable[[Any], float], forms: list[Any]) -> list[float]:
    """Taking turns spreads a busy spell over all forms. The first turn compiles, and is left out."""
    turns = [[timer(X) for X in forms] for _ in range(TURNS + 1)][1:]
    return [statistics.median(times) for times in zip(*turns, strict=True)]


def narrow(scale: float, folder: Path) -> Iterator[list[str]]:
    """Compare the same values as float16 and as float32, both in memory."""
    for rows, features, classes in NARROW_SHAPES:
        X, y = data.in_memory(scaled(rows, scale), features, classes, np.float16)
        half, single = _medians(partial(_epoch, y), [X, X.astype(np.float32)])
        yield ratio_row("epoch, float16 over float32", shape(*X.shape, classes), half, single)


def streamed(scale: float, folder: Path) -> Iterator[list[str]]:
    """Compare files in the page cache with the same values in memory."""
    for rows, features, classes, dtype in STREAMED_SHAPES:
        X, y = data.in_memory(scaled(rows, scale), features, classes, dtype)
        np.save(whole := folder / f"{X.dtype}.npy", X)
        files = {"memmap": np.load(whole, mmap_mode="r"), "shards": data.write_shards(X, folder, SHARDS)}
        # Writing the files back to disk would compete with the passes.
        os.sync()
        weights = np.random.default_rng(0).standard_normal((features, classes), np.float32) / features**0.5
        model = fs.Model(weights, np.zeros(classes, np.float32), np.arange(classes))
        for work, timer in {"epoch": partial(_epoch, y), "evaluate": partial(_evaluation, model, y)}.items():
            baseline, *times = _medians(timer, [X, *files.values()])
            for name, seconds in zip(files, times, strict=True):
                title = f"{work}, {X.dtype} {name} over memory"
                yield ratio_row(title, shape(*X.shape, classes), seconds, baseline)
