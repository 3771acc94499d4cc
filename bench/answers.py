"""No call is timed until it has given NumPy's answer."""

import numpy as np

# As a fraction of an array's largest entry. Peers' float32 sums over a million rows lose this much.
TOLERANCE = {"float32": 1e-3, "float64": 1e-9}


def arrays(answer: object) -> list[np.ndarray]:
    """Copy a call's answer, whose memory the next call reuses."""
    parts = answer if isinstance(answer, tuple) else [answer]
    return [np.asarray(part).copy() for part in parts]


def check(answer: object, reference: list[np.ndarray], dtype: str) -> None:
    for found, expected in zip(arrays(answer), reference, strict=True):
        assert found.shape == expected.shape
        assert found.ndim == 0 or found.dtype == dtype
        assert np.abs(found - expected).max() <= TOLERANCE[dtype] * np.abs(expected).max()
