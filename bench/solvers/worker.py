"""A peer in a process of its own, which can be killed in the middle of an iteration."""

import contextlib
import multiprocessing
import time
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Self

import numpy as np

from tests.problems import Problem

from .curves import Iterate
from .peers import PEERS

# An iterate is sent once the clock has grown by this factor, which is the resolution of a curve.
RESOLUTION = 1.01
UNLIMITED_STEPS = 10**7


class Worker:
    """A warm peer that holds the problem and fits it on request."""

    def __init__(self, name: str, problem: Problem) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(name, theirs), daemon=True)
        self._process.start()
        theirs.close()
        self._pipe.send(problem._replace(test=None))

    def __enter__(self) -> Self:
        self._pipe.recv()
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.join()

    def call(self, steps: int, limit: float) -> Iterate:
        """Return the result of a whole, unobserved call. After a TimeoutError the worker is of no use."""
        self._pipe.send(steps)
        return self._receive(limit)

    def iterates(self, limit: float) -> Iterator[Iterate]:
        """Yield one long fit's iterates. The peer and its clock stand still while the caller has one."""
        self._pipe.send(None)
        seconds = 0.0
        while iterate := self._receive(limit - seconds):
            seconds = iterate.seconds
            try:
                yield iterate
            except GeneratorExit:
                self._pipe.send(False)
                self._pipe.recv()
                raise
            self._pipe.send(True)

    def _receive(self, seconds: float) -> Iterate:
        if not self._pipe.poll(max(seconds, 0)):
            raise TimeoutError
        return self._pipe.recv()


class _Stopped(Exception):
    """The parent has seen enough of this fit."""


class _Stream:
    """Sends iterates to the parent, with a clock that leaves out the sending and the wait."""

    def __init__(self, pipe: Connection) -> None:
        self.pipe, self.steps, self.sent_at, self.origin = pipe, 0, 0.0, time.perf_counter()

    def observe(self, weights: np.ndarray, bias: np.ndarray, last: bool = False) -> None:
        seconds = time.perf_counter() - self.origin
        self.steps += 1
        if last or seconds >= RESOLUTION * self.sent_at:
            self.pipe.send(Iterate(seconds, self.steps, weights, bias))
            if not self.pipe.recv():
                raise _Stopped
            self.sent_at, self.origin = seconds, time.perf_counter() - seconds


def _serve(name: str, pipe: Connection) -> None:
    problem, peer = pipe.recv(), PEERS[name]
    # Every fit here is cut short on purpose, and most peers warn of that.
    warnings.simplefilter("ignore")
    corner = Problem(problem.X[:150, :8].copy(), np.arange(150) % 3, problem.C)
    peer.fit(corner, 3, None)
    pipe.send("warm")
    while True:
        if steps := pipe.recv():
            began = time.perf_counter()
            parameters = peer.fit(problem, steps, None)
            pipe.send(Iterate(time.perf_counter() - began, steps, *parameters))
            continue
        stream = _Stream(pipe)
        with contextlib.suppress(_Stopped):
            stream.observe(*peer.fit(problem, UNLIMITED_STEPS, stream.observe), last=True)
        pipe.send(None)
