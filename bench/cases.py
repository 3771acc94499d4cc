"""The table of what is timed, and the input for each case."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fastsoftmax.files.idx import read_idx_folder

LEARNING_RATE = 0.01
MOMENTUM = 0.9
MNIST_SHAPE = (60_000, 784, 10)

# Shapes are (rows, classes), (rows, features, classes) or (parameters,). The odd ones fit no vector or
# tile evenly, so they show a kernel that is fast only on round numbers.
SHAPES = {
    "softmax": [
        *[(1_000_000, 10), (65_536, 100), (4_096, 1_000), (128, 50_257), (32, 10)],
        *[(1_000_003, 3), (250_007, 17), (4_099, 997)],
    ],
    "log_softmax": [(1_000_000, 10), (4_096, 1_000)],
    "logsumexp": [(250_007, 10), (4_096, 1_000)],
    "cross_entropy": [(1_000_000, 10), (4_096, 1_000)],
    "cross_entropy_gradient": [(1_000_000, 10), (4_096, 1_000)],
    "accumulate_gradient": [(10_000, 784, 10)],
    "loss_and_gradient": [
        *[MNIST_SHAPE, (600_000, 48, 7), (48_000, 384, 100), (24_000, 768, 1_000)],
        *[(100_003, 51, 3), (20_011, 389, 17), (10_007, 383, 101)],
    ],
    "sgd_update": [(10_000_000,), (1_000_003,)],
}
EPOCH_BATCH_SIZES = [1, 32, 256]


class Case(NamedTuple):
    """One line of the report."""

    kernel: str
    shape: tuple[int, ...]
    dtype: str
    batch_size: int | None = None

    @property
    def name(self) -> str:
        """The words that `-k` selects by."""
        batch = f"-batch{self.batch_size}" if self.batch_size else ""
        return f"{self.kernel}-{'x'.join(map(str, self.shape))}{batch}-{self.dtype}"


CASES = [
    case
    for dtype in ("float32", "float64")
    for case in [
        *(Case(kernel, shape, dtype) for kernel, shapes in SHAPES.items() for shape in shapes),
        *(Case("sgd_epoch", MNIST_SHAPE, dtype, batch_size) for batch_size in EPOCH_BATCH_SIZES),
    ]
]


def mnist_folder() -> Path | None:
    """Return MNIST's folder under FASTSOFTMAX_DATA, if there is one."""
    root = os.environ.get("FASTSOFTMAX_DATA")
    return Path(root, "mnist") if root and Path(root, "mnist").is_dir() else None


def make_inputs(case: Case) -> tuple:
    """Return the arguments of the contenders' function for this case."""
    random = np.random.default_rng(0)

    def normal(*shape: int) -> np.ndarray:
        return random.standard_normal(shape, case.dtype)

    rows, classes = case.shape[0], case.shape[-1]
    y = random.integers(classes, size=rows)
    match case.kernel:
        case "softmax" | "log_softmax" | "logsumexp":
            return (3 * normal(rows, classes),)
        case "cross_entropy" | "cross_entropy_gradient":
            return 3 * normal(rows, classes), y
        case "accumulate_gradient" | "loss_and_gradient":
            features = case.shape[1]
            X = random.random((rows, features), case.dtype)
            return X, y, normal(features, classes) / features**0.5, normal(classes)
        case "sgd_update":
            return normal(rows), normal(rows), normal(rows)
        case "sgd_epoch":
            if folder := mnist_folder():
                X, y = read_idx_folder(folder).train
            else:
                # Centred, because steps on uncentred noise are unstable and amplify rounding differences.
                X = random.random(case.shape[:2], case.dtype) - 0.5
            return X.astype(case.dtype, copy=False), y.astype(np.int64), classes, case.batch_size
    raise ValueError(f"No inputs are defined for {case.kernel}.")
