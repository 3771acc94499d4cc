"""The thread pool: native workers that take numbered tasks from a board in shared memory.

Numba's own pools abort on concurrent callers (workqueue), kill forked children (GNU OpenMP) and fix the
multiprocessing start method. This one is built on CPython's portable threads and locks, and never holds
the GIL. The caller works too, and never waits for a worker to wake. A caller that finds the pool busy
does all its tasks itself, with the same result.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastsoftmax.kernels.runtime import costs, cpu
from fastsoftmax.kernels.runtime.compiler import FLOAT64, Indices, entry, serial
from fastsoftmax.kernels.runtime.numba_internals import call_compiled, cgutils, compile_serial
from fastsoftmax.kernels.runtime.pointers import address, as_indices
from fastsoftmax.kernels.runtime.primitives import Value, builtin, primitive
from fastsoftmax.kernels.runtime.threads import MOST_THREADS, on_every_core, threads_for

# The board is an array of int64; words that different threads write have a cache line each.
# TICKET is (tasks not yet taken) * TEAM_RANGE + team size, so that one compare-and-swap checks both.
BUSY, TICKET, FUNCTION, JOB, TASKS, DONE, WAITING, CALLER_BELL, SEATS = 0, 8, 9, 10, 11, 16, 24, 25, 32
# Each worker has a seat on the board.
BOARD, NUMBER, ASLEEP, BELL, SEAT_WORDS = 0, 1, 2, 3, 8
# A team is one number: the board's address, which is a multiple of this, plus the threads to use.
TEAM_RANGE = 2 * MOST_THREADS
ALONE = 1
# An idle worker polls this often (0.1 to 0.3 ms) before it sleeps and leaves its core to others.
IDLE_POLLS = 8192

_TASK = ir.FunctionType(ir.VoidType(), [cgutils.intp_t] * 3)


@primitive
def _read(word: Any) -> Any:
    return word.like(word.builder.load_atomic(word.ir, "seq_cst", 8), types.int64)


@primitive
def _write(word: Any, value: Any) -> None:
    word.builder.store_atomic(value.ir, word.ir, "seq_cst", 8)


@primitive
def _increment(word: Any) -> None:
    word.builder.atomic_rmw("add", word.ir, cgutils.intp_t(1), "seq_cst")


@primitive
def _swap_if(word: Any, expected: Any, value: Any) -> Any:
    outcome = word.builder.cmpxchg(word.ir, expected.ir, value.ir, "seq_cst", "seq_cst")
    return word.like(word.builder.extract_value(outcome, 1), types.boolean)


@primitive
def _pause(word: Any) -> None:
    if "sse2" in cpu.FEATURES:
        word.call("llvm.x86.sse2.pause", None)
    elif cpu.ARM:
        word.call("llvm.aarch64.isb", None, word.constant(15, types.int32))


@primitive
def _new_bell(word: Any) -> Any:
    """A held lock: taking it again waits until another thread rings."""
    bell = word.call("PyThread_allocate_lock", types.intp)
    _wait(bell, bell.constant(0))
    return bell


@primitive
def _wait(bell: Any, microseconds: Any) -> None:
    bell.call("PyThread_acquire_lock_timed", types.int32, bell, microseconds, bell.constant(0, types.int32))


@primitive
def _ring(bell: Any) -> None:
    bell.call("PyThread_release_lock", None, bell)


@primitive
def _call(function: Any, job: Any, task: Any, worker: Any) -> None:
    builder = function.builder
    builder.call(builder.inttoptr(function.ir, _TASK.as_pointer()), [job.ir, task.ir, worker.ir])


@serial
def team_size(team: int) -> int:
    return team % TEAM_RANGE


@serial
def team_within(team: int, work: int) -> int:
    """The part of a team that a smaller piece of work repays."""
    repaid = work // costs.THREAD_WORK
    return team if repaid >= team_size(team) else team - team_size(team) + (repaid if repaid else 1)


@serial
def _take_tasks(board: Indices, worker: int) -> bool:
    """Do tasks until none is left for this worker, and say whether there was one."""
    worked = False
    while True:
        ticket = _read(board + TICKET)
        if ticket < TEAM_RANGE or worker >= team_size(ticket):
            return worked
        if _swap_if(board + TICKET, ticket, ticket - TEAM_RANGE):
            _call(board[FUNCTION], board[JOB], board[TASKS] - ticket // TEAM_RANGE, worker)
            _increment(board + DONE)
            worked = True
            if (
                _read(board + WAITING)
                and _read(board + DONE) >= _read(board + TASKS)
                and _swap_if(board + WAITING, 1, 0)
            ):
                _ring(board[CALLER_BELL])


@serial
def _launch(team: int, function: int, job: int, tasks: int) -> None:
    size = team_size(team) if team_size(team) < tasks else tasks
    board = as_indices(team - team_size(team))
    if size < 2 or not _swap_if(board + BUSY, 0, 1):
        for task in range(tasks):
            _call(function, job, task, 0)
        return
    board[FUNCTION], board[JOB], board[TASKS], board[DONE] = function, job, tasks, 0
    _write(board + TICKET, tasks * TEAM_RANGE + size)
    for worker in range(1, size):
        seat = board + SEATS + worker * SEAT_WORDS
        if _read(seat + ASLEEP) and _swap_if(seat + ASLEEP, 1, 0):
            _ring(seat[BELL])
    _take_tasks(board, 0)
    polls = 0
    while _read(board + DONE) < tasks:
        polls += 1
        _pause(board)
        if polls > IDLE_POLLS:  # the worker may be waiting for this very core
            _write(board + WAITING, 1)
            # A worker that has cleared the flag rings, and each ring must be waited for.
            if _read(board + DONE) < tasks or not _swap_if(board + WAITING, 1, 0):
                _wait(board[CALLER_BELL], -1)
    _write(board + BUSY, 0)


def _work(seat_address: int) -> None:
    """A worker's whole life."""
    seat = as_indices(seat_address)
    board, polls = as_indices(seat[BOARD]), 0
    while seat[NUMBER]:
        polls = 0 if _take_tasks(board, seat[NUMBER]) else polls + 1
        _pause(board)
        if polls > IDLE_POLLS:
            # A launch that misses this flag goes ahead without the worker, and the next one rings.
            _write(seat + ASLEEP, 1)
            _wait(seat[BELL], -1)
            polls = 0


def _c_function(context: Any, module: Any, compiled: Any, arguments: Callable[..., Sequence[Any]]) -> Any:
    """A C function of three integers that calls a compiled one with arguments(builder, *integers)."""
    function = cgutils.get_or_insert_function(module, _TASK, f"task.{compiled.fndesc.mangled_name}")
    if function.is_declaration:
        function.linkage = "internal"
        builder = ir.IRBuilder(function.append_basic_block())
        values = arguments(builder, *function.args)
        call_compiled(context, builder, compiled, values, may_raise=False)
        builder.ret_void()
    return function


def parallel(task: Callable[..., None]) -> Callable[..., None]:
    """Turn `task(number, worker, *job)` into `run(team, tasks, *job)`, for compiled code to call.

    Which worker does which task varies, so a task's result must depend on its number alone. `worker`,
    which is below the team's size and below `tasks`, is for choosing scratch memory.
    """

    def run(team: int, tasks: int, *job: Any) -> None:
        raise NotImplementedError("only compiled code can launch tasks")

    def emit(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
        team, tasks, *job = arguments
        packed = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, job))

        def unpack(inner: Any, job_address: Any, number: Any, worker: Any) -> list[Any]:
            fields = inner.load(inner.inttoptr(job_address, packed.type))
            return [number, worker, *cgutils.unpack_tuple(inner, fields, len(job))]

        function = _c_function(context, builder.module, compiled_for(signature.args), unpack)
        addresses = [builder.ptrtoint(each, cgutils.intp_t) for each in (function, packed)]
        launch = compile_serial(_launch, (types.intp,) * 4)
        return call_compiled(context, builder, launch, [team, *addresses, tasks])

    def compiled_for(argument_types: tuple[Any, ...]) -> Any:
        return compile_serial(task, (types.intp, types.intp, *argument_types[2:]))

    builtin(run, lambda given: compiled_for(given).signature.return_type, emit)
    return run


def _start_thread(seat_address: int) -> int:
    raise NotImplementedError("only compiled code can start a worker")


def _emit_start(context: Any, builder: Any, signature: Any, arguments: Sequence[Any]) -> Any:
    life = _c_function(
        context, builder.module, compile_serial(_work, (types.intp,)), lambda _, *given: given[:1]
    )
    seat = Value(builder, arguments[0], types.intp)
    return seat.call(
        "PyThread_start_new_thread", types.intp, seat.like(builder.ptrtoint(life, seat.ir.type)), seat
    ).ir


builtin(_start_thread, lambda _: types.intp, _emit_start)


@entry
def _hire(board: Indices, worker: int) -> None:
    """Start a worker. If the system refuses the thread, its seat stays empty and the others do its share."""
    seat = board + SEATS + worker * SEAT_WORDS
    seat[BOARD], seat[NUMBER], seat[BELL] = address(board), worker, _new_bell(board)
    if not board[CALLER_BELL]:
        board[CALLER_BELL] = _new_bell(board)
    _start_thread(address(seat))


class _Pool:
    def __init__(self) -> None:
        self.threads, self.address = 1, 0
        self.hiring = threading.Lock()

    def grow(self, threads: int) -> None:
        hire = _hire[FLOAT64]
        with self.hiring, on_every_core():
            if not self.address:
                self.board = np.zeros(TEAM_RANGE // 8 + SEATS + MOST_THREADS * SEAT_WORDS, np.int64)
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self.board))  # workers outlive the interpreter
                self.board = self.board[-self.board.ctypes.data % TEAM_RANGE // 8 :]
                self.address = self.board.ctypes.data
            while self.threads < threads:
                self.threads += 1  # first, so that an interrupt cannot give one seat to two workers
                hire(self.board, self.threads - 1)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]  # threads do not survive a fork


def team_for(work: float) -> int:
    """The team for a kernel that does this much work, starting workers if there are too few."""
    if work < 2 * costs.THREAD_WORK:
        return ALONE
    threads = threads_for(work)
    if threads == ALONE:
        return ALONE
    if threads > _pool.threads:
        _pool.grow(threads)
    return _pool.address + threads
