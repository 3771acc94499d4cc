"""The hooks into Numba fire, and kernels are still right without them."""

import re
from pathlib import Path

import numba
import numpy as np
import pytest

from fastsoftmax.kernels.runtime import cpu, numba_internals
from fastsoftmax.kernels.runtime.compiler import FLOAT64, Floats, entry, outlined
from fastsoftmax.kernels.simd.vectors import lane_sum, load

PACKAGE = Path(__file__).parents[1] / "fastsoftmax"


def new_kernel():
    @outlined
    def total(vector):
        return lane_sum(vector)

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
        ("entry_library", "_optimize_functions"), ("entry_library", "_optimize_final_module"),
        ("link_only_library", "_optimize_final_module"), ("link_only_library", "_finalize_final_module"),
        ("link_only_library", "add_linking_library"), ("lean_compiler", "define_pipelines"),
        ("link_only_library", "add_ir_module"), ("entry_compiler", "compile_extra"),
    ],
)  # fmt: skip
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
