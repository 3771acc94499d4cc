"""`fastsoftmax bench`: the kernels and a fit against vectorized NumPy, on the user's shape and machine."""

import math
from collections.abc import Callable
from typing import Any

import click
import numpy as np

import fastsoftmax
from fastsoftmax.cli import baseline, options, terminal
from fastsoftmax.cli.machine import cpu_name
from fastsoftmax.cli.timing import fastest, on_threads
from fastsoftmax.kernels.runtime.threads import thread_count
from fastsoftmax.support.arrays import Array

LEARNING_RATE, MOMENTUM, BATCH_SIZE = 0.1, 0.9, 256
# As a share of an array's largest entry. NumPy's float32 sums over a million rows lose this much.
TOLERANCES = {"float32": 1e-3, "float64": 1e-9}
TURNS, TURN_SECONDS = 3, 0.05
# BLAS's threads spin for a while after a call, and would slow whatever follows.
PAUSE_SECONDS = 0.12

Call = Callable[[], Any]


@click.command(epilog=options.example("bench --rows 60000 --features 784 --classes 10"))
@click.option("--rows", type=options.COUNT, default=60_000, show_default=True, help="Rows of X.")
@click.option("--features", type=options.COUNT, default=784, show_default=True, help="Columns of X.")
@click.option("--classes", type=click.IntRange(min=2), default=10, show_default=True, help="Scores in a row.")
@click.option(
    "--dtype", type=click.Choice(list(TOLERANCES)), default="float32", show_default=True, help="Precision."
)
@options.as_json
def bench(rows: int, features: int, classes: int, dtype: str, as_json: bool) -> None:
    """Time the softmax, the gradient, the update and a fit against NumPy, for each count of threads."""
    most = thread_count()
    counts = sorted({most, *(2**power for power in range(most.bit_length()))})
    results = [
        _race(name, ours, numpy, counts, dtype)
        for name, (ours, numpy) in _contests(rows, features, classes, dtype).items()
    ]
    facts = {"rows": rows, "features": features, "classes": classes, "dtype": dtype, "cpu": cpu_name()}
    if as_json:
        terminal.print_json(facts | {"results": results})
    else:
        terminal.print_facts(facts)
        _print_results(results)
    if differing := [result["work"] for result in results if not result["agrees"]]:
        raise click.ClickException(f"These answers differ from NumPy's: {', '.join(differing)}.")


def _contests(rows: int, features: int, classes: int, dtype: Any) -> dict[str, tuple[Call, Call]]:
    """Our call and NumPy's, for each kind of work. Rows have about unit length, so descent is stable."""
    random = np.random.default_rng(0)
    X = random.standard_normal((rows, features), dtype)
    X /= math.sqrt(features)
    weights, gradient = random.standard_normal((2, features, classes), dtype)
    bias, y = random.standard_normal(classes, dtype), random.integers(classes, size=rows)
    z, out = X @ weights, np.empty((rows, classes), dtype)
    stepped, velocity = weights.copy(), gradient.copy()
    solver = fastsoftmax.SGD(LEARNING_RATE, batch_size=BATCH_SIZE, epochs=1, shuffle=False)

    def update() -> tuple[Array, Array]:
        fastsoftmax.sgd_update(stepped, gradient, LEARNING_RATE, momentum=MOMENTUM, velocity=velocity)
        return stepped, velocity

    def fit() -> tuple[Array, Array]:
        model = fastsoftmax.train(X, y, solver=solver, C=math.inf, classes=np.arange(classes), progress=False)
        return model.weights, model.bias

    return {
        "softmax": (lambda: fastsoftmax.softmax(z, out=out), baseline.softmax(z)),
        "gradient": (
            lambda: fastsoftmax.loss_and_gradient(X, y, weights, bias),
            baseline.loss_and_gradient(X, y, weights, bias),
        ),
        "update": (update, baseline.sgd_update(weights, gradient, gradient, LEARNING_RATE, MOMENTUM)),
        "fit": (
            fit,
            lambda: baseline.numpy_sgd(
                X, y, classes, learning_rate=LEARNING_RATE, batch_size=BATCH_SIZE, epochs=1
            ),
        ),
    }


def _difference(ours: Any, numpy: Any) -> float:
    """The largest in any part of an answer, as a share of that part's largest entry."""
    parts = zip(ours, numpy, strict=True) if isinstance(ours, tuple) else [(ours, numpy)]
    return float(np.max([np.abs(a - b).max() / max(np.abs(b).max(), 1e-30) for a, b in parts]))


def _race(name: str, ours: Call, numpy: Call, counts: list[int], dtype: str) -> dict[str, Any]:
    terminal.say(f"Timing the {name}.")
    difference = _difference(ours(), numpy())  # this also compiles or loads the kernels
    calls = [on_threads(count, ours) for count in counts]
    *times, peer = fastest([*calls, numpy], TURNS, TURN_SECONDS, PAUSE_SECONDS)
    return {
        "work": name,
        "difference": difference,
        "agrees": difference <= TOLERANCES[dtype],
        "numpy_seconds": peer,
        "timings": [
            {
                "threads": count,
                "seconds": seconds,
                "over_numpy": peer / seconds,
                "over_one_thread": times[0] / seconds,
            }
            for count, seconds in zip(counts, times, strict=True)
        ],
    }


def _print_results(results: list[dict[str, Any]]) -> None:
    rows = [
        [
            result["work"],
            timing["threads"],
            f"{timing['seconds'] * 1e3:,.3f}",
            f"{result['numpy_seconds'] * 1e3:,.3f}",
            f"{timing['over_numpy']:.2f}x",
            f"{timing['over_one_thread']:.2f}x",
            f"{result['difference']:.0e}",
        ]
        for result in results
        for timing in result["timings"]
    ]
    headings = ["work", "threads", "ms", "NumPy's ms", "over NumPy", "over 1 thread", "difference"]
    terminal.print_table(headings, rows, align="<>>>>>>")
    terminal.print_line()
    terminal.print_line(
        f"The fit is one epoch of SGD in batches of {BATCH_SIZE}. NumPy keeps its own count of threads."
    )
