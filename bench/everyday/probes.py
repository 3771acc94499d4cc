"""Large shapes: language-model probes, and hashed columns."""

import os
import time
from collections.abc import Iterator

import numpy as np
from scipy import sparse

import fastsoftmax as fs
from fastsoftmax.cli.timing import fastest
from tests.memory import peak_memory
from tests.problems import generate_text

from ..report import dimensions, duration
from .judging import GAP, PAUSE_SECONDS, shape_of
from .problems import stored

# The least known objective of the whole next_token problem, and the units after which its fit is stopped.
NEXT_TOKEN_LEAST, MOST_UNITS = 1.259134, 300
HASHED_FEATURES = 1 << 20


def _unit(X: np.ndarray, classes: int) -> float:
    """The seconds of NumPy's two float32 matrix products for one pass."""
    X, weights = X.astype(np.float32), np.ones((X.shape[1], classes), np.float32)
    scores = X @ weights
    return fastest([lambda: (np.matmul(X, weights, out=scores), X.T @ scores)], 1, 1.0, PAUSE_SECONDS)[0]


def _probe(name: str, X: np.ndarray, y: np.ndarray, least: float | None = None) -> list[str]:
    unit = _unit(X, y.max() + 1)

    def is_over(record: fs.Record) -> bool:
        return least is not None and (
            record.objective <= (1 + GAP) * least or record.seconds > MOST_UNITS * unit
        )

    with peak_memory(every=0.01) as peak:
        began = time.perf_counter()
        model = fs.train(X, y, callback=is_over, progress=False)
        seconds = time.perf_counter() - began
    last = model.history[-1].objective
    if least is None:
        near = next(each.seconds for each in model.history if each.objective <= (1 + GAP) * last)
        outcome = f"{'converged' if model.converged else 'gave up'}; within 1e-4 after {near / unit:.0f}"
    else:
        outcome = f"{last / least - 1:.1e} above the optimum"
    measured = (
        f"{seconds / unit:.0f} units ({duration(seconds)}), {outcome}; {peak[0] / 2**20:.0f} MiB beyond X"
    )
    return [name, dimensions(shape_of(X, y)), measured]


def next_token() -> Iterator[list[str]]:
    X, y = stored("next_token_small")
    fs.train(X[:, :128], y, progress=False, callback=lambda record: record.step > 90)  # loads the kernels
    yield _probe("next_token_small", X, y)
    wide = X.astype(np.float32)
    yield _probe("next_token_small, standardised", (wide - wide.mean(axis=0)) / wide.std(axis=0), y)
    if path := os.environ.get("FASTSOFTMAX_NEXT_TOKEN"):
        with np.load(path) as file:
            yield _probe("next_token", file["X"], file["y"], NEXT_TOKEN_LEAST)


def hashed() -> Iterator[list[str]]:
    for classes in (2, 20):
        X, y, C, *_ = generate_text(30_000, HASHED_FEATURES // 10, classes, words=30)
        places = np.random.default_rng(0).permutation(HASHED_FEATURES).astype(np.int32)
        wide = sparse.csr_array(
            (X.data, places[X.indices], X.indptr), (len(y), HASHED_FEATURES)
        ).sorted_indices()
        used = wide[:, np.unique(wide.indices)]
        calls = [lambda X=X, y=y, C=C: fs.train(X, y, C=C, progress=False) for X in (wide, used)]
        whole, alone = fastest(calls, 3, 0.1)
        with peak_memory() as peak:
            size = calls[0]().weights.nbytes
        measured = f"{peak[0] / size:.2f}× the weights beyond X; "
        measured += f"{whole / alone:.2f}× the time of the used columns alone"
        yield [f"hashed columns, {used.shape[1]:,} used", dimensions(shape_of(wide, y)), measured]
