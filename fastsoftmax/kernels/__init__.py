"""The kernels: softmax and its relatives, cross-entropy, the linear model's gradient, and the update."""

from fastsoftmax.kernels.api import njit as _njit  # noqa: F401
from fastsoftmax.kernels.api.cross_entropy import (
    cross_entropy,
    cross_entropy_and_gradient,
    cross_entropy_gradient,
)
from fastsoftmax.kernels.api.gradient import accumulate_gradient, loss_and_gradient
from fastsoftmax.kernels.api.softmax import log_softmax, logsumexp, softmax
from fastsoftmax.kernels.api.update import sgd_update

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
