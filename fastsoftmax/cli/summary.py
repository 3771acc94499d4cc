"""`fastsoftmax summary`: standard errors, tests and marginal effects."""

from pathlib import Path
from typing import Any

import click
import numpy as np

import fastsoftmax
from fastsoftmax.cli import options, terminal
from fastsoftmax.cli.datasets import read_dataset
from fastsoftmax.cli.labels import class_indices, label_if_present
from fastsoftmax.cli.notes import expectations
from fastsoftmax.cli.outputs import check_outputs
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.model import plots
from fastsoftmax.model.inference.fitting import refuse_settings
from fastsoftmax.model.inference.summary import Summary
from fastsoftmax.model.model import noted
from fastsoftmax.support.wording import texts

_FIELDS = (
    *(
        "names",
        "classes",
        "all_classes",
        "reference",
        "observations",
        "robust",
        "level",
        "redundant",
        "base_levels",
        "separated",
    ),
    *(
        "log_likelihood",
        "null_log_likelihood",
        "lr_statistic",
        "lr_df",
        "lr_p_value",
        "mcfadden_r2",
        "aic",
        "bic",
    ),
    *("coefficients", "standard_errors", "z", "p_values", "intervals", "odds_ratios", "odds_ratio_intervals"),
    *(
        "marginal_effects",
        "marginal_standard_errors",
        "marginal_p_values",
        "marginal_intervals",
        "covariance",
    ),
)


@click.command(epilog=options.example("summary model.npz votes.csv --reference Labour --plot intervals.png"))
@options.model
@options.data
@click.option("--reference", metavar="LABEL", help="The class to measure against.  [default: the first]")
@click.option("--robust", is_flag=True, help="Use the sandwich estimate of the covariance.")
@click.option("--level", type=options.SHARE, default=0.95, show_default=True, help="Of the intervals.")
@click.option("--label", metavar="COLUMN", help="The column of labels.  [default: as in training]")
@options.labels
@options.drop
@options.weight
@options.text_form
@options.threads
@click.option("--plot", type=options.OUTPUT, help="Draw the coefficients' intervals.")
@options.as_json
def summary(
    model_path: Path,
    path: Path,
    reference: str | None,
    robust: bool,
    level: float,
    threads: int | None,
    plot: Path | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Give standard errors for a model that was trained on all of DATA with -C inf."""
    options.refuse_together({"--label": reading["label"], "--labels": reading["labels"]})
    check_outputs([plot], inputs=[model_path, path, reading["labels"]])
    plots.check(plot)
    model, labels = fastsoftmax.load(model_path), reading.pop("labels")
    refuse_settings(model.settings, model.weights.shape)
    if labels is None and reading["label"] is None:
        reading["label"] = label_if_present(path, noted(model, "label"), reading | expectations(model))
    missing = noted(model, "missing") or "mean"
    X, y, weights = read_dataset(
        path, labels=labels, start=model, missing=missing, standardize=False, **reading
    ).train
    place = 0 if reference is None else class_indices(np.array([reference]), model.classes, "--reference")[0]
    with using_threads(threads):
        found = model._summary(X, y, model.classes.tolist()[place], weights, None, robust, level)
    if as_json:
        terminal.print_json({name: _plain(found, name) for name in _FIELDS})
    else:
        for line in str(found).split("\n"):
            terminal.print_line(line)
    if plot:
        plots.intervals(plot, found, texts(found.classes))
        terminal.say(f"Drew {plot}.")


def _plain(found: Summary, name: str) -> Any:
    """With null for what the data cannot tell."""
    value = getattr(found, name)
    if isinstance(value, np.ndarray | float):
        value = np.asarray(value)
        return (
            np.where(np.isnan(value), np.array(None), value) if value.dtype.kind == "f" else value
        ).tolist()
    return value
