"""`fastsoftmax evaluate`: how well a model labels a file, overall and class by class."""

from pathlib import Path
from typing import Any

import click
import numpy as np

import fastsoftmax
from fastsoftmax.cli import figures, options, terminal
from fastsoftmax.cli.figures import percent
from fastsoftmax.cli.labels import class_indices, label_if_present, labels_of, refuse_mismatch
from fastsoftmax.cli.notes import expectations
from fastsoftmax.cli.outputs import check_outputs
from fastsoftmax.cli.scoring import score_file
from fastsoftmax.kernels.api import checks
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.model import plots
from fastsoftmax.model.evaluation import Tally
from fastsoftmax.model.model import class_names, noted
from fastsoftmax.support.wording import texts
from fastsoftmax.tables import readers
from fastsoftmax.tables.labels import leaving_out, said_of_empty, unlabelled, without_empty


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
        result, names = _evaluate(model, path, labels, test_split=test_split, **reading)
    report, shown = figures.in_full(result), names or texts(model.classes)
    if as_json:
        for each, name in zip(report["classes"], names or (), strict=False):
            each["name"] = name
        terminal.print_json(report)
    else:
        _print(result, report, dict(zip(model.classes.tolist(), shown, strict=True)))
    if plot:
        plots.confusion_matrix(plot, result._confusions, shown)
        terminal.say(f"Drew {plot}.")


def _evaluate(
    model: fastsoftmax.Model, path: Path, labels: Path | None, **reading: Any
) -> tuple[fastsoftmax.Evaluation, list[str] | None]:
    """The figures, and the names of classes that are only numbers."""
    tally, names, empties = Tally(len(model.classes)), None, []
    given = None if labels is None else readers.read_labels(labels, reading["encoding"])
    for batch in score_file(model, path, labelled=labels is None, **reading):
        scores, first, names = batch.log_probabilities, batch.first_row, batch.class_names
        y, untyped = batch.y, batch.untyped
        if labels is not None and given is not None:
            y, untyped = given.y[first : first + len(scores)], given.untyped
            if len(y) < len(scores):
                refuse_mismatch(labels, len(given.y), path, "more")
        y = labels_of(y, path)
        empties.append(empty := unlabelled(y, untyped, model.classes))
        weights = leaving_out(empty, checks.sample_weights(batch.weights, len(y)))
        weights = np.ones(len(y)) if weights is None else weights
        if not empty.all():
            truth = class_indices(without_empty(y, empty), model.classes, labels or path, first_row=first)
            tally.add(*(each[weights > 0] for each in (scores, truth, weights)))
    if labels is not None and given is not None:
        refuse_mismatch(labels, len(given.y), path, sum(map(len, empties)))
    if any(map(np.any, empties)):
        terminal.say(said_of_empty(np.concatenate(empties), path))
    return tally.evaluation(model.classes), class_names(model, names)


def _print(result: fastsoftmax.Evaluation, report: dict[str, Any], names: dict[Any, str]) -> None:
    facts = figures.headline_facts(result)
    terminal.print_facts(
        {
            "rows": f"{result.rows:,}",
            "loss": facts.pop("loss"),
            "error": percent(result.error),
            **facts,
            "top-5 accuracy": percent(result.top_5_accuracy),
            "macro F1": percent(result.macro_f1),
            "weighted F1": percent(result.weighted_f1),
        }
    )
    classes = [
        (
            names[each["label"]],
            *(percent(each[figure]) or "-" for figure in ("precision", "recall", "f1")),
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
