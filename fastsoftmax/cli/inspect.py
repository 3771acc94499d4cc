"""`fastsoftmax inspect`: how a model was fitted, and what it has learnt."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

import fastsoftmax
from fastsoftmax.cli import options, terminal
from fastsoftmax.cli.notes import shown_classes
from fastsoftmax.cli.outputs import check_outputs
from fastsoftmax.model import plots
from fastsoftmax.model.model import counts_epochs
from fastsoftmax.support.arrays import Array


@click.command(epilog=options.example("inspect model.npz --top 3 --plot weights.png"))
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
    effects, unit = model._effects
    report = {
        "features": len(names),
        "dtype": model.weights.dtype.name,
        "nonzero_weights": int(np.count_nonzero(model.weights)),
        "settings": model.settings,
        "converged": model.converged,
        "gap": model.gap,
        "ranked_by": unit,
        "classes": [
            {
                "label": label,
                "bias": float(bias),
                "strongest": _strongest(model.weights[:, c], effects[:, c], names, top),
            }
            for c, (label, bias) in enumerate(zip(model.classes.tolist(), model.bias, strict=True))
        ],
        "history": [record._asdict() for record in model.history],
    }
    if as_json:
        terminal.print_json(report)
    else:
        _print(report, shown_classes(model), counts_epochs(model))
    if plot:
        model.plot_weights(plot)
        terminal.say(f"Drew {plot}.")


def _strongest(weights: Array, effects: Array, names: Sequence[object], top: int) -> list[dict[str, object]]:
    """The largest of one class's effects that are not zero."""
    largest = np.argsort(-np.abs(effects), kind="stable")[:top]
    return [
        {"feature": names[i], "weight": float(weights[i]), "effect": float(effects[i])}
        for i in largest
        if effects[i]
    ]


def _setting(value: Any) -> Any:
    if isinstance(value, list):
        shown = ", ".join(map(str, value[:10]))
        return f"{shown}, ..." if len(value) > 10 else shown
    if isinstance(value, dict):
        return (
            ", ".join(
                f"{name}={each}" for name, each in value.items() if each is not None and name != "class_names"
            )
            or None
        )
    return value


def _print(report: dict[str, Any], classes: list[str], by_epoch: bool) -> None:
    last = report["history"][-1] if report["history"] else {}
    terminal.print_facts(
        {
            "features": f"{report['features']:,}",
            "classes": f"{len(report['classes']):,}",
            "weights": f"{report['dtype']}, {report['nonzero_weights']:,} not zero",
            **{name: _setting(value) for name, value in report["settings"].items()},
            "converged": "not checked by this solver" if by_epoch else report["converged"],
            "gap": terminal.gap_text(report["gap"]),
            "steps": last.get("step"),
            **{name: f"{value:.6g}" for name, value in last.items() if name != "step" and value is not None},
        }
    )
    rows = [
        (
            name,
            f"{each['bias']:+.3g}",
            ", ".join(f"{found['feature']} ({found['effect']:+.3g})" for found in each["strongest"]),
        )
        for name, each in zip(classes, report["classes"], strict=True)
    ]
    terminal.print_table(["class", "bias", f"strongest features ({report['ranked_by']})"], rows, align="<><")
