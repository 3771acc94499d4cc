"""The thread pool: native workers that take numbered tasks from boards in shared memory.

Numba's own pools abort on concurrent callers (workqueue), kill forked children (GNU OpenMP) and fix the
multiprocessing start method. This one is built on CPython's portable threads and locks, and never holds
the GIL. The caller works too, and never waits for a worker to wake.

Each caller has a board of its own, and deals each member of its team a range of tasks. A member works through
its own range from the front, and then takes from the back of the others'. So a task of one number goes to
the same core time after time, where its data still is, unless that core is late.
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
from fastsoftmax.kernels.runtime.compiler import FLOAT64, Indices, entry, inlined, serial
from fastsoftmax.kernels.runtime.numba_internals import call_compiled, cgutils, compile_serial
from fastsoftmax.kernels.runtime.pointers import address, as_indices
from fastsoftmax.kernels.runtime.primitives import Value, builtin, primitive
from fastsoftmax.kernels.runtime.threads import MOST_THREADS, on_every_core, thread_count, threads_for

# The pool's memory is an array of int64; words that different threads write have a cache line each.
LINE = 8
# It starts with the count of workers and of boards that have been used. Then each worker has a seat.
WORKERS, USED_BOARDS, SEATS = 0, 1, LINE
POOL, NUMBER, ASLEEP, BELL = 0, 1, 2, 3
# Then come the boards. A caller that finds none free does all its tasks itself, with the same result.
BOARDS, MOST_BOARDS = SEATS + MOST_THREADS * LINE, 32
BUSY, FUNCTION, JOB, TASKS, DONE, WAITING, CALLER_BELL, RANGES = 0, 8, 9, 10, 16, 24, 25, 32
BOARD_WORDS = RANGES + MOST_THREADS * LINE
# A range is one word, so that one compare-and-swap claims a task and checks who may. From the lowest bits up,
# it has its next task, its end, its team's size and the number of that team's first worker.
_TASK_BITS, _SIZE_BITS = 21, 11
MOST_TASKS = (1 << _TASK_BITS) - 1
# A team is one number: the pool's address, which is a multiple of this, plus the threads to use.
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
def _post(word: Any, value: Any) -> None:
    """A write that follows all earlier ones, but is not waited for."""
    word.builder.store_atomic(value.ir, word.ir, "release", 8)


@primitive
def _add(word: Any, amount: Any) -> None:
    word.builder.atomic_rmw("add", word.ir, amount.ir, "seq_cst")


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
def outer_and_inner(team: int, count: int) -> tuple[int, int]:
    """The teams for so many equal jobs and within each. Threads take whole jobs unless many would idle."""
    places = (count + team_size(team) - 1) // team_size(team) * team_size(team)
    return (team, ALONE) if 5 * count >= 3 * places else (ALONE, team)


@inlined
def _team_of(word: int) -> tuple[int, int]:
    """A range's team: its size, and its first worker."""
    return (word >> 2 * _TASK_BITS) & ((1 << _SIZE_BITS) - 1), word >> (2 * _TASK_BITS + _SIZE_BITS)


@inlined
def _has_tasks(word: int) -> bool:
    return word & MOST_TASKS < (word >> _TASK_BITS) & MOST_TASKS


@inlined
def _worker_for(member: int, first: int) -> int:
    """The caller is member 0 of its team, and counts as worker 0."""
    return first + member - 1 if member else 0


@inlined
def _wake(pool: Indices, worker: int) -> None:
    seat = pool + SEATS + worker * LINE
    if _read(seat + ASLEEP) and _swap_if(seat + ASLEEP, 1, 0):
        _ring(seat[BELL])


@serial
def _take_range(board: Indices, owner: int, worker: int) -> None:
    """Do an owner's tasks until none is left. The caller cannot leave before they are counted as done."""
    place, done = board + RANGES + owner * LINE, 0
    while True:
        word = _read(place)
        size, first = _team_of(word)
        member = worker - first + 1 if worker else 0
        if not _has_tasks(word) or (worker and not 0 < member < size):
            break
        if _swap_if(place, word, word + 1 if owner == worker else word - (1 << _TASK_BITS)):
            task = word & MOST_TASKS if owner == worker else ((word >> _TASK_BITS) & MOST_TASKS) - 1
            _call(board[FUNCTION], board[JOB], task, member)
            done += 1
    if done:
        _add(board + DONE, done)
        is_last = _read(board + WAITING) and _read(board + DONE) >= _read(board + TASKS)
        if is_last and _swap_if(board + WAITING, 1, 0):
            _ring(board[CALLER_BELL])


@serial
def _take_part(pool: Indices, board: Indices, worker: int, size: int, first: int) -> None:
    """Wake two more of the team, so that all wake as a tree. Then work, and help the others."""
    member = worker - first + 1 if worker else 0
    for child in range(2 * member + 1, 2 * member + 3):
        if child < size:
            _wake(pool, _worker_for(child, first))
    for other in range(member, member + size):
        owner = _worker_for(other - size if other >= size else other, first)
        if _has_tasks(_read(board + RANGES + owner * LINE)):
            _wake(pool, owner)  # whoever should have done so may be busy, or missing
            _take_range(board, owner, worker)


@inlined
def _free_board(pool: Indices) -> int:
    """Take the first, and return its number, or -1."""
    for number in range(MOST_BOARDS):
        if _swap_if(pool + BOARDS + number * BOARD_WORDS + BUSY, 0, 1):
            used = _read(pool + USED_BOARDS)
            while used <= number and not _swap_if(pool + USED_BOARDS, used, number + 1):
                used = _read(pool + USED_BOARDS)
            return number
    return -1


@inlined
def _await_tasks(board: Indices, tasks: int) -> None:
    polls = 0
    while _read(board + DONE) < tasks:
        polls += 1
        _pause(board)
        if polls > IDLE_POLLS:  # the worker may be waiting for this very core
            _write(board + WAITING, 1)
            # A worker that has cleared the flag rings, and each ring must be waited for.
            if _read(board + DONE) < tasks or not _swap_if(board + WAITING, 1, 0):
                _wait(board[CALLER_BELL], -1)


@serial
def _launch(team: int, function: int, job: int, tasks: int) -> None:
    size = team_size(team) if team_size(team) < tasks else tasks
    pool = as_indices(team - team_size(team))
    number = _free_board(pool) if size > 1 and tasks <= MOST_TASKS else -1
    if number < 0:
        for task in range(tasks):
            _call(function, job, task, 0)
        return
    # Teams of one size, such as those of a search's folds, get different workers if there are enough.
    board, helpers = pool + BOARDS + number * BOARD_WORDS, team_size(team) - 1
    first = 1 + number % (_read(pool + WORKERS) // helpers) * helpers if number else 1
    board[FUNCTION], board[JOB], board[TASKS], board[DONE] = function, job, tasks, 0
    mark, end = ((first << _SIZE_BITS) + size) << 2 * _TASK_BITS, 0
    for member in range(size):
        start, end = end, ((member + 1) * tasks + size - 1) // size
        _post(board + RANGES + _worker_for(member, first) * LINE, mark + (end << _TASK_BITS) + start)
    _take_part(pool, board, 0, size, first)
    _await_tasks(board, tasks)
    _post(board + BUSY, 0)


def _work(seat_address: int) -> None:
    """A worker's whole life."""
    seat = as_indices(seat_address)
    pool, worker, polls = as_indices(seat[POOL]), seat[NUMBER], 0
    woken = False
    while worker:
        for number in range(_read(pool + USED_BOARDS)):
            board = pool + BOARDS + number * BOARD_WORDS
            word = _read(board + RANGES + worker * LINE)
            if _has_tasks(word) or (woken and word and _read(board + BUSY)):  # if late, it still wakes others
                size, first = _team_of(word)
                _take_part(pool, board, worker, size, first)
                polls = 0
        polls, woken = polls + 1, False
        _pause(pool)
        if polls > IDLE_POLLS:
            # A launch that misses this flag goes ahead without the worker, and the next one rings.
            _write(seat + ASLEEP, 1)
            _wait(seat[BELL], -1)
            polls, woken = 0, True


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
def _hire(pool: Indices, worker: int) -> None:
    """Start a worker. If the system refuses the thread, its seat stays empty and the others do its share."""
    seat = pool + SEATS + worker * LINE
    seat[POOL], seat[NUMBER], seat[BELL] = address(pool), worker, _new_bell(pool)
    for number in range(MOST_BOARDS):
        board = pool + BOARDS + number * BOARD_WORDS
        if not board[CALLER_BELL]:
            board[CALLER_BELL] = _new_bell(pool)
    _write(pool + WORKERS, worker)
    _start_thread(address(seat))


class _Pool:
    def __init__(self) -> None:
        self.threads, self.address = 1, 0
        self.hiring = threading.Lock()

    def grow(self, threads: int) -> None:
        hire = _hire[FLOAT64]
        with self.hiring, on_every_core():
            if not self.address:
                memory = np.zeros(TEAM_RANGE // 8 + BOARDS + MOST_BOARDS * BOARD_WORDS, np.int64)
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(memory))  # workers outlive the interpreter
                self.memory = memory[-memory.ctypes.data % TEAM_RANGE // 8 :]
                self.address = self.memory.ctypes.data
            while self.memory[WORKERS] + 1 < threads:
                hire(self.memory, int(self.memory[WORKERS]) + 1)
            self.threads = max(self.threads, threads)


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]  # threads do not survive a fork


def hire_workers() -> None:
    """Start all that a call from here may use."""
    _pool.grow(thread_count())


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
