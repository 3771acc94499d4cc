"""`fastsoftmax export`: a model as an ONNX graph."""

from pathlib import Path

import click

import fastsoftmax
from fastsoftmax.cli import options, terminal
from fastsoftmax.cli.outputs import check_outputs
from fastsoftmax.kernels.api import checks
from fastsoftmax.model.onnx_graph import input_names
from fastsoftmax.support.wording import first_few


@click.command(epilog=options.example("export model.npz -o model.onnx"))
@options.model
@click.option("-o", "--output", type=options.OUTPUT, required=True, help="The .onnx file to write.")
@click.option(
    "--dtype",
    type=click.Choice(["float32", "float64"]),
    help="The graph's precision.  [default: the model's]",
)
def export(model_path: Path, output: Path, dtype: str | None) -> None:
    """Write a model as an ONNX graph, from X or a table's columns to `label` and `probabilities`."""
    check_outputs([output], inputs=[model_path])
    model = fastsoftmax.load(model_path)
    model.to_onnx(output, dtype=dtype)
    precision = dtype or checks.working_dtype(model.weights.dtype)
    if model.encoder is None or model.encoder.is_plain:
        inputs = f"Its input X is {precision}, of shape (rows, {len(model.weights)})"
    else:
        names = enumerate(input_names(model.encoder))
        listed = first_few(
            f"{name!r} ({'string' if at in model.encoder.texts else precision})" for at, name in names
        )
        inputs = f"Its inputs are of shape (rows, 1): {listed}"
    terminal.say(f"Wrote {output}. {inputs}.")
