"""One fit through the estimator, against each peer at the loosest tolerance that reaches the gap."""

import time
from functools import partial

import numpy as np

import fastsoftmax as fs
from fastsoftmax.cli.timing import fastest

from .judging import GAP, PAUSE_SECONDS, Result, shape_of, sklearn_objective
from .peers import peers_for
from .problems import Case

TOLERANCES = np.logspace(0, -10, 21)
# A peer is dropped once a call takes this many times the best peer's, and only those this close are retimed.
HOPELESS, CLOSE = 3, 1.6
# Until a peer has arrived, this stands in for the best one's time.
PATIENCE_SECONDS = 10


def race(name: str, case: Case) -> Result:
    (X, y), C, l1_ratio = case.load(), case.C, case.l1_ratio

    def ours(X=X, **options: float) -> tuple[np.ndarray, np.ndarray]:
        fit = fs.SoftmaxRegression(C=C, l1_ratio=l1_ratio, **options).fit(X, y)
        return fit.coef_, fit.intercept_

    least = sklearn_objective(X, y, *ours(X.astype(np.float64), tol=1e-10), C, l1_ratio)
    arrivals = {}
    for label, peer in peers_for(X, y.max() + 1, l1_ratio).items():
        peer(X, y, C, l1_ratio, TOLERANCES[0])  # imports, or compiles
        for tol in TOLERANCES:
            call, began = partial(peer, X, y, C, l1_ratio, float(tol)), time.perf_counter()
            lines, seconds = call(), time.perf_counter() - began
            if sklearn_objective(X, y, *lines, C, l1_ratio) <= (1 + GAP) * least:
                arrivals[f"{label}, tol={tol:.0e}"] = min(seconds, *fastest([call], 1, 0.05)), call
                break
            if seconds > HOPELESS * min((each for each, _ in arrivals.values()), default=PATIENCE_SECONDS):
                break
    best = min(seconds for seconds, _ in arrivals.values())
    close = {label: call for label, (seconds, call) in arrivals.items() if seconds < CLOSE * best}
    gap = sklearn_objective(X, y, *ours(), C, l1_ratio) / least - 1
    seconds, *others = fastest([ours, *close.values()], 3, 0.2, PAUSE_SECONDS)
    return Result(name, shape_of(X, y), seconds, gap, [*close][np.argmin(others)], min(others))
