"""`fastsoftmax inspect`: how a model was fitted, and what it has learnt."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import fastsoftmax
from fastsoftmax.cli import options, plots, terminal
from fastsoftmax.cli.labels import texts
from fastsoftmax.cli.notes import noted
from fastsoftmax.cli.outputs import check_outputs
from fastsoftmax.kernels.operands.layout import Array


@click.command()
@options.model
@click.option(
    "--top", type=options.COUNT, default=5, show_default=True, help="Features to list for each class."
)
@click.option("--plot", type=options.OUTPUT, help="Draw the weights; as images, for pixel data.")
@options.as_json
def inspect(model_path: Path, top: int, plot: Path | None, as_json: bool) -> None:
    """Show a model's settings, convergence and strongest features."""
    check_outputs([plot], inputs=[model_path])
    plots.check(plot)
    model = fastsoftmax.load(model_path)
    names = model.feature_names or range(len(model.weights))
    report = {
        "features": len(names),
        "dtype": model.weights.dtype.name,
        "nonzero_weights": int(np.count_nonzero(model.weights)),
        "settings": model.settings,
        "converged": model.converged,
        "classes": [
            {"label": label, "bias": float(bias), "strongest": _strongest(weights, names, top)}
            for label, bias, weights in zip(model.classes.tolist(), model.bias, model.weights.T, strict=True)
        ],
        "history": [record._asdict() for record in model.history],
    }
    if as_json:
        terminal.print_json(report)
    else:
        _print(report)
    if plot:
        plots.weights(plot, model.weights, names, texts(model.classes), noted(model, "image_shape"))


def _strongest(weights: Array, names: Sequence[object], top: int) -> list[dict[str, object]]:
    """The largest of one class's weights that are not zero."""
    largest = np.argsort(-np.abs(weights), kind="stable")[:top]
    return [{"feature": names[i], "weight": float(weights[i])} for i in largest if weights[i]]


def _setting(value: Any) -> Any:
    if isinstance(value, dict):
        return ", ".join(f"{name}={each}" for name, each in value.items() if each is not None) or None
    return value


def _print(report: dict[str, Any]) -> None:
    last = report["history"][-1] if report["history"] else {}
    solver = report["settings"].get("solver")
    by_epoch = isinstance(solver, dict) and "epochs" in solver
    terminal.print_facts({
        "features": f"{report['features']:,}", "classes": f"{len(report['classes']):,}",
        "weights": f"{report['dtype']}, {report['nonzero_weights']:,} not zero",
        **{name: _setting(value) for name, value in report["settings"].items()},
        "converged": "not checked by this solver" if by_epoch else report["converged"],
        "steps": last.get("step"),
        **{name: f"{value:.6g}" for name, value in last.items() if name != "step" and value is not None},
    })  # fmt: skip
    rows = [
        (
            each["label"],
            f"{each['bias']:+.3g}",
            ", ".join(f"{found['feature']} ({found['weight']:+.3g})" for found in each["strongest"]),
        )
        for each in report["classes"]
    ]
    terminal.print_table(["class", "bias", "strongest features (weight per unit)"], rows, align="<><")
