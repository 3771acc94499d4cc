"""Conjugate gradients, L-BFGS and the line search, each alone, against NumPy."""

import itertools
import math

import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from fastsoftmax.kernels.fitting.line_search import Probe
from fastsoftmax.solvers.exact.methods.conjugate_gradients import conjugate_gradients
from fastsoftmax.solvers.exact.methods.lbfgs import LBFGS
from fastsoftmax.solvers.exact.point import line_search

SIZE = 16
ROOT = ref.normal((40, SIZE))
MATRIX, TARGET = ROOT.T @ ROOT, ref.normal(SIZE, seed=1)
JACOBI = np.diag(1 / MATRIX.diagonal())


def operator(matrix):
    return lambda vector, out: np.matmul(matrix, vector, out=out)


def solving(matrix, target, out):
    return conjugate_gradients(operator(matrix), operator(JACOBI), target, out, np.zeros((4, SIZE)), 1e-12)


def test_each_step_of_conjugate_gradients_is_best_in_its_krylov_space():
    out, basis = np.ones(SIZE), [JACOBI @ TARGET]
    for state in itertools.islice(solving(MATRIX, TARGET, out), 6):
        space = np.linalg.qr(np.transpose(basis))[0]
        assert_allclose(out, space @ np.linalg.solve(space.T @ MATRIX @ space, space.T @ TARGET), atol=1e-10)
        assert_allclose(state.residual, TARGET - MATRIX @ out, atol=1e-12)
        assert (state.energy, state.size) == pytest.approx(
            (TARGET @ out, state.residual @ JACOBI @ state.residual)
        )
        basis.append(JACOBI @ MATRIX @ basis[-1])


def test_conjugate_gradients_solve_the_system():
    out = np.zeros(SIZE)
    list(itertools.islice(solving(MATRIX, TARGET, out), 2 * SIZE))
    assert_allclose(out, np.linalg.solve(MATRIX, TARGET))


def test_conjugate_gradients_stay_finite_without_curvature_or_target():
    out = np.ones(SIZE)
    assert next(solving(0 * MATRIX, TARGET, out)).steps == 1
    assert np.isfinite(out).all()
    assert [state.steps for state in solving(MATRIX, 0 * TARGET, out)] == [0]
    assert not out.any()


@pytest.mark.parametrize("count", [0, 1, 3, 7])
def test_lbfgs_is_bfgs_on_its_last_pairs(count):
    memory, steps, out = LBFGS(SIZE, np.dtype(float), 3), ref.normal((count, SIZE), seed=2), np.zeros(SIZE)
    for step in steps:
        memory.spare()[0][:], memory.spare()[1][:] = step, MATRIX @ step
        memory.keep(step @ MATRIX @ step)
        memory.keep(-1.0)  # a pair without curvature is ignored
    scale = memory.secant_scale(operator(JACOBI))
    last = steps[-1] if count else None
    assert scale == pytest.approx(
        last @ MATRIX @ last / (last @ MATRIX @ JACOBI @ MATRIX @ last) if count else 1
    )
    inverse = scale * JACOBI
    for step in steps[-3:]:
        product = step @ MATRIX @ step
        projection = np.eye(SIZE) - np.outer(step, MATRIX @ step) / product
        inverse = projection @ inverse @ projection.T + np.outer(step, step) / product
    memory.direction(TARGET, operator(JACOBI), scale, out)
    assert_allclose(out, -inverse @ TARGET, atol=1e-12)
    memory.forget()
    memory.direction(TARGET, operator(JACOBI), memory.secant_scale(operator(JACOBI)), out)
    assert_allclose(out, -JACOBI @ TARGET, atol=1e-12)


@given(st.floats(-4, 4), st.floats(-2, 6), st.sampled_from([0.2, 0.9]))
def test_the_line_search_descends_and_flattens_up_to_a_wall(place, steepness, flatness):
    wall, rate, tried = 10.0**place, 10.0 ** (steepness - place), []

    def value(length):
        return 4 * np.logaddexp(0, rate * (length - wall) - 3) / rate - length

    def slope(length):
        return 2 * (1 + math.tanh((rate * (length - wall) - 3) / 2)) - 1

    def probe(length):
        tried.append(length)
        return Probe(value(length) - value(0), slope(0) * length, slope(length) * length)

    step = line_search(probe, flatness, 1e-15)
    assert (step.length, step.trials) == (tried[-1], len(tried))
    assert value(step.length) < value(0)
    assert slope(step.length) / slope(0) <= flatness or step.trials >= 15


@pytest.mark.parametrize("found", [None, Probe(math.nan, math.nan, math.nan), Probe(1.0, -1.0, 2.0)])
def test_a_line_that_never_falls_gives_no_step(found):
    assert line_search(lambda length: found, 0.9, 1e-15) is None
