"""The table of what is timed, and the input for each case."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.tables.readers import read_data

LEARNING_RATE = 0.01
MOMENTUM, WEIGHT_DECAY, CLIP = 0.9, 0.01, 1.0
HEAD_SHAPE = (4_096, 768, 32_000)
MNIST_SHAPE, WIDE_SHAPE = (60_000, 784, 10), (2_048, 4_096, 1_024)

# Shapes are (rows, classes), (rows, features, classes) or (parameters,). These are timed in both dtypes.
MAIN_SHAPES = {
    "softmax": [(1_000_000, 10), (65_536, 100), (4_096, 1_000), (128, 50_257), (32, 10)],
    "loss_and_gradient": [MNIST_SHAPE, (600_000, 48, 7), (48_000, 384, 100), (24_000, 768, 1_000)],
    "sgd_update": [(10_000_000,)],
}
# These are timed in float32. The odd ones fit no vector or tile evenly, so they show a kernel that is fast
# only on round numbers.
MORE_SHAPES = {
    "softmax": [(1_000_000, 2), (1_000_003, 3), (1_000_000, 4), (500_000, 16), (250_007, 17), (4_099, 997)],
    "log_softmax": [(1_000_000, 10), (65_536, 100), (4_096, 1_000), (128, 50_257)],
    "logsumexp": [(250_007, 10), (4_096, 1_000)],
    "cross_entropy": [(1_000_000, 10), (4_096, 1_000)],
    "cross_entropy_gradient": [(1_000_000, 10), (4_096, 1_000)],
    "cross_entropy_with_gradient": [(4_096, 32_000)],
    "causal_softmax": [(400_000, 10), (65_536, 128), (4_096, 1_024)],
    "softmax_backward": [(1_000_000, 10), (65_536, 100), (4_096, 1_000), (256, 1_000)],
    "accumulate_gradient": [(10_000, 784, 10)],
    "clipped_gradient": [(256, 784, 10), (10_000, 784, 10), (100_000, 48, 7), (2_048, 384, 100)],
    "head_gradients": [(60_000, 128, 10), HEAD_SHAPE],
    "adam_update": [(100_000,), (10_000_000,)],
    "loss_and_gradient": [
        (600_000, 48, 2),
        (100_003, 51, 3),
        (20_011, 389, 17),
        (10_007, 383, 101),
        WIDE_SHAPE,
        (4_096, 512, 10_000),
        (512, 100, 100_000),
        (1_000, 20_000, 100),
    ],
    "predict_proba": [(1, 784, 10), (4, 784, 10), (100_000, 784, 10), WIDE_SHAPE],
    "estimator_predict_proba": [(1, 784, 10), (100_000, 784, 10)],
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


def _cases(dtype: str, *tables: dict[str, list]) -> list[Case]:
    kernels = dict.fromkeys(kernel for table in tables for kernel in table)
    return [
        *(
            Case(kernel, shape, dtype)
            for kernel in kernels
            for table in tables
            for shape in table.get(kernel, [])
        ),
        *(Case("sgd_epoch", MNIST_SHAPE, dtype, batch_size) for batch_size in EPOCH_BATCH_SIZES),
    ]


CASES = [*_cases("float32", MAIN_SHAPES, MORE_SHAPES), *_cases("float64", MAIN_SHAPES)]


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
        case "causal_softmax":
            return 3 * normal(rows // classes, classes, classes), np.tri(classes, dtype=bool)
        case "softmax_backward":
            return random.dirichlet(np.ones(classes), rows).astype(case.dtype), normal(rows, classes)
        case "adam_update":
            return normal(rows), normal(rows)
        case "cross_entropy" | "cross_entropy_gradient" | "cross_entropy_with_gradient":
            return 3 * normal(rows, classes), y
        case kernel if len(case.shape) == 3 and kernel != "sgd_epoch":
            features = case.shape[1]
            X = random.random((rows, features), case.dtype)
            parameters = normal(features, classes) / features**0.5, normal(classes)
            return (X, *parameters) if case.kernel.endswith("predict_proba") else (X, y, *parameters)
        case "sgd_update":
            return normal(rows), normal(rows), normal(rows)
        case "sgd_epoch":
            if folder := mnist_folder():
                X, y, *_ = read_data(folder)
            else:
                # Centred, because steps on uncentred noise are unstable and amplify rounding differences.
                X = random.random(case.shape[:2], case.dtype) - 0.5
            return X.astype(case.dtype, copy=False), y.astype(np.int64), classes, case.batch_size
    raise ValueError(f"No inputs are defined for {case.kernel}.")


def with_parameters(estimator: Any, weights: np.ndarray, bias: np.ndarray) -> Any:
    """Fit a scikit-learn estimator to one row of each class, then give it these parameters."""
    estimator.fit(np.eye(len(bias), len(weights), dtype=weights.dtype), np.arange(len(bias)))
    estimator.coef_[...], estimator.intercept_[...] = weights.T, bias
    return estimator
