"""PyTorch on the CPU. Unless a function says otherwise, gradients are written out, to spare autograd."""

import torch
from torch.nn import functional

from ..cases import CLIP, LEARNING_RATE, MOMENTUM, WEIGHT_DECAY
from ..machine import THREADS

torch.set_num_threads(THREADS)


def _tensors(*arrays):
    return map(torch.from_numpy, arrays)


def softmax(z):
    z = torch.from_numpy(z)
    out = torch.empty_like(z)
    return lambda: torch.softmax(z, 1, out=out)


def log_softmax(z):
    z = torch.from_numpy(z)
    out = torch.empty_like(z)
    return lambda: torch.log_softmax(z, 1, out=out)


def logsumexp(z):
    z = torch.from_numpy(z)
    out = z.new_empty(len(z))
    return lambda: torch.logsumexp(z, 1, out=out)


def cross_entropy(z, y):
    log_probabilities, y = log_softmax(z), torch.from_numpy(y)
    return lambda: functional.nll_loss(log_probabilities(), y)


def cross_entropy_gradient(z, y):
    probabilities = softmax(z)
    z, y = _tensors(z, y[:, None])
    minus_ones = z.new_full(y.shape, -1)
    return lambda: probabilities().scatter_add_(1, y, minus_ones).mul_(1 / len(z))


def cross_entropy_with_gradient(z, y):
    log_probabilities, y = log_softmax(z), torch.from_numpy(y)
    minus_ones = torch.from_numpy(z).new_full((len(y), 1), -1)

    def call():
        out = log_probabilities()
        loss = functional.nll_loss(out, y)
        return loss, out.exp_().scatter_add_(1, y[:, None], minus_ones).mul_(1 / len(y))

    return call


def _gradient(X, y, weights, bias, *, scale, keep):
    """Each call sets the gradients to keep × their old value + scale × the sum over the rows."""
    X, y, weights, bias = _tensors(X, y, weights, bias)
    scores, minus_ones = X.new_empty(len(X), len(bias)), X.new_full((len(X), 1), -1)
    grad_weights, grad_bias = torch.zeros_like(weights), torch.zeros_like(bias)

    def call():
        torch.log_softmax(torch.addmm(bias, X, weights, out=scores), 1, out=scores)
        loss = functional.nll_loss(scores, y, reduction="sum") * scale
        residuals = scores.exp_().scatter_add_(1, y[:, None], minus_ones)
        grad_weights.addmm_(X.T, residuals, beta=keep, alpha=scale)
        return loss, grad_weights, grad_bias.mul_(keep).add_(residuals.sum(0), alpha=scale)

    return call


def accumulate_gradient(X, y, weights, bias):
    return _gradient(X, y, weights, bias, scale=1, keep=1)


def loss_and_gradient(X, y, weights, bias):
    return _gradient(X, y, weights, bias, scale=1 / len(X), keep=0)


def sgd_update(parameters, gradient, velocity):
    parameters, gradient, velocity = _tensors(parameters.copy(), gradient, velocity.copy())
    parameters.grad = gradient
    optimiser = torch.optim.SGD([parameters], LEARNING_RATE, MOMENTUM, fused=True)
    optimiser.state[parameters]["momentum_buffer"] = velocity

    def call():
        optimiser.step()
        return parameters, velocity

    return call


def sgd_epoch(X, y, classes, batch_size):
    X, y = _tensors(X, y)
    targets = functional.one_hot(y, classes).to(X.dtype)
    batches = list(zip(X.split(batch_size), targets.split(batch_size), strict=True))

    @torch.inference_mode()
    def call():
        weights, bias = X.new_zeros(X.shape[1], classes), X.new_zeros(classes)
        for batch, batch_targets in batches:
            step = -LEARNING_RATE / batch.shape[0]
            residuals = torch.addmm(bias, batch, weights).softmax(1).sub_(batch_targets)
            weights.addmm_(batch.T, residuals, alpha=step)
            bias.add_(residuals.sum(0), alpha=step)
        return weights, bias

    return call


def causal_softmax(z, mask):
    z, mask = _tensors(z, mask)
    out, penalty = torch.empty_like(z), torch.where(mask, 0.0, -torch.inf).to(z.dtype)
    return lambda: torch.softmax(torch.add(z, penalty, out=out), -1, out=out)


def softmax_backward(p, grad):
    """The kernel that autograd calls, without its allocation."""
    p, grad = _tensors(p, grad)
    out = torch.empty_like(p)
    return lambda: torch.ops.aten._softmax_backward_data.out(grad, p, 1, p.dtype, grad_input=out)


def clipped_gradient(X, y, weights, bias):
    """`vmap` of `grad`, as PyTorch's tutorial has it. NumPy's column shows the closed form."""
    X, y, *parameters = _tensors(X, y, weights, bias)
    totals = [torch.zeros_like(each) for each in parameters]
    gradient = torch.func.grad(lambda both, x, label: functional.cross_entropy(x @ both[0] + both[1], label))
    each_row = torch.func.vmap(gradient, (None, 0, 0))

    def call():
        of_weights, of_bias = each_row(parameters, X, y)
        norms = torch.hypot(torch.linalg.vector_norm(of_weights, dim=(1, 2)), of_bias.norm(dim=1))
        factors = (CLIP / norms).clamp_(max=1)
        return totals[0].add_(torch.tensordot(factors, of_weights, 1)), totals[1].add_(factors @ of_bias)

    return call


def head_gradients(X, y, weights, bias):
    """`nn.Linear`, the loss and autograd, as a training loop has them."""
    X, y, weights, bias = _tensors(X, y, weights.T.copy(), bias)
    leaves = [each.requires_grad_() for each in (weights, bias, X)]

    def call():
        loss = functional.cross_entropy(functional.linear(X, weights, bias), y)
        grad_weights, grad_bias, grad_X = torch.autograd.grad(loss, leaves)
        return loss.detach(), grad_weights.T, grad_bias, grad_X

    return call


def adam_update(params, grad):
    params, grad = _tensors(params.copy(), grad)
    params.grad = grad
    optimiser = torch.optim.AdamW([params], LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)

    def call():
        optimiser.step()
        return params, optimiser.state[params]["exp_avg"], optimiser.state[params]["exp_avg_sq"]

    return call
