"""`fastsoftmax train`: fit a model to files and print each epoch's loss and error."""

from pathlib import Path
from typing import Any

import click
import numpy as np
from tqdm import tqdm

import fastsoftmax
from fastsoftmax.files.idx import Dataset, read_idx_folder

SOLVERS = {"sgd": fastsoftmax.SGD, "adam": fastsoftmax.Adam}
COUNT = click.IntRange(min=1)
POSITIVE = click.FloatRange(min=0, min_open=True)

# Heading -> field of a history record.
TRAIN_COLUMNS = {"train loss": "loss", "train error": "error"}
TEST_COLUMNS = {"test loss": "validation_loss", "test error": "validation_error"}


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--solver", type=click.Choice(list(SOLVERS)), default="sgd", show_default=True, help="Method.")
@click.option(
    "-C",
    "inverse_penalty",
    type=POSITIVE,
    default=1.0,
    show_default=True,
    help="Inverse strength of the L2 penalty; inf for none.",
)
@click.option("--bias/--no-bias", default=True, show_default=True, help="Fit a bias for each class.")
@click.option("--learning-rate", type=POSITIVE, help="Step size.  [default: 0.1 for sgd, 0.001 for adam]")
@click.option("--batch-size", type=COUNT, help="Rows per step.  [default: 256]")
@click.option("--epochs", type=COUNT, help="Passes over the data.  [default: 10]")
@click.option("--shuffle/--no-shuffle", default=True, show_default=True, help="Reorder the rows each epoch.")
@click.option("--threads", type=COUNT, help="Threads to use.  [default: every available core]")
def train(
    folder: Path, solver: str, inverse_penalty: float, bias: bool, threads: int | None, **solver_options: Any
) -> None:
    """Train on the MNIST-style IDX files in FOLDER.

    FOLDER holds train-images-idx3-ubyte and train-labels-idx1-ubyte, gzipped or not, and optionally the
    t10k or test pair. Pixels are divided by 255. Loss and error are measured on the whole of each set
    after every epoch.
    """
    method = SOLVERS[solver](**{name: value for name, value in solver_options.items() if value is not None})
    data = read_idx_folder(folder)
    click.echo(_describe(data), err=True)

    X, y = data.train
    columns = TRAIN_COLUMNS if data.test is None else TRAIN_COLUMNS | TEST_COLUMNS
    fastsoftmax.train(
        X,
        y,
        solver=method,
        C=inverse_penalty,
        fit_bias=bias,
        # Any validation set, even one row, makes the training figures whole-set ones, not running ones.
        validation=data.test or (X[:1], y[:1]),
        callback=lambda record: _print_epoch(record, columns),
        threads=threads,
    )


def _describe(data: Dataset) -> str:
    rows, features = data.train.X.shape
    test_rows = "no" if data.test is None else f"{len(data.test.y):,}"
    classes = len(np.unique(data.train.y))
    return f"Read {rows:,} training rows and {test_rows} test rows: {features:,} features, {classes} classes."


def _print_epoch(record: Any, columns: dict[str, str]) -> None:
    cells = [f"{getattr(record, field):{len(heading)}.5f}" for heading, field in columns.items()]
    # The progress bar shares the terminal, and is redrawn below the new line.
    with tqdm.external_write_mode():
        if record.step == 1:
            click.echo("  ".join(["epoch", *columns, "seconds"]))
        click.echo("  ".join([f"{record.step:5}", *cells, f"{record.seconds:7.2f}"]))
