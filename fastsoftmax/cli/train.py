"""`fastsoftmax train`: fit a model to a file, report on it and save it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np

import fastsoftmax
from fastsoftmax.cli import figures, fitting, options, terminal
from fastsoftmax.cli.datasets import LabelOptions, Split, Splits, read_dataset
from fastsoftmax.cli.outputs import check_outputs
from fastsoftmax.data.labels import ClassWeight
from fastsoftmax.kernels.runtime.threads import using_threads
from fastsoftmax.kernels.runtime.waiting import clock
from fastsoftmax.model import plots
from fastsoftmax.model.evaluation import Evaluation
from fastsoftmax.model.model import Model, Record, noted
from fastsoftmax.solvers.minibatch import SCHEDULES
from fastsoftmax.support.wording import counted
from fastsoftmax.tables.encoding.choices import MISSING
from fastsoftmax.tables.scaling import spreads_of
from fastsoftmax.training.api import SOLVERS
from fastsoftmax.training.selection import choose_C
from fastsoftmax.training.starts import penalty_options
from fastsoftmax.training.trainer import Trainer

POSITIVE = click.FloatRange(min=0, min_open=True)
SOLVER_FLAGS = ("tol", "max_iter", "learning_rate", "batch_size", "epochs", "shuffle", "momentum", "schedule")

# Heading -> field of a history record.
TRAIN_COLUMNS = {"train loss": "loss", "train error": "error"}
TEST_COLUMNS = {"test loss": "validation_loss", "test error": "validation_error"}


@click.command(epilog=options.example("train penguins.csv --label species --holdout 0.2 -o model.npz"))
@options.data
@click.option("-o", "--output", type=options.OUTPUT, metavar="MODEL", help="Save the model here.")
@click.option("--label", metavar="COLUMN", help="The column of labels.  [default: the last]")
@options.labels
@click.option(
    "--fractional-labels", is_flag=True, help="Take labels as classes though they look like measurements."
)
@click.option(
    "--text-labels", is_flag=True, help="Take labels as they are spelled: 1, 1.0 and NA are three classes."
)
@click.option("--drop-na-labels", is_flag=True, help="Leave out the rows whose label is NA, null or ?.")
@options.drop
@options.weight
@click.option("--category", multiple=True, metavar="COLUMN", help="A column of codes, to encode one-hot.")
@click.option("--text", multiple=True, metavar="COLUMN", help="A column of free text, to encode as TF-IDF.")
@click.option(
    "--keep",
    multiple=True,
    metavar="COLUMN",
    help="A column to take as it is, though it looks like an identifier or has a code such as 9999.",
)
@click.option(
    "--missing",
    type=click.Choice(MISSING),
    default="mean",
    show_default=True,
    help="For a gap among numbers: fill it, beside an indicator; drop its row; or stop.",
)
@click.option(
    "--standardize/--no-standardize",
    default=None,
    help="Scale numeric columns, so the penalty treats them alike.  [default: for a table]",
)
@options.text_form
@click.option("--test", type=options.DATA, metavar="DATA", help="Rows to test on.")
@click.option("--test-labels", type=options.DATA, help="As --labels, for the rows of --test.")
@click.option("--holdout", type=options.SHARE, metavar="FRACTION", help="Test on this share of each class.")
@click.option(
    "-C",
    "C",
    callback=fitting.parse_C,
    metavar="NUMBER|auto",
    help="Inverse strength of the penalty; inf for none; auto to cross-validate.  [default: 1]",
)
@click.option("--l1-ratio", type=click.FloatRange(0, 1), help="0 for L2 (the default), 1 for L1.")
@click.option(
    "--class-weight",
    multiple=True,
    callback=fitting.parse_class_weight,
    metavar="balanced|LABEL=WEIGHT",
    help="Weigh the classes. Repeat for more labels.",
)
@click.option(
    "--label-smoothing",
    type=click.FloatRange(0, 1),
    default=0.0,
    help="The share of each target that is spread over all classes.",
)
@click.option("--bias/--no-bias", default=True, show_default=True, help="Fit a bias for each class.")
@click.option(
    "--start", type=options.FILE, metavar="MODEL", help="Continue from this model, with its penalty."
)
@click.option("--checkpoint", type=options.OUTPUT, help="Save the fit here as it goes, and resume from it.")
@click.option(
    "--solver",
    type=click.Choice(list(SOLVERS)),
    help="[default: exact; sgd if one of its flags is given]",
)
@click.option("--tol", type=options.SHARE, help="exact: relative gap to the optimum.  [default: 1e-6]")
@click.option("--max-iter", type=options.COUNT, help="exact: most iterations.  [default: 1000]")
@click.option("--learning-rate", type=POSITIVE, help="sgd, adam: step size.  [default: 0.1, 0.001]")
@click.option("--batch-size", type=options.COUNT, help="sgd, adam: rows per step.  [default: 256]")
@click.option("--epochs", type=options.COUNT, help="sgd, adam: passes over the data.  [default: 10]")
@click.option(
    "--shuffle/--no-shuffle", default=None, help="sgd, adam: reorder each epoch.  [default: shuffle]"
)
@click.option(
    "--momentum",
    type=click.FloatRange(0, 1, max_open=True),
    help="sgd: the share of a step that the next keeps.  [default: 0]",
)
@click.option(
    "--schedule", type=click.Choice(SCHEDULES), help="sgd, adam: of the learning rate.  [default: constant]"
)
@click.option("--seed", type=click.IntRange(min=0), default=0, help="Fixes the holdout, folds and shuffles.")
@options.threads
@click.option("--plot", type=options.OUTPUT, help="Draw the learning curves.")
@options.as_json
def train(
    path: Path,
    *,
    output: Path | None,
    C: float | str | None,
    l1_ratio: float | None,
    class_weight: ClassWeight,
    bias: bool,
    start: Path | None,
    solver: str | None,
    seed: int,
    threads: int | None,
    plot: Path | None,
    checkpoint: Path | None,
    as_json: bool,
    label_smoothing: float,
    **flags: Any,
) -> None:
    """Fit a model to DATA.

    DATA is a table (CSV, TSV, Parquet, JSON lines, .xlsx, ARFF), an array (.npy, .npz, sparse .npz,
    .safetensors), LIBSVM text, a folder of MNIST-style IDX files, or a folder or quoted glob of a table's
    parts or of shards.
    """
    method = fitting.choose_solver(solver, seed, **{name: flags.pop(name) for name in SOLVER_FLAGS})
    options.refuse_together({"--label": flags["label"], "--labels": flags["labels"]})
    options.refuse_together({"--test": flags["test"], "--holdout": flags["holdout"]})
    if flags["test_labels"] and not flags["test"]:
        raise click.UsageError("--test-labels needs --test.")
    check_outputs(
        [output, plot, checkpoint], inputs=[path, start, flags["labels"], flags["test"], flags["test_labels"]]
    )
    plots.check(plot)
    first = None if start is None else fastsoftmax.load(start)
    label_options = LabelOptions(*map(flags.pop, LabelOptions._fields))
    data = read_dataset(path, seed=seed, start=first, fit_bias=bias, label_options=label_options, **flags)
    for line in (_describe(data), *data.remarks):
        terminal.say(line)

    (rows, test), begun = data[:2], first and data.features.start_from(first)
    fit: dict[str, Any] = {
        "solver": method,
        "fit_bias": bias,
        "sample_weight": rows.weights,
        "class_weight": fitting.for_classes(class_weight, data.classes),
        "label_smoothing": label_smoothing,
        "threads": threads,
        "column_names": data.features.names,
        "classes": data.classes,
        **penalty_options(first, C=C, l1_ratio=l1_ratio, grouped=None, penalty_factor=None),
    }
    began, by_epoch, losses = clock(), method._epochs is not None, dict[float, float]()
    chosen_C = fit.pop("C")
    if chosen_C == "auto":
        chosen_C = _cross_validated_C(rows, seed, fit, losses)
    if first is not None:
        terminal.say(f"Continuing with C = {chosen_C:g} and an L1 ratio of {fit['l1_ratio']:g}.")
    if by_epoch or plot:
        fit |= {"validation": test, "remeasure": True}
    if by_epoch and not as_json:
        fit["callback"] = _epoch_printer(TRAIN_COLUMNS | (TEST_COLUMNS if data.test else {}))
    try:
        model = Trainer(rows.X, rows.y, start=begun, **fit).fit(chosen_C, checkpoint)
    except KeyboardInterrupt as interrupt:
        so_far = getattr(interrupt, "_model_so_far", None)
        if output and so_far and np.isfinite(so_far.weights).all() and np.isfinite(so_far.bias).all():
            _finished(so_far, data, first).save(output)
            terminal.say(f"Saved the model so far to {output}. Continue from it with --start.")
        raise
    seconds = clock() - began

    fitted, model = model, _finished(model, data, first)
    if output:
        model.save(output)
    sets = {"train": rows} | ({"test": test} if test else {})
    with using_threads(threads):
        results = {
            name: fitted.evaluate(X, y, sample_weight=weights) for name, (X, y, weights) in sets.items()
        }
    _report(model, results, seconds, losses, as_json=as_json, by_epoch=by_epoch)
    terminal.say(f"Saved the model to {output}." if output else "To keep the model, add -o MODEL.")
    if plot:
        model.plot_history(plot)
        terminal.say(f"Drew {plot}.")


def _finished(model: Model, data: Splits, start: Model | None) -> Model:
    """The model for raw rows, with what the other commands need to know of the file."""
    source, spreads = data.source, spreads_of(data.train.X, data.train.weights)
    model = data.features.finished(model, spreads, is_weighted=source.weights is not None)
    rare = {
        "class_names": source.class_names or noted(start, "class_names"),
        "first_index": source.first_index,
    }
    notes = {"label": source.label_name, "image_shape": source.image_shape} | model.settings["data"]
    model.settings["data"] = notes | {name: value for name, value in rare.items() if value is not None}
    return model


def _describe(data: Splits) -> str:
    test_rows = "no" if data.test is None else f"{data.test.used:,}"
    column = "" if data.source.label_name is None else f", label column {data.source.label_name!r}"
    return (
        f"Read {data.train.used:,} training rows and {test_rows} test rows: "
        f"{counted(data.width, 'feature')}, {len(data.classes):,} classes{column}."
    )


def _cross_validated_C(rows: Split, seed: int, fit: dict[str, Any], losses: dict[float, float]) -> float:
    """`losses` gets each C's score."""
    terminal.say("Choosing C by cross-validation.")
    C = choose_C(rows.X, rows.y, seed=seed, report=losses.update, **fit)
    terminal.say(f"{'C':>10}  held-out loss")
    for each, loss in losses.items():
        terminal.say(f"{each:10.4g}  {loss:13.5f}{'  least' if each == C else ''}")
    terminal.say(fitting.describe_choice(C, losses))
    return C


def _epoch_printer(columns: dict[str, str]) -> Callable[[Record], None]:
    """The headings come with the first epoch, which is not number 1 in a resumed fit."""
    headings = ["  ".join(["epoch", *columns, "seconds"])]

    def print_epoch(record: Record) -> None:
        if headings:
            terminal.print_line(headings.pop())
        cells = [f"{getattr(record, field):{len(heading)}.5f}" for heading, field in columns.items()]
        terminal.print_line("  ".join([f"{record.step:5}", *cells, f"{record.seconds:7.2f}"]))

    return print_epoch


def _report(
    model: Model,
    results: dict[str, Evaluation],
    seconds: float,
    losses: dict[float, float],
    *,
    as_json: bool,
    by_epoch: bool,
) -> None:
    if as_json:
        terminal.print_json(
            {
                "features": len(model.weights),
                "classes": model.classes.tolist(),
                "settings": model.settings,
                **{name: figures.headline(result) for name, result in results.items()},
                "seconds": seconds,
                "converged": model.converged,
                "gap": model.gap,
                "history": [record._asdict() for record in model.history],
                "cross_validation": [{"C": C, "loss": loss} for C, loss in losses.items()] or None,
            }
        )
        return
    facts: dict[str, object] = {}
    for name, result in results.items():
        facts |= {f"{name} {figure}": text for figure, text in figures.headline_facts(result).items()}
    facts |= {"epochs" if by_epoch else "iterations": len(model.history), "seconds": f"{seconds:.2f}"}
    facts["gap"] = terminal.gap_text(model.gap)
    facts["converged"] = "not checked by this solver" if by_epoch else model.converged
    terminal.print_facts(facts, err=by_epoch)  # the table of epochs has standard output to itself
