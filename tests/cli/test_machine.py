import gc
from collections import Counter
from pathlib import Path

import numba

from fastsoftmax.kernels import catalogue
from fastsoftmax.kernels.runtime import cache, compiler, cpu
from fastsoftmax.kernels.runtime.threads import thread_count


def test_info_describes_the_kernels(run, report):
    facts = report("info")
    assert (facts["vector_bits"], facts["threads"]) == (8 * cpu.VECTOR_BYTES, thread_count())
    assert Path(facts["cache_folder"]).is_dir()
    assert "threading layer" in run("info").stdout


def test_the_catalogue_has_every_kernel_in_each_of_its_dtypes():
    listed = [(id(form.entry), form.dtype) for form in catalogue.forms()]
    entries = [each for each in gc.get_objects() if issubclass(type(each), compiler.Entry)]
    ours = [entry for entry in entries if entry.function.__module__.startswith("fastsoftmax")]
    assert Counter(listed) == Counter((id(entry), dtype) for entry in ours for dtype in entry.dtypes)


def test_warmup_fills_the_cache_from_other_processes(run, report, tmp_path, monkeypatch):
    few = [form for form in catalogue.forms() if form.name == "run_combine"]
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(catalogue, "forms", lambda: few)
    monkeypatch.setattr(cache, "writable_folder", cache.writable_folder.__wrapped__)
    assert report("info")["machine_code"] == "2 to be compiled on first use"
    assert "Done" in run("warmup").stderr
    assert report("info")["machine_code"] == "2 from the cache"
    assert "nothing to compile" in run("warmup").stderr
