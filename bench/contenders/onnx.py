"""ONNX Runtime on the CPU: fixed shapes, every optimisation, and inputs and outputs bound in advance."""

import numpy as np
import onnxruntime
from onnx import helper, parser

from ..machine import THREADS

OPSET = 18
IR_VERSION = 8


def _declare(arrays):
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in arrays.items()
    ]


def _bind(nodes, inputs, **output_shapes):
    """Return a call that runs the nodes, one per line in ONNX's text syntax."""
    dtype = next(iter(inputs.values())).dtype
    outputs = {name: np.empty(shape, dtype) for name, shape in output_shapes.items()}
    nodes = [parser.parse_node(line) for line in nodes.strip().splitlines()]
    graph = helper.make_graph(nodes, "case", _declare(inputs), _declare(outputs))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name, array in outputs.items():
        binding.bind_output(name, "cpu", 0, dtype, array.shape, array.ctypes.data)
    answer = tuple(outputs.values())

    def call():
        session.run_with_iobinding(binding)
        return answer

    return call


def _targets(y, dtype):
    return {"y": y[:, None], "minus_ones": np.full((len(y), 1), -1, dtype)}


def softmax(z):
    return _bind("out = Softmax(z)", {"z": z}, out=z.shape)


def log_softmax(z):
    return _bind("out = LogSoftmax(z)", {"z": z}, out=z.shape)


def logsumexp(z):
    return _bind("out = ReduceLogSumExp<keepdims=0>(z, axes)", {"z": z, "axes": np.array([1])}, out=[len(z)])


def cross_entropy(z, y):
    nodes = """
        log_p = LogSoftmax(z)
        picked = GatherElements<axis=1>(log_p, y)
        mean = ReduceMean<keepdims=0>(picked)
        loss = Neg(mean)
    """
    return _bind(nodes, {"z": z, "y": y[:, None]}, loss=())


def cross_entropy_gradient(z, y):
    nodes = """
        p = Softmax(z)
        residuals = ScatterElements<axis=1, reduction="add">(p, y, minus_ones)
        out = Mul(residuals, scale)
    """
    inputs = {"z": z, "scale": np.full(1, 1 / len(z), z.dtype), **_targets(y, z.dtype)}
    return _bind(nodes, inputs, out=z.shape)


def loss_and_gradient(X, y, weights, bias):
    nodes = """
        z = Gemm(X, weights, bias)
        p = Softmax(z)
        picked = GatherElements<axis=1>(p, y)
        log_picked = Log(picked)
        mean = ReduceMean<keepdims=0>(log_picked)
        loss = Neg(mean)
        residuals = ScatterElements<axis=1, reduction="add">(p, y, minus_ones)
        summed = Gemm<transA=1>(X, residuals)
        grad_weights = Mul(summed, scale)
        grad_bias = ReduceMean<keepdims=0>(residuals, axes)
    """
    inputs = {"X": X, "weights": weights, "bias": bias, **_targets(y, X.dtype)}
    inputs |= {"scale": np.full(1, 1 / len(X), X.dtype), "axes": np.array([0])}
    return _bind(nodes, inputs, loss=(), grad_weights=weights.shape, grad_bias=bias.shape)
