"""The kernels: softmax and its relatives, cross-entropy, the linear model's gradient, and the update."""

from fastsoftmax.kernels import overloads as _overloads  # noqa: F401
from fastsoftmax.kernels.gradients import accumulate_gradient, loss_and_gradient, sgd_update
from fastsoftmax.kernels.scores import cross_entropy, cross_entropy_gradient, log_softmax, logsumexp, softmax

__all__ = [
    "accumulate_gradient",
    "cross_entropy",
    "cross_entropy_gradient",
    "log_softmax",
    "logsumexp",
    "loss_and_gradient",
    "sgd_update",
    "softmax",
]
