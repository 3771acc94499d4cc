import gc
from pathlib import Path

from fastsoftmax.kernels.runtime import compiler, cpu
from fastsoftmax.kernels.runtime.threads import thread_count


def test_info_describes_the_kernels(run, report):
    facts = report("info")
    assert (facts["vector_bits"], facts["threads"]) == (8 * cpu.VECTOR_BYTES, thread_count())
    assert Path(facts["cache_folder"]).is_dir()
    assert "threading layer" in run("info").stdout


def test_warmup_asks_for_every_kernel_in_each_of_its_dtypes(run, monkeypatch):
    asked = set()
    monkeypatch.setattr(
        compiler.Entry, "__getitem__", lambda entry, dtype: asked.add((id(entry), dtype.name))
    )
    assert run("warmup").exit_code == 0
    entries = [each for each in gc.get_objects() if type(each) is compiler.Entry]
    ours = [entry for entry in entries if entry.function.__module__.startswith("fastsoftmax")]
    assert asked == {(id(entry), dtype.name) for entry in ours for dtype in entry.dtypes}
    assert {dtype for _, dtype in asked} == {"float32", "float64"}
