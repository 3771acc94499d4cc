"""The kernels of a training loop, against PyTorch in float64."""

import numpy as np
import pytest
import reference as ref
from reference import assert_all_close, assert_close, normal, problem

import fastsoftmax as fs

torch = pytest.importorskip("torch")
functional = torch.nn.functional
pytestmark = pytest.mark.parametrize("dtype", ref.FLOATS)


def leaves(*arrays):
    return [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in arrays]


def test_masked_attention_and_its_backward_pass(dtype):
    (z, grad), causal = normal((2, 3, 40, 40), dtype), torch.ones(40, 40, dtype=torch.bool).tril()
    (scores,) = leaves(z)
    hidden = scores.masked_fill(~causal, -torch.inf)
    hidden.softmax(-1).backward(torch.tensor(grad).double())
    p = fs.softmax(z, where=causal)
    found = p, fs.log_softmax(z, where=causal), fs.logsumexp(z, where=causal), fs.softmax_backward(p, grad)
    expected = hidden.softmax(-1), hidden.log_softmax(-1), hidden.logsumexp(-1), scores.grad
    assert_all_close(found, [each.detach() for each in expected], dtype)


def test_a_language_models_head(dtype):
    X, y, weights, bias = problem(120, 48, 500, dtype)
    y[::7] = -100
    tensors = leaves(weights, bias, X)
    loss = functional.cross_entropy(
        tensors[2] @ tensors[0] + tensors[1], torch.tensor(y), label_smoothing=0.1
    )
    grad_X, options = np.empty((4, 30, 48), dtype), {"ignore_index": -100, "label_smoothing": 0.1}
    found = fs.loss_and_gradient(
        X.reshape(4, 30, 48), y.reshape(4, 30), weights, bias, grad_X=grad_X, **options
    )
    assert_all_close(
        (*found, grad_X.reshape(X.shape)), (loss.item(), *torch.autograd.grad(loss, tensors)), dtype
    )


def test_each_rows_gradient(dtype):
    X, y, weights, bias = problem(60, 20, 7, dtype)
    gradient = torch.func.grad(
        lambda both, x, label: functional.cross_entropy(x @ both[:-1] + both[-1], label)
    )
    both, rows = torch.tensor(np.vstack([weights, bias])).double(), torch.tensor(X).double()
    each = torch.func.vmap(gradient, (None, 0, 0))(both, rows, torch.tensor(y))
    norms, total = each.norm(dim=(1, 2)), np.zeros((21, 7), dtype)
    assert_close(fs.gradient_norms(X, y, weights, bias), norms, dtype)
    fs.accumulate_gradient(X, y, weights, bias, total[:-1], total[-1], clip=4.0)
    assert_close(total, torch.einsum("i,ijk", (4.0 / norms).clamp(max=1), each), dtype)


def test_adamw(dtype):
    params, moments, options = (
        normal(100, dtype),
        np.zeros((2, 100), dtype),
        {"betas": (0.8, 0.95), "eps": 1e-4},
    )
    (tensor,) = leaves(params)
    optimiser = torch.optim.AdamW([tensor], 0.1, weight_decay=0.3, **options)
    for step in range(1, 11):
        tensor.grad = torch.tensor(normal(100, dtype, seed=step)).double()
        optimiser.step()
        fs.adam_update(params, tensor.grad, 0.1, *moments, step, weight_decay=0.3, **options)
    assert_close(params, tensor.detach(), dtype)


def test_a_tensor_cannot_be_written_in_place(dtype):
    (tensor,) = leaves(np.zeros(3, dtype))
    with pytest.raises(TypeError, match=r"not Tensor. Pass parameters.detach\(\).numpy\(\)"):
        fs.sgd_update(tensor, np.ones(3), 0.1)
    with pytest.raises(TypeError, match="out is written in place"):
        fs.softmax(np.ones(3), out=tensor)
