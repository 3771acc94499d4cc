"""The kernels: softmax and its relatives, cross-entropy, the linear model's gradient, and the update."""

from fastsoftmax.kernels.api import njit as _njit  # noqa: F401
from fastsoftmax.kernels.api.cross_entropy import (
    cross_entropy,
    cross_entropy_and_gradient,
    cross_entropy_gradient,
)
from fastsoftmax.kernels.api.gradient import accumulate_gradient, gradient_norms, loss_and_gradient
from fastsoftmax.kernels.api.softmax import log_softmax, logsumexp, softmax, softmax_backward
from fastsoftmax.kernels.api.update import adam_update, sgd_update

__all__ = [
    "accumulate_gradient",
    "adam_update",
    "cross_entropy",
    "cross_entropy_and_gradient",
    "cross_entropy_gradient",
    "gradient_norms",
    "log_softmax",
    "logsumexp",
    "loss_and_gradient",
    "sgd_update",
    "softmax",
    "softmax_backward",
]
