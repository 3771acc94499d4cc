"""The hooks into Numba fire, and kernels are still right without them."""

import re
from pathlib import Path

import numba
import numpy as np
import pytest

from fastsoftmax.kernels.runtime import cpu, numba_internals
from fastsoftmax.kernels.runtime.compiler import FLOAT32, FLOAT64, Floats, entry, outlined, shared_entry
from fastsoftmax.kernels.runtime.pointers import address
from fastsoftmax.kernels.simd.vectors import allocate, lane_sum, load, release

PACKAGE = Path(__file__).parents[2] / "fastsoftmax"


def new_kernel():
    @outlined
    def total(vector):
        return lane_sum(vector * 2.0) / 2

    @outlined
    def first_three(values):
        return total(load(values, 3))

    @entry
    def kernel(values: Floats) -> float:
        return first_three(values)

    return kernel


class Store:
    code = None

    def load(self):
        return self.code

    def save(self, code):
        self.code = code


def test_no_other_module_names_numba_s_insides():
    private = re.compile(r"numba\.(core|np)\b|from numba import .*\b(core|np)\b")
    assert [path.name for path in PACKAGE.rglob("*.py") if private.search(path.read_text("utf-8"))] == [
        "numba_internals.py"
    ]


@pytest.mark.parametrize(
    ("part", "method"),
    [
        ("entry_library", "_optimize_functions"),
        ("entry_library", "_optimize_final_module"),
        ("link_only_library", "_optimize_final_module"),
        ("link_only_library", "_finalize_final_module"),
        ("link_only_library", "add_linking_library"),
        ("lean_compiler", "define_pipelines"),
        ("link_only_library", "add_ir_module"),
        ("entry_compiler", "compile_extra"),
        ("typing", "resolve_function_type"),
        ("lower", "lower_binop"),
        ("lower", "_find_singly_assigned_variable"),
    ],
)
def test_each_hook_fires(part, method, monkeypatch):
    kind, calls = getattr(numba_internals.hooks(), part), []
    hook = vars(kind)[method]
    monkeypatch.setattr(kind, method, lambda *arguments: (calls.append(1), hook(*arguments))[1])
    assert new_kernel()[FLOAT64](np.arange(1.0, 9)) == 6
    assert calls
    assert not numba_internals.Fallback.stock


def test_code_is_for_the_target_and_comes_back_from_a_store():
    assert numba_internals.hooks().codegen.magic_tuple()[1:] == cpu.TARGET
    kernel, store = new_kernel(), Store()
    numba_internals.entry_of(kernel.function, lambda: kernel._signature(FLOAT64), store)
    loaded = numba_internals.entry_of(kernel.function, lambda: pytest.fail("It compiled again."), store)
    assert loaded.entry_point(np.arange(1.0, 9)) == 6


def test_deep_calls_in_a_compile_map_no_memory():
    """Each chunk of frames that is mapped faults once: 200 times for each edge, if the chunks are small."""
    resource = pytest.importorskip("resource")

    def descend(depth):
        for _ in range(200):
            (lambda: None)()
        return depth and descend(depth - 1)

    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    numba_internals._in_one_chunk(descend, 700)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 200


def test_numba_s_thread_limit_is_seen():
    before = numba.get_num_threads()
    numba.set_num_threads(1)
    limit = numba_internals.thread_limit()
    numba.set_num_threads(before)
    assert limit == 1


@pytest.mark.parametrize("gone", ["hooks", "_tuning", "_link_only"])
def test_without_a_hook_stock_numba_compiles(gone, monkeypatch):
    monkeypatch.setattr(numba_internals.Fallback, "stock", False)
    monkeypatch.setattr(numba_internals, gone, lambda *_: numba.no_such_name)
    with pytest.warns(UserWarning, match="compiles more slowly"):
        assert new_kernel()[FLOAT64](np.arange(1.0, 9)) == 6
    numba_internals.compile_serial.cache_clear()


def branching(values: Floats, count: int) -> float:
    """It has variables that are assigned once or often, before or in a loop, and on one branch or both."""
    first, total = values[0], 0.0
    for i in range(count):
        if i == 1:
            latest = values[i]
        if i and values[i] > first:
            total += latest * first
        first, total = (total, first) if i == 3 else (first, total)
    return total - first


def test_variables_in_registers_give_python_s_answers():
    kernel = entry(branching)[FLOAT64]
    for values in np.random.default_rng(0).standard_normal((50, 9)):
        assert kernel(values, 9) == branching(values, 9)


@pytest.mark.parametrize("stock", [False, True])
def test_a_shared_kernel_is_called_at_its_address_and_its_errors_come_back(stock, monkeypatch):
    monkeypatch.setattr(numba_internals.Fallback, "stock", stock)

    @shared_entry
    def fill(values: Floats, room: int) -> None:
        spare = allocate(values, room)
        spare[0] = values[0]
        values[1] = spare[0] + room
        values[2] = address(spare) % 2
        release(spare)

    fill_at = fill.at

    @entry
    def caller(code: int, values: Floats, room: int) -> float:
        fill_at(code, values, room)
        return values[1]

    for dtype in (FLOAT32, FLOAT64):
        assert caller[dtype](fill.address(dtype), np.full(3, 0.5, dtype), 8) == 8.5
        with pytest.raises(MemoryError):
            caller[dtype](fill.address(dtype), np.zeros(3, dtype), 1 << 58)
    numba_internals.compile_serial.cache_clear()


def test_a_shared_kernel_refuses_other_types_than_its_own():
    @shared_entry
    def store(values: Floats, value: float) -> None:
        values[0] = value

    store_at = store.at

    @entry
    def caller(code: int, values: Floats) -> None:
        store_at(code, values, 1)

    with pytest.raises(numba_internals.TypingError):
        caller[FLOAT64]
