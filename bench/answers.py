"""No call is timed until it has given NumPy's answer."""

import numpy as np

from fastsoftmax.cli.bench import TOLERANCES


def arrays(answer: object) -> list[np.ndarray]:
    """Copy a call's answer, whose memory the next call reuses."""
    parts = answer if isinstance(answer, tuple) else [answer]
    return [np.asarray(part).copy() for part in parts]


def check(answer: object, reference: list[np.ndarray], dtype: str) -> None:
    for found, expected in zip(arrays(answer), reference, strict=True):
        assert found.shape == expected.shape
        assert found.ndim == 0 or found.dtype == dtype
        assert np.abs(found - expected).max() <= TOLERANCES[dtype] * np.abs(expected).max()
