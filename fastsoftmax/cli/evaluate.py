"""`fastsoftmax evaluate`: how well a model labels a file, overall and class by class."""

from pathlib import Path
from typing import Any

import click
import numpy as np

import fastsoftmax
from fastsoftmax.cli import options, plots, terminal
from fastsoftmax.cli.labels import class_indices, label_if_present, labels_of, refuse_mismatch
from fastsoftmax.cli.metrics import Tally
from fastsoftmax.cli.notes import class_names, expectations, noted
from fastsoftmax.cli.outputs import check_outputs
from fastsoftmax.cli.scoring import score_file
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.support.wording import texts
from fastsoftmax.tables import readers


@click.command(epilog=options.example("evaluate model.npz test.csv --plot confusions.png"))
@options.model
@options.data
@click.option("--label", metavar="COLUMN", help="The column of labels.  [default: as in training]")
@options.labels
@options.drop
@options.weight
@options.text_form
@options.test_split
@options.threads
@click.option("--plot", type=options.OUTPUT, help="Draw the confusion matrix.")
@options.as_json
def evaluate(
    model_path: Path,
    path: Path,
    labels: Path | None,
    threads: int | None,
    plot: Path | None,
    as_json: bool,
    test_split: bool,
    **reading: Any,
) -> None:
    """Measure a model's loss, error, precision, recall and F1 on DATA."""
    options.refuse_together({"--label": reading["label"], "--labels": labels})
    check_outputs([plot], inputs=[model_path, path, labels])
    plots.check(plot)
    model = fastsoftmax.load(model_path)
    if labels is None and reading["label"] is None:
        reading["label"] = label_if_present(path, noted(model, "label"), reading | expectations(model))
    with using_threads(threads):
        tally, names = _tally(model, path, labels, test_split=test_split, **reading)
    report, shown = tally.report(), names or texts(model.classes)
    if as_json:
        for each, name in zip(report["classes"], names or (), strict=False):
            each["name"] = name
        terminal.print_json(report)
    else:
        _print(report, dict(zip(model.classes.tolist(), shown, strict=True)))
    if plot:
        plots.confusion_matrix(plot, tally.confusions, shown)


def _tally(
    model: fastsoftmax.Model, path: Path, labels: Path | None, **reading: Any
) -> tuple[Tally, list[str] | None]:
    """The sums, and the names of classes that are only numbers."""
    tally, names = Tally(model.classes), None
    given = None if labels is None else readers.read_labels(labels, reading["encoding"])
    for first, scores, y, weights, _, its_names in score_file(
        model, path, labelled=labels is None, **reading
    ):
        names = its_names
        if labels is not None and given is not None:
            y = given[first : first + len(scores)]
            if len(y) < len(scores):
                refuse_mismatch(labels, len(given), path, "more")
        y = labels_of(y, path)
        truth = class_indices(y, model.classes, labels or path, first_row=first)
        weights = checks.sample_weights(weights, len(y))
        tally.add(scores, truth, np.ones(len(y)) if weights is None else weights.astype(np.float64))
    if labels is not None and given is not None:
        refuse_mismatch(labels, len(given), path, tally.rows)
    return tally, class_names(model, names)


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.2%}"


def _print(report: dict[str, Any], names: dict[Any, str]) -> None:
    terminal.print_facts(
        {
            "rows": f"{report['rows']:,}",
            "loss": f"{report['loss']:.5f}",
            "error": _percent(report["error"]),
            "accuracy": _percent(report["accuracy"]),
            "top-5 accuracy": _percent(report["top_5_accuracy"]),
            "macro F1": _percent(report["macro_f1"]),
            "weighted F1": _percent(report["weighted_f1"]),
        }
    )
    classes = [
        (
            names[each["label"]],
            *(_percent(each[figure]) or "-" for figure in ("precision", "recall", "f1")),
            f"{each['support']:,.9g}",
        )
        for each in report["classes"]
    ]
    terminal.print_table(["class", "precision", "recall", "F1", "support"], classes, align="<>>>>")
    if report["confusions"]:
        confusions = [
            (names[c["label"]], names[c["predicted"]], f"{c['count']:,.9g}") for c in report["confusions"]
        ]
        terminal.print_table(["class", "taken for", "count"], confusions, align="<<>")
