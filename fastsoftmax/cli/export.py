"""`fastsoftmax export`: a model as an ONNX graph."""

import json
from pathlib import Path
from typing import Any

import click
import numpy as np

import fastsoftmax
from fastsoftmax.cli import options, terminal
from fastsoftmax.cli.outputs import check_outputs
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.drivers.routes import refuse_nan_model
from fastsoftmax.support.arrays import Array
from fastsoftmax.support.extras import require
from fastsoftmax.support.storage import replacing
from fastsoftmax.support.wording import texts

# Old enough for any runtime in use.
_OPSET, _IR_VERSION = 13, 7
_MOST_BYTES = 2**31 - 2**20  # a protocol buffer's limit


@click.command(epilog=options.example("export model.npz -o model.onnx"))
@options.model
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The .onnx file to write.")
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float64"]),
    help="The graph's precision.  [default: the model's]",
)
def export(model_path: Path, output: Path, dtype: str | None) -> None:
    """Write a model as an ONNX graph, from X to `label` and `probabilities`."""
    check_outputs([output], inputs=[model_path])
    model = fastsoftmax.load(model_path)
    if model.encoder is not None:
        model.encoder.refuse_for(
            "which the ONNX graph cannot hold. Predict with fastsoftmax, or encode the table first."
        )
    model._refuse_offset("which the ONNX graph has no input for.")
    precision = np.dtype(dtype or checks.working_dtype(model.weights.dtype))
    contents = _graph(model, precision).SerializeToString()
    with replacing(output) as file:
        file.write(contents)
    terminal.say(f"Wrote {output}. Its input X is {precision}, of shape (rows, {len(model.weights)}).")


def _labels(classes: Array) -> Array:
    """In a type that ONNX has. What is no number becomes text."""
    plain = np.array(classes.tolist()) if classes.dtype.kind == "O" else classes
    if plain.dtype.kind in "iu" and plain.max() < 2**63:
        return plain.astype(np.int64)
    return plain if plain.dtype.kind in "buf" else np.array(texts(classes), object)


def _graph(model: fastsoftmax.Model, dtype: np.dtype[Any]) -> Any:
    onnx = require("onnx", "onnx")
    helper, (features, classes) = onnx.helper, model.weights.shape
    refuse_nan_model(model.weights, model.bias)
    if (size := (features + 1) * classes * dtype.itemsize) > _MOST_BYTES:
        raise ValueError(f"The weights take {size / 2**30:.1f} GiB, but an ONNX file holds less than 2 GiB.")
    arrays = {
        "weights": model.weights.astype(dtype),
        "bias": model.bias.astype(dtype),
        "classes": _labels(model.classes),
    }
    weights, _, labels = constants = [
        onnx.numpy_helper.from_array(array, name) for name, array in arrays.items()
    ]
    nodes = [
        helper.make_node("Gemm", ["X", "weights", "bias"], ["scores"]),
        helper.make_node("Softmax", ["scores"], ["probabilities"], axis=1),
        helper.make_node("ArgMax", ["scores"], ["best"], axis=1, keepdims=0),
        helper.make_node("Gather", ["classes", "best"], ["label"]),
    ]
    inputs = [helper.make_tensor_value_info("X", weights.data_type, ["rows", features])]
    outputs = [
        helper.make_tensor_value_info("label", labels.data_type, ["rows"]),
        helper.make_tensor_value_info("probabilities", weights.data_type, ["rows", classes]),
    ]
    graph = helper.make_model(
        helper.make_graph(nodes, "softmax_regression", inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fastsoftmax",
        producer_version=fastsoftmax.__version__,
    )
    notes = {"classes": texts(model.classes), "feature_names": model.feature_names}
    helper.set_model_props(graph, {name: json.dumps(value) for name, value in notes.items() if value})
    return graph
