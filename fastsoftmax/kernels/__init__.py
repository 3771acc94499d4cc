"""The kernels: softmax and its relatives, cross-entropy, the linear model's gradient, and the update."""

import sys

from fastsoftmax.kernels.api import njit as _njit  # noqa: F401
from fastsoftmax.kernels.api.cross_entropy import (
    cross_entropy,
    cross_entropy_and_gradient,
    cross_entropy_gradient,
)
from fastsoftmax.kernels.api.gradient import accumulate_gradient, loss_and_gradient
from fastsoftmax.kernels.api.softmax import log_softmax, logsumexp, softmax
from fastsoftmax.kernels.api.update import sgd_update
from fastsoftmax.kernels.operands import layout as _layout

__all__ = [
    "accumulate_gradient",
    "cross_entropy",
    "cross_entropy_and_gradient",
    "cross_entropy_gradient",
    "log_softmax",
    "logsumexp",
    "loss_and_gradient",
    "sgd_update",
    "softmax",
]

# Users' pickles name these modules: the first two for the functions above, the last after `partial_fit`.
sys.modules[f"{__name__}.scores"] = sys.modules[f"{__name__}.gradients"] = sys.modules[__name__]
sys.modules[f"{__name__}.layout"] = _layout
