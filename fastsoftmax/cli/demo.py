"""`fastsoftmax demo`: train on generated data, and time the same fit in NumPy."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import click
import numpy as np

import fastsoftmax
from fastsoftmax.cli import options
from fastsoftmax.cli.baseline import numpy_sgd
from fastsoftmax.support.arrays import Array

CLASSES = 10
TEST_ROWS = 5_000
LEARNING_RATE = 0.1
BATCH_SIZE = 256
EPOCHS = 5
TIMED_FITS = 3
# Class centres this many standard deviations from the origin overlap in about one row in ten.
CENTRE_NORM = 3.0


class Fit(NamedTuple):
    """A fit's result and the time that it took."""

    weights: Array
    bias: Array
    seconds: float


@click.command(epilog=options.example("demo --rows 10000"))
@click.option(
    "--rows", type=click.IntRange(min=100), default=60_000, show_default=True, help="Rows to train on."
)
@click.option("--features", type=click.IntRange(min=1), default=784, show_default=True, help="Columns.")
def demo(rows: int, features: int) -> None:
    """Train on generated data and compare the speed with NumPy's."""
    all_X, all_y = _generate(rows + TEST_ROWS, features)
    X, y, test_X, test_y = all_X[:rows], all_y[:rows], all_X[rows:], all_y[rows:]

    def ours() -> tuple[Array, Array]:
        solver = fastsoftmax.SGD(LEARNING_RATE, batch_size=BATCH_SIZE, epochs=EPOCHS, shuffle=False)
        model = fastsoftmax.train(X, y, solver=solver, C=math.inf, classes=np.arange(CLASSES), progress=False)
        return model.weights, model.bias

    def numpy() -> tuple[Array, Array]:
        return numpy_sgd(X, y, CLASSES, learning_rate=LEARNING_RATE, batch_size=BATCH_SIZE, epochs=EPOCHS)

    click.echo("Warming up.", err=True)
    first = _timed(ours)
    # NumPy goes last because BLAS threads keep spinning after a call, and would slow whatever follows.
    fits = {"fastsoftmax": _fastest(ours), "NumPy": _fastest(numpy)}

    click.echo(f"{rows:,} rows, {features:,} features, {CLASSES} classes, float32")
    click.echo(f"{EPOCHS} epochs of SGD in batches of {BATCH_SIZE}, fastest of {TIMED_FITS} fits\n")
    click.echo(f"{'':11}  seconds  test accuracy")
    for name, fit in fits.items():
        accuracy = np.mean(np.argmax(test_X @ fit.weights + fit.bias, axis=1) == test_y)
        click.echo(f"{name:11}  {fit.seconds:7.3f}  {accuracy:13.2%}")
    seconds = fits["fastsoftmax"].seconds
    click.echo(f"\nfastsoftmax ran at {fits['NumPy'].seconds / seconds:.1f} times NumPy's speed.")
    click.echo(f"Not counted: {max(first.seconds - seconds, 0):.1f} s of warming up.")


def _generate(rows: int, features: int) -> tuple[Array, Array]:
    """Return rows drawn from one Gaussian cloud per class, and their labels."""
    random = np.random.default_rng(0)
    centres = random.standard_normal((CLASSES, features), np.float32) * (CENTRE_NORM / math.sqrt(features))
    y = random.integers(CLASSES, size=rows)
    X = random.standard_normal((rows, features), np.float32)
    X += centres[y]
    return X, y


def _timed(fit: Callable[[], tuple[Array, Array]]) -> Fit:
    start = time.perf_counter()
    weights, bias = fit()
    return Fit(weights, bias, time.perf_counter() - start)


def _fastest(fit: Callable[[], tuple[Array, Array]]) -> Fit:
    return min((_timed(fit) for _ in range(TIMED_FITS)), key=lambda timed: timed.seconds)
