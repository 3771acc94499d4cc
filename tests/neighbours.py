"""Programs that use the library, for test_neighbour.py: `python neighbours.py NAME [ARGUMENT ...]`.

With NUMBA_THREADING_LAYER set, the program's own `prange` loop runs on another thread all the while.
"""

import contextlib
import ctypes
import multiprocessing
import os
import random
import signal
import sys
import threading
import time
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import reference as ref

import fastsoftmax as fs
from fastsoftmax.kernels.runtime import threads, waiting

X, y = ref.learnable(4000, 64, 5, np.float32)


@numba.njit(parallel=True, nogil=True, cache=True)
def own_sum(count):
    total = 0
    for number in numba.prange(count):
        total += number
    return total


@contextlib.contextmanager
def own_prange():
    def loop():
        while not finished.wait(0.02):
            assert own_sum(1000) == 499_500

    assert own_sum(1000) == 499_500
    assert numba.threading_layer() == os.environ["NUMBA_THREADING_LAYER"]
    finished = threading.Event()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(loop)
        try:
            yield
        finally:
            finished.set()
        running.result()


def work(_=None):
    """The bits of a kernel and two fits, each large enough for threads."""
    fits = [fs.train(X, y, solver=solver) for solver in (fs.Exact(), fs.SGD(batch_size=2000, epochs=2))]
    return b"".join(array.tobytes() for array in (fs.softmax(X), *(fit.weights for fit in fits)))


def softmax():
    ref.assert_close(fs.softmax(X[:9]), ref.softmax(X[:9]), np.float32)


def in_a_fork(check):
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def wait_until_in(thread, files, without=None):
    """Return once a thread's stack passes through all of these files."""
    while True:
        stack = traceback.walk_stack(sys._current_frames()[thread.ident])
        names = {Path(frame.f_code.co_filename).name for frame, _ in stack}
        if files <= names and without not in names:
            return
        time.sleep(0.002)


def interrupt(call, files, without=None):
    def press():
        wait_until_in(threading.main_thread(), files, without)
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=press, daemon=True).start()
    caught = None
    try:
        call()
    except KeyboardInterrupt as error:
        caught = error
    assert type(caught) is KeyboardInterrupt
    assert caught.__context__ is None
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def many_threads():
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(work, range(12))) == {work()}


def forks():
    """After a fit, and while another thread is inside a kernel."""
    expected, finished, z = work(), threading.Event(), np.tile(X, (16, 1))

    def check():
        assert work() == expected

    def keep_busy():
        while not finished.is_set():
            fs.softmax(z)

    in_a_fork(check)
    busy = threading.Thread(target=keep_busy, daemon=True)
    busy.start()
    for _ in range(3):
        wait_until_in(busy, {"softmax.py"})
        in_a_fork(check)
    finished.set()
    busy.join()
    check()


def process_pools():
    expected = work()
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            assert pool.map(work, range(2)) == [expected] * 2


def joblib_pools():
    import joblib

    for backend in ("loky", "threading"):
        models = joblib.Parallel(2, backend=backend)(joblib.delayed(fs.train)(X, y) for _ in range(2))
        assert {model.weights.tobytes() for model in models} == {fs.train(X, y).weights.tobytes()}


def pytorch():
    expected = work()
    import torch

    threads, scores = torch.get_num_threads(), torch.from_numpy(X)
    with ThreadPoolExecutor(1) as thread:
        theirs = thread.submit(lambda: [torch.softmax(scores, 1) for _ in range(20)])
        assert work() == expected
    ref.assert_close(fs.softmax(scores.numpy()), theirs.result()[-1].numpy(), np.float32)
    assert torch.get_num_threads() == threads


def global_state():
    import scipy.linalg  # noqa: F401  (its BLAS is then in both lists)
    from threadpoolctl import threadpool_info

    def state():
        return {
            "threads": {each["filepath"]: each["num_threads"] for each in threadpool_info()},
            "python threads": threading.active_count(),
            "numba threads": numba.get_num_threads() if "NUMBA_THREADING_LAYER" in os.environ else None,
            "start method": multiprocessing.get_start_method(allow_none=True),
            "random": (random.getstate(), repr(np.random.get_state())),  # noqa: NPY002
            "rounding": ctypes.CDLL(None).fegetround(),
            "subnormals": (np.full(8, 1e-40, np.float32) * np.float32(0.5)).tobytes(),
            "float errors": np.geterr(),
            "environment": dict(os.environ),
            "ctrl-c": signal.getsignal(signal.SIGINT),
        }

    before = state()
    work()
    fs.train(X, y, threads=1)
    assert state() == before


def interrupted_fits():
    expected = work()
    warnings.simplefilter("ignore", fs.ConvergenceWarning)
    # One epoch of this takes hours, so only an interrupt inside an epoch beats the timeout.
    wide = np.broadcast_to(ref.normal(200, np.float32), (2_000_000, 200))
    labels = np.arange(len(wide)) % 50_000
    solver = fs.SGD(batch_size=1, epochs=1)
    interrupt(lambda: fs.train(wide, labels, solver=solver), {"minibatch.py", "blocks.py"}, "compiler.py")
    hard = ref.normal((20_000, 200), np.float32)
    interrupt(lambda: fs.train(hard, labels[:20_000] % 500, C=1e6), {"loop.py", "blocks.py"}, "compiler.py")
    assert work() == expected


def interrupted_compile():
    interrupt(softmax, {"softmax.py", "dispatcher.py"})
    interrupt(softmax, {"softmax.py", "typeinfer.py"})
    softmax()


def fork_during_a_compile():
    compiling = threading.Thread(target=softmax)
    compiling.start()
    wait_until_in(compiling, {"softmax.py", "typeinfer.py"})
    in_a_fork(softmax)
    compiling.join()


def impatient_softmax():
    waiting.PATIENCE_SECONDS = 0
    softmax()


def print_threads(cgroups, cores):
    threads.CGROUPS, threads.OWN_CGROUPS = Path(cgroups), Path(cgroups, "own")
    os.sched_getaffinity = lambda _: range(int(cores))
    print(threads.thread_count())


def pinned_child():
    def check():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        assert threads.thread_count() == 1

    threads.thread_count()
    in_a_fork(check)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    with own_prange() if "NUMBA_THREADING_LAYER" in os.environ else contextlib.nullcontext():
        globals()[sys.argv[1]](*sys.argv[2:])
