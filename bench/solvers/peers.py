"""Each peer's fit, with its own stopping rule turned off and a hook on its iterates.

A fit takes a problem, a number of iterations and, for a curve, a function to call with each iterate.
Libraries are imported inside the fits, so a peer's process holds only its own thread pools.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
from scipy import optimize, sparse

from tests.problems import Problem

Parameters = tuple[np.ndarray, np.ndarray]
Observer = Callable[[np.ndarray, np.ndarray], None]
FlatObserver = Callable[[np.ndarray], None]

DEFAULT = "scikit-learn default"
CHOLESKY = "newton-cholesky"
# The Hessian, its free part and that part's factor are held at once.
HESSIAN_COPIES = 3


@contextmanager
def _watching_scipy(observe: FlatObserver) -> Iterator[None]:
    minimize = optimize.minimize

    def watched(*args: Any, **options: Any) -> Any:
        return minimize(*args, **options | {"callback": observe})

    with patch.object(optimize, "minimize", watched):
        yield


@contextmanager
def _watching_newton_cg(observe: FlatObserver) -> Iterator[None]:
    from sklearn.utils import optimize as newton

    search = newton._line_search_wolfe12

    def watched(value: Any, gradient: Any, point: Any, direction: Any, *args: Any, **options: Any) -> Any:
        found = search(value, gradient, point, direction, *args, **options)
        observe(point + found[0] * direction)
        return found

    with patch.object(newton, "_line_search_wolfe12", watched):
        yield


@contextmanager
def _watching_newton_cholesky(observe: FlatObserver) -> Iterator[None]:
    from sklearn.linear_model._glm._newton_solver import NewtonCholeskySolver

    search = NewtonCholeskySolver.line_search

    def watched(solver: Any, *args: Any, **options: Any) -> None:
        search(solver, *args, **options)
        observe(solver.coef.ravel(order="F"))

    # On an ill-conditioned Hessian it falls back to SciPy's L-BFGS.
    with patch.object(NewtonCholeskySolver, "line_search", watched), _watching_scipy(observe):
        yield


WATCHERS = {"lbfgs": _watching_scipy, "newton-cg": _watching_newton_cg, CHOLESKY: _watching_newton_cholesky}


def _fitted(estimator: Any, problem: Problem) -> Parameters:
    estimator.fit(problem.X, problem.y)
    return estimator.coef_.T, estimator.intercept_


def _sklearn(solver: str, problem: Problem, steps: int, observe: Observer | None) -> Parameters:
    from sklearn.linear_model import LogisticRegression

    def unpack(flat: np.ndarray) -> None:
        table = flat.reshape(problem.X.shape[1] + 1, -1)
        observe(table[:-1], table[-1])

    with WATCHERS[solver](unpack) if observe else nullcontext():
        estimator = LogisticRegression(C=problem.C, solver=solver, tol=0, max_iter=steps, random_state=0)
        return _fitted(estimator, problem)


def _sklearn_default(problem: Problem, steps: int, observe: Observer | None) -> Parameters:
    from sklearn.linear_model import LogisticRegression

    return _fitted(LogisticRegression(C=problem.C), problem)


def _intelex(problem: Problem, steps: int, observe: Observer | None) -> Parameters:
    from sklearnex.linear_model import LogisticRegression

    def unpack(flat: np.ndarray) -> None:
        table = flat.reshape(-1, problem.X.shape[1] + 1).T
        observe(table[1:], table[0])

    with _watching_scipy(unpack) if observe else nullcontext():
        return _fitted(LogisticRegression(C=problem.C, tol=0, max_iter=steps), problem)


def _torch(problem: Problem, steps: int, observe: Observer | None) -> Parameters:
    import torch
    from torch.optim import lbfgs

    def as_tensor(matrix: Any) -> Any:
        if sparse.issparse(matrix):
            matrix = matrix.tocsr().sorted_indices()
            return torch.sparse_csr_tensor(matrix.indptr, matrix.indices, matrix.data, matrix.shape)
        return torch.from_numpy(matrix)

    X, transposed, y = as_tensor(problem.X), as_tensor(problem.X.T), torch.from_numpy(problem.y)
    table = torch.zeros(X.shape[1] + 1, int(y.max()) + 1, dtype=X.dtype)
    weights, bias, strength = table[:-1], table[-1], 1 / (problem.C * len(y))

    # Autograd would transpose a sparse X on every pass, so it stops at the scores.
    def value_and_gradient() -> Any:
        scores = (X @ weights + bias).requires_grad_()
        loss = torch.nn.functional.cross_entropy(scores, y)
        loss.backward()
        table.grad = torch.vstack([transposed @ scores.grad + strength * weights, scores.grad.sum(0)])
        return loss.detach() + strength / 2 * weights.square().sum()

    search = lbfgs._strong_wolfe

    def watched(function: Any, point: Any, length: Any, direction: Any, *args: Any, **options: Any) -> Any:
        found = search(function, point, length, direction, *args, **options)
        moved = (point[0] + found[2] * direction.view_as(table)).numpy()
        observe(moved[:-1], moved[-1])
        return found

    limits = {"max_iter": steps, "max_eval": 25 * steps, "tolerance_grad": 0, "tolerance_change": 0}
    with patch.object(lbfgs, "_strong_wolfe", watched) if observe else nullcontext():
        torch.optim.LBFGS([table], line_search_fn="strong_wolfe", **limits).step(value_and_gradient)
    return weights.numpy(), bias.numpy()


class Peer(NamedTuple):
    """A fit, the module that it needs, and whether its iterates can be observed."""

    fit: Callable[[Problem, int, Observer | None], Parameters]
    module: str = "sklearn"
    observable: bool = True


PEERS = {
    "intelex": Peer(_intelex, "sklearnex"),
    "newton-cg": Peer(partial(_sklearn, "newton-cg")),
    "PyTorch L-BFGS": Peer(_torch, "torch"),
    "lbfgs": Peer(partial(_sklearn, "lbfgs")),
    CHOLESKY: Peer(partial(_sklearn, CHOLESKY)),
    "saga": Peer(partial(_sklearn, "saga"), observable=False),
    DEFAULT: Peer(_sklearn_default, observable=False),
}


def obstacle(name: str, problem: Problem) -> str | None:
    """Return why a peer cannot run on this problem, if it cannot."""
    if not find_spec(PEERS[name].module):
        return "not installed"
    if name == "intelex" and sparse.issparse(problem.X):
        return "it hands sparse X to lbfgs"
    needed = HESSIAN_COPIES * problem.X.dtype.itemsize * _parameters(problem) ** 2
    if name == CHOLESKY and needed > os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"):
        return f"its Hessian needs {needed / 2**30:,.0f} GiB"
    return None


def likeliest_first(names: list[str], problem: Problem) -> list[str]:
    """Order peers so that an early winner cuts the others short. The order changes no winner."""
    if sparse.issparse(problem.X):
        favourite = "newton-cg"
    else:
        favourite = CHOLESKY if _parameters(problem) < 1000 else "intelex"
    return sorted(names, key=lambda name: name != favourite)


def _parameters(problem: Problem) -> int:
    return (problem.X.shape[1] + 1) * (int(problem.y.max()) + 1)
