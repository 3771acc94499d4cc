"""Fit dirty problems in every form, and judge each fit: `make soak`, or `python tests/soak.py 200`."""

import argparse
import functools
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import dirty
import judge
import numpy as np
from scipy import sparse
from threadpoolctl import threadpool_limits

import fastsoftmax as fs

TOL = fs.Exact().tol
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
    gap: float
    warning: str


def _fit(X, y, options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = fs.train(X, y, threads=1, progress=False, **options)
    assert [each.category for each in caught] == [fs.ConvergenceWarning] * (not model.converged), caught[0]
    return model, "".join(str(each.message) for each in caught)


def examine(seed, controls=False):
    """Each form is judged against the best that the independent solver, or any other form, has reached."""
    name, X, y, options = dirty.generate(seed)
    options |= dirty.controls(seed, X, y) if controls else {}
    free = np.broadcast_to(options.get("penalty_factor", 1) / options["C"] == 0, X.shape[1])
    fits = {form: _fit(store(X.astype(dtype)), y, options) for form, (store, dtype) in FORMS.items()}
    points = {form: np.vstack([model.weights, model.bias]).astype(float) for form, (model, _) in fits.items()}
    with np.errstate(all="ignore"), threadpool_limits(1):
        objective, least = (
            judge.Objective(X, y, **options),
            judge.least_objective(X, y, options, list(points.values())),
        )
        separable = free.any() and ((least < TOL and free.all()) or judge.is_separable(X[:, free], y))
        rounded = objective(min(points.values(), key=objective).astype(np.float32).astype(float))
    findings, scale = [], 1 if separable and least < TOL else least
    for form, (model, warning) in fits.items():
        gap = (objective(points[form]) - least) / scale
        if model.converged:
            result = CONVERGED if gap <= 10 * TOL and not separable else FALSE
        elif "separation" in warning and "cannot hold" not in warning:
            result = SEPARATED if separable and gap <= TOL else UNRESOLVED
        else:
            result = UNRESOLVED
            if "float32 weights" in warning and min(gap * scale, rounded - least) > TOL * scale / 2:
                result = NARROW
            elif "the outlier" in warning and judge.conflicts(X, y):
                result = OUTLIER
        findings.append(Finding(seed, name, form, result, len(model.history), gap, warning))
    return findings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", type=int, nargs="?", default=5000)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--controls", action="store_true", help="add offsets, penalty factors and groups")
    arguments, findings = parser.parse_args(), []
    with ProcessPoolExecutor() as pool:
        for found in pool.map(
            functools.partial(examine, controls=arguments.controls),
            range(arguments.first, arguments.first + arguments.problems),
            chunksize=8,
        ):
            findings += found
            for each in found:
                if each.result in (OUTLIER, UNRESOLVED, FALSE) or each.iterations > 100:
                    print(
                        *each[:5],
                        f"{each.gap:.1e}",
                        each.warning.partition(": ")[2][:60],
                        sep=" | ",
                        flush=True,
                    )
    counts = Counter(each.result for each in findings)
    for result in (CONVERGED, SEPARATED, NARROW, OUTLIER, UNRESOLVED, FALSE):
        print(f"{result}: {counts[result]:,} ({counts[result] / len(findings):.2%})")
    iterations = np.array([each.iterations for each in findings])
    print(f"iterations: median {np.median(iterations):g}, over 100 in {(iterations > 100).sum():,} fits")
    raise SystemExit(bool(counts[FALSE]) or counts[UNRESOLVED] > 0.01 * len(findings))


if __name__ == "__main__":
    main()
