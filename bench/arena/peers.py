"""The fastest peer on one problem. Each runs in a process of its own, which a timer ends."""

import multiprocessing
import signal
import time
from functools import partial
from multiprocessing.connection import Connection

import numpy as np
from scipy import sparse

from ..everyday.judging import GAP, sklearn_objective
from ..everyday.peers import Peer, peers_for, saga
from ..everyday.problems import Case, Data

TOLERANCES = np.logspace(-1, -10, 19)
# Calls that are this short are timed again.
SHORT_SECONDS = 0.5
# A new process has pages to fault in and threads to start, which must not end its first call.
GRACE_SECONDS = 0.2


def _climb(peer: Peer, data: Data, case: Case, least: float, limit: float, pipe: Connection) -> None:
    """Send the time at the loosest tolerance that reaches the gap, unless a call outlasts the limit."""
    (X, y), penalty = data, (case.C, case.l1_ratio)
    corner = np.unique(y, return_index=True)[1]
    peer(X[np.tile(corner, 2)][:, :8], y[np.tile(corner, 2)], *penalty, 0.1)  # imports, or compiles

    def timed(tol: float) -> tuple[float, float]:
        signal.setitimer(signal.ITIMER_REAL, limit + GRACE_SECONDS)
        began = time.perf_counter()
        lines = peer(X, y, *penalty, tol)
        seconds = time.perf_counter() - began
        signal.setitimer(signal.ITIMER_REAL, 0)
        return seconds, sklearn_objective(X, y, *lines, *penalty)

    for tol in TOLERANCES.tolist():
        seconds, value = timed(tol)
        if value <= (1 + GAP) * least:
            pipe.send(seconds)
            if seconds < SHORT_SECONDS:
                pipe.send(timed(tol)[0])
            return


def fastest_peer(data: Data, case: Case, least: float, limit: float) -> tuple[str | None, float]:
    """Its name and seconds; or None and the limit, if none arrives within that."""
    (X, y), context, winner = data, multiprocessing.get_context("fork"), None
    peers = peers_for(X, y.max() + 1, case.l1_ratio)
    if 0 < case.l1_ratio < 1:
        peers.pop("LIBLINEAR", None)
    if case.l1_ratio or sparse.issparse(X):
        peers["saga"] = saga
    for name, peer in peers.items():
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=partial(_climb, peer, data, case, least, limit, theirs))
        child.start()
        child.join()
        if child.exitcode not in (0, -signal.SIGALRM):
            raise RuntimeError(f"{name} failed")
        while ours.poll():
            if (seconds := ours.recv()) < limit:
                winner, limit = name, seconds
    return winner, limit
