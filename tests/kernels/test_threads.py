"""The same bits at any thread count. Run as a script, this file prints a digest of each result."""

import hashlib
import json
import os
import subprocess
import sys

import numpy as np
import pytest
import reference as ref

import fastsoftmax as fs
from fastsoftmax.kernels import runtime


def results(dtype):
    """Yield (name, arrays) for inputs large enough to be threaded."""
    for shape in [(60_001, 10), (2051, 301), (3, 200_003), (21_001, 101)]:
        z, y = ref.normal(shape, dtype, scale=3), ref.targets("hard", *shape)
        for kernel in (fs.softmax, fs.log_softmax, fs.logsumexp):
            yield f"{kernel.__name__} {shape}", [kernel(z), kernel(z, 0)]
        yield f"masks {shape}", [fs.softmax(z, where=z > 0), fs.softmax_backward(z, z * z)]
        for kernel in (fs.cross_entropy, fs.cross_entropy_gradient):
            yield f"{kernel.__name__} {shape}", [kernel(z, y, sample_weight=ref.sample_weights(len(z)))]

    parameters, gradient, velocity = ref.normal((3, 1_000_003), dtype)
    fs.sgd_update(parameters, gradient, 0.1, weight_decay=0.01, momentum=0.9, velocity=velocity)
    yield "sgd_update", [parameters, velocity]
    fs.adam_update(parameters, gradient, 0.1, velocity, gradient**2, 2, weight_decay=0.01)
    yield "adam_update", [parameters, velocity]

    for shape in [
        (20_011, 48, 7),
        (1501, 200, 37),
        (2111, 1031, 10),
        (701, 300, 301),
        (101, 5003, 3),
        (61, 301, 701),
    ]:
        values, y, weights, bias = ref.problem(*shape, dtype)
        for name, matrix in ref.MAIN_MATRICES.items():
            X = matrix(values)
            yield f"loss_and_gradient {name} {shape}", fs.loss_and_gradient(X, y, weights, bias)
            grad_X, total = np.empty_like(values), np.zeros_like(weights)
            fs.loss_and_gradient(X, y, weights, bias, grad_X=grad_X)
            fs.accumulate_gradient(X, y, weights, bias, total, None, clip=1.0)
            yield f"per row {name} {shape}", [grad_X, total, fs.gradient_norms(X, y, weights, bias)]
            for solver in (fs.SGD(batch_size=None, epochs=2, momentum=0.5), fs.Adam(epochs=1)):
                model = fs.train(X, y, solver=solver)
                fit = [model.weights, model.bias, model.history[-1].loss, model.predict_proba(X)]
                yield f"{type(solver).__name__} {name} {shape}", fit


def digests_with(threads):
    environment = os.environ | {"NUMBA_NUM_THREADS": str(threads), "PYTHONPATH": os.pathsep.join(sys.path)}
    child = subprocess.run([sys.executable, __file__], env=environment, capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


@pytest.fixture(scope="module")
def serial_digests():
    return digests_with(1)


@pytest.mark.parametrize("threads", [2, 5])
def test_kernels_and_fits_have_the_same_bits_at_any_thread_count(serial_digests, threads):
    assert serial_digests
    assert digests_with(threads) == serial_digests


if __name__ == "__main__":
    runtime.threads.usable_cores = lambda: 64
    digests = {
        f"{name} {dtype.__name__}": [hashlib.sha256(np.asarray(a).tobytes()).hexdigest() for a in arrays]
        for dtype in ref.FLOATS
        for name, arrays in results(dtype)
    }
    print(json.dumps(digests))
