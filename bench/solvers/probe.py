"""A large linear probe: one fit of ours, then scikit-learn for twice as long."""

import time

import fastsoftmax as fs
from tests.memory import peak_memory
from tests.problems import generate, objective

from .. import report
from .curves import TARGET_GAP, Iterate, score
from .tracing import Trace

SHAPE = 100_000, 768, 1000
PATIENCE = 2


def section() -> str:
    """Finding f* would take far longer than the race, so the peer chases our objective instead."""
    warm = generate(5000, 64, 200, C=100.0)
    fs.train(warm.X, warm.y, C=warm.C)  # compiles or loads the kernels
    problem = generate(*SHAPE, separation=4.0)
    solver, began = fs.Exact(tol=TARGET_GAP), time.perf_counter()
    model = fs.train(problem.X, problem.y, solver=solver, progress=False)
    seconds = time.perf_counter() - began
    with peak_memory() as peak:  # watching takes time, so it has a fit of its own
        fs.train(problem.X, problem.y, solver=solver, progress=False)
    reached = objective(problem.X, problem.y, model.weights, model.bias)
    ours = score(
        problem, Iterate(seconds, len(model.history), model.weights, model.bias), f"tol={TARGET_GAP:.0e}"
    )
    curve = Trace(problem, reached, PATIENCE * seconds, False).run("lbfgs")
    theirs = curve.arrival(reached) or curve.points[-1]
    rows = [
        [
            name,
            point.setting,
            report.duration(point.seconds),
            f"{point.gap(reached):.1e}",
            f"{point.accuracy:.2%}",
        ]
        for name, point in (("fastsoftmax", ours), ("scikit-learn lbfgs", theirs))
    ]
    return (
        f"## probe\n\n{report.dimensions(SHAPE)}, float32, C = 1, generated with correlated features and "
        f"overlapping classes.\nThe peer stops within {TARGET_GAP:.0e} of our objective, or after "
        f"{PATIENCE} times our time. Our fit allocates at most {peak[0] / 2**20:.0f} MiB beyond X.\n\n"
        + report.table(["solver", "setting", "time", "above our objective", "test accuracy"], rows)
    )
