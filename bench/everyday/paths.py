"""A lasso path against glmnet, at its loosest threshold that reaches the gap for every penalty."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

import fastsoftmax as fs
from fastsoftmax.cli.timing import fastest

from .judging import GAP, PAUSE_SECONDS, Result, shape_of, sklearn_objective
from .problems import Data

STEPS, LEAST_SHARE = 50, 0.01
# The search for a threshold ends once glmnet takes this many times our time, and this long.
HOPELESS, PATIENCE_SECONDS = 4, 10
THRESHOLDS = np.logspace(-4, -12, 9)


def penalties(X: Any, y: np.ndarray, grouped: bool = False) -> np.ndarray:
    """glmnet's lambdas, from the one at which the first weight enters."""
    targets = np.eye(y.max() + 1)[y]
    slopes = X.T @ (targets - targets.mean(axis=0))
    return (
        (np.linalg.norm(slopes, axis=1) if grouped else abs(slopes)).max()
        / len(y)
        * np.geomspace(1, LEAST_SHARE, STEPS)
    )


def _glmnet(
    X: Any, y: np.ndarray, lambdas: np.ndarray, threshold: float, grouped: bool
) -> tuple[float, np.ndarray]:
    """Its seconds, and (penalties, lines, 1 + features), with the intercept first."""
    files = {"shape": X.shape, "y": y, "lambda": lambdas}
    if sparse.issparse(X):
        columns = X.tocsc()
        files |= {"X": columns.data, "indices": columns.indices, "indptr": columns.indptr}
    else:
        files["X"] = X.T
    with tempfile.TemporaryDirectory() as folder:
        for name, values in files.items():
            np.asarray(values, np.float64).tofile(Path(folder, name))
        script = Path(__file__).resolve().with_name("glmnet.R")
        subprocess.run(
            ["Rscript", script, folder, f"{threshold:g}", "grouped" if grouped else "ungrouped"],
            check=True,
            capture_output=True,
        )
        result = np.fromfile(Path(folder, "result"))
    return result[0], result[1:].reshape(-1, len(lambdas), 1 + X.shape[1]).swapaxes(0, 1)


def release() -> str:
    if not shutil.which("Rscript"):
        return "no glmnet"
    asked = subprocess.run(
        ["Rscript", "-e", 'cat(format(packageVersion("glmnet")))'], capture_output=True, text=True
    )
    return f"glmnet {asked.stdout}"


def race(name: str, load: Callable[[], Data], grouped: bool = False) -> Result:
    if not shutil.which("Rscript"):
        raise FileNotFoundError("install R and glmnet (Debian's r-cran-glmnet)")
    X, y = load()
    Cs = 1 / (len(y) * (lambdas := penalties(X, y, grouped)))

    def ours(X: Any = X, **options: Any) -> list[fs.Model]:
        return fs.train_path(X, y, Cs, l1_ratio=1, grouped=grouped, **options)

    def value(coef: np.ndarray, intercept: np.ndarray, C: float) -> float:
        if not grouped:
            return sklearn_objective(X, y, coef, intercept, C, 1)
        return sklearn_objective(X, y, coef, intercept, np.inf) + np.linalg.norm(
            coef.astype(float), axis=0
        ).sum() / (C * len(y))

    def values(models: list[fs.Model]) -> np.ndarray:
        return np.array([value(each.weights.T, each.bias, C) for each, C in zip(models, Cs, strict=True)])

    least = values(ours(X.astype(np.float64), solver=fs.Exact(tol=1e-8)))
    gap, before = (values(ours()) / least - 1).max(), fastest([ours], 1, 0.5, PAUSE_SECONDS)
    for threshold in THRESHOLDS:
        seconds, path = _glmnet(X, y, lambdas, threshold, grouped)
        fits = zip(path, Cs, strict=True)
        theirs = [value(lines[:, 1:], lines[:, 0], C) for lines, C in fits]
        if (arrived := (theirs <= (1 + GAP) * least).all()) or seconds > max(
            HOPELESS * before[0], PATIENCE_SECONDS
        ):
            break
    after = fastest([ours], 1, 0.5, PAUSE_SECONDS)
    peer = f"glmnet, thresh={threshold:.0e}"
    if not arrived:
        peer += ", still above 1e-4"
    return Result(name, shape_of(X, y), min(before + after), gap, peer, seconds)
