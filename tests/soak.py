"""Fit dirty problems in every form, and judge each fit: `make soak ARGS='200 --many 20'`."""

import argparse
import functools
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import dirty
import dirty_many
import judge
import judge_many
import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import fastsoftmax as fs

TOL = fs.Exact().tol
MOST_DENSE_CELLS = 4_000_000
FORMS = {
    f"{kind} {dtype.__name__}": (store, dtype)
    for dtype in (np.float64, np.float32)
    for kind, store in (("dense", np.asarray), ("sparse", sparse.csr_array))
}
CONVERGED, SEPARATED, NARROW = "converged", "separation named", "beyond float32, and said so"
OUTLIER = "beyond float64, and the outlier named"
UNRESOLVED, FALSE = "warned, but unresolved", "false claim"


class Finding(NamedTuple):
    seed: int
    name: str
    form: str
    result: str
    iterations: int
    seconds: float
    gap: float
    warning: str


def _fit(X, y, options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        began = time.process_time()
        model = fs.train(X, y, threads=1, progress=False, **options)
    assert [each.category for each in caught] == [fs.ConvergenceWarning] * (not model.converged), caught[0]
    return model, "".join(str(each.message) for each in caught), time.process_time() - began


def _doubt(X, model):
    """The share of the objective that the judge's own rounding may hide, where columns lie far from zero."""
    return 1e-9 + 1e-15 * np.median(abs(X) @ abs(model.weights).max(axis=1).astype(float))


def _findings(seed, name, X, fits, values, separable, least, rounded, conflicting):
    """`separable` is None where the judge cannot tell. `rounded` is the least objective in float32."""
    findings, scale = [], 1 if separable and least < TOL else least
    for form, (model, warning, seconds) in fits.items():
        gap = (values[form] - least) / scale
        if model.converged:
            result = CONVERGED if gap <= 10 * TOL and not separable else FALSE
        elif "separation" in warning and "cannot hold" not in warning:
            result = SEPARATED if separable and gap <= TOL else UNRESOLVED
        else:
            result = UNRESOLVED
            if "float32 weights" in warning and min(gap * scale, rounded - least) > TOL * scale / 2:
                result = NARROW
            elif "the outlier" in warning and conflicting:
                result = OUTLIER
        if model.gap is not None and gap > model.gap * (1 + 1e-3) + _doubt(X, model):
            result = FALSE
        findings.append(Finding(seed, name, form, result, len(model.history), seconds, gap, warning))
    return findings


def _points(fits):
    return {form: np.vstack([model.weights, model.bias]).astype(float) for form, (model, *_) in fits.items()}


def _free(X, options):
    return np.broadcast_to(options.get("penalty_factor", 1) / options["C"] == 0, X.shape[1])


def examine(seed, controls=False):
    """Each form is judged against the best that the independent solver, or any other form, has reached."""
    name, X, y, options = dirty.generate(seed)
    options |= dirty.controls(seed, X, y) if controls else {}
    fits = {form: _fit(store(X.astype(dtype)), y, options) for form, (store, dtype) in FORMS.items()}
    points, free = _points(fits), _free(X, options)
    with np.errstate(all="ignore"), threadpool_limits(1):
        objective = judge.Objective(X, y, **options)
        least = judge.least_objective(X, y, options, list(points.values()))
        separable = free.any() and ((least < TOL and free.all()) or judge.is_separable(X[:, free], y))
        rounded = objective(min(points.values(), key=objective).astype(np.float32).astype(float))
    values = {form: objective(point) for form, point in points.items()}
    return _findings(seed, name, X, fits, values, separable, least, rounded, judge.conflicts(X, y))


def examine_many(seed):
    """The same for many parameters, in up to two forms. One is float32 if that holds X."""
    problem = dirty_many.generate(seed)
    name, X, y, options, table, _ = problem
    narrow = np.float32 if (X.data.astype(np.float32) == X.data).all() else np.float64
    first, second = (narrow, np.float64) if seed % 3 else (np.float64, narrow)
    # Rows that are nearly full are slow in sparse form, and seldom come so.
    is_sparse = X.nnz < np.prod(X.shape) / 2 or seed % 5 == 0
    forms = {}
    for dtype, as_sparse in ((first, is_sparse), (second, np.prod(X.shape) > MOST_DENSE_CELLS)):
        rows = X.astype(dtype)
        forms[f"{'sparse' if as_sparse else 'dense'} {dtype.__name__}"] = (
            rows if as_sparse else rows.toarray()
        )
    fits = {form: _fit(each, y, options) for form, each in forms.items()}
    points, free = _points(fits), _free(X, options)
    with np.errstate(all="ignore"), threadpool_limits(1):
        objective = judge_many.Objective(X, y, table, **options)
        best = min(points.values(), key=objective)
        least, rounded = objective.least(best), objective(best.astype(np.float32).astype(float))
        separable = (least < TOL and free.all()) or judge_many.is_separable(problem, free)
    values = {form: objective(point) for form, point in points.items()}
    conflicting = judge.conflicts(X[:, :table].toarray(), objective.y)
    return _findings(seed, name, X, fits, values, separable, least, rounded, conflicting)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=int, nargs="?", default=5000, help="with few parameters")
    parser.add_argument("--many", type=int, default=1200, help="problems with 3,000 to 100,000 parameters")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--controls", action="store_true", help="add offsets, penalty factors and groups")
    arguments = parser.parse_args()
    kinds = {
        "few parameters": (functools.partial(examine, controls=arguments.controls), arguments.problems),
        "many parameters": (examine_many, arguments.many),
    }
    passes = [
        soak(title, examiner, range(arguments.first, arguments.first + count))
        for title, (examiner, count) in kinds.items()
        if count
    ]
    raise SystemExit(not all(passes))


def soak(title, examiner, seeds):
    """Print the doubtful fits as they come, and then the counts. Return whether those are good enough."""
    findings = []
    with ProcessPoolExecutor() as pool:
        for found in pool.map(examiner, seeds):
            findings += found
            for each in found:
                if each.result in (OUTLIER, UNRESOLVED, FALSE) or each.iterations > 100:
                    reason = each.warning.partition(": ")[2][:60]
                    print(
                        *each[:5], f"{each.seconds:.1f} s", f"{each.gap:.1e}", reason, sep=" | ", flush=True
                    )
    print(f"{title}: {len(findings):,} fits")
    counts = Counter(each.result for each in findings)
    for result in (CONVERGED, SEPARATED, NARROW, OUTLIER, UNRESOLVED, FALSE):
        print(f"{result}: {counts[result]:,} ({counts[result] / len(findings):.2%})")
    iterations = np.array([each.iterations for each in findings])
    print(f"iterations: median {np.median(iterations):g}, over 100 in {(iterations > 100).sum():,} fits")
    return not counts[FALSE] and counts[UNRESOLVED] <= 0.01 * len(findings)


if __name__ == "__main__":
    main()
