"""Inside someone else's process nothing aborts, hangs or changes. The programs are in neighbours.py."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import fastsoftmax
from fastsoftmax.kernels.runtime import cpu

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, affinity and /proc")
PROGRAMS = Path(__file__).with_name("neighbours.py")
LAYERS = ["omp", "workqueue"]
# Only a hang takes this long, even with every kernel to compile on a busy machine.
TIMEOUT = 600


def python(*arguments, path=None, stderr=subprocess.PIPE, **variables):
    """Run Python to a clean end with nothing on standard error, and return its output."""
    unset = ("NUMBA_THREADING_LAYER", "NUMBA_NUM_THREADS", "OMP_NUM_THREADS")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment["PYTHONPATH"] = str(path or Path(fastsoftmax.__file__).parents[1])
    environment["PYTHONWARNINGS"] = "ignore::DeprecationWarning"  # Python warns of any fork beside a thread
    environment |= {name: str(value) for name, value in variables.items() if value is not None}
    command = [sys.executable, *map(str, arguments)]
    child = subprocess.run(
        command, env=environment, cwd=path, stdout=subprocess.PIPE, stderr=stderr, text=True, timeout=TIMEOUT
    )
    assert (child.returncode, child.stderr or "") == (0, "")
    return child.stdout.strip()


def available(layer):
    try:
        return bool(import_module(f"numba.np.ufunc.{'omppool' if layer == 'omp' else layer}"))
    except ImportError:
        return False


@pytest.fixture(params=LAYERS)
def layer(request):
    if not available(request.param):
        pytest.skip(f"Numba has no {request.param} layer here")
    return request.param


@pytest.fixture
def installed(tmp_path):
    """A folder with a copy of the package that has no cache."""
    source = Path(fastsoftmax.__file__).parent
    shutil.copytree(source, tmp_path / "fastsoftmax", ignore=shutil.ignore_patterns("__pycache__"))
    return tmp_path


def kernel_files(folder):
    """Each cached kernel's inode, which a new save changes."""
    files = folder.rglob("*.nbc")
    return {path: path.stat().st_ino for path in files if not path.name.startswith("neighbours")}


@pytest.mark.parametrize(
    "program",
    [
        "many_threads",
        "forks",
        "process_pools",
        "global_state",
        "interrupted_fits",
        pytest.param("joblib_pools", marks=pytest.mark.skipif(not find_spec("joblib"), reason="no joblib")),
        pytest.param("pytorch", marks=pytest.mark.skipif(not find_spec("torch"), reason="no PyTorch")),
    ],
)
def test_beside_the_programs_own_prange(program, layer):
    python(PROGRAMS, program, NUMBA_THREADING_LAYER=layer)


def test_no_global_state_changes_in_a_program_without_prange():
    python(PROGRAMS, "global_state")


@pytest.mark.parametrize("program", ["interrupted_compile", "fork_during_a_compile"])
def test_during_a_first_compile(program, layer, tmp_path):
    python(PROGRAMS, program, NUMBA_THREADING_LAYER=layer, NUMBA_CACHE_DIR=tmp_path)
    assert kernel_files(tmp_path)


def test_import_compiles_nothing_starts_no_thread_and_imports_no_extra(tmp_path):
    code = """
import os, sys
from numba.core import event
threads = os.listdir("/proc/self/task")
with event.install_recorder("numba:run_pass") as passes:
    import fastsoftmax
extras = {"sklearn", "pyarrow", "pandas", "matplotlib", "dask", "torch", "click", "tqdm"}
print(len(passes.buffer), os.listdir("/proc/self/task") == threads, extras & set(sys.modules))
"""
    assert python("-c", code, NUMBA_CACHE_DIR=tmp_path) == "0 True set()"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("files", "cores", "expected"),
    [
        ({}, 3, 3),
        ({"cpu.max": "max 100000"}, 16, 16),
        ({"cpu.max": "250000 100000"}, 16, 3),
        ({"cpu.max": "800000 100000"}, 4, 4),
        ({"own": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "200000 100000"}, 16, 2),
        ({"own": "3:cpu,cpuacct:/a", "cpu/a/cpu.cfs_quota_us": "5", "cpu/a/cpu.cfs_period_us": "10"}, 16, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16, 16),
    ],
)
def test_the_default_thread_count_respects_a_quota(files, cores, expected, tmp_path):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert python(PROGRAMS, "print_threads", tmp_path, cores) == str(expected)


def test_the_default_thread_count_respects_a_forked_workers_affinity():
    python(PROGRAMS, "pinned_child")


def test_no_writable_cache_folder(installed, layer):
    # Permissions do not stop root, but nobody can make a folder where a file is.
    for folder in [path.parent for path in installed.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    blocked = installed / "fastsoftmax" / "__pycache__"
    folders = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"], blocked)
    python(PROGRAMS, "softmax", path=installed, NUMBA_THREADING_LAYER=layer, **folders)
    assert '"cache_folder": null' in python("-m", "fastsoftmax", "info", "--json", path=installed, **folders)


def test_two_processes_fill_one_cache(tmp_path):
    def fill(layer):
        layer = layer if available(layer) else None
        python(PROGRAMS, "impatient_softmax", NUMBA_THREADING_LAYER=layer, NUMBA_CACHE_DIR=tmp_path)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fill, LAYERS))
    filled = kernel_files(tmp_path)
    python(PROGRAMS, "softmax", NUMBA_CACHE_DIR=tmp_path)
    assert filled
    assert kernel_files(tmp_path) == filled
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_terminal_hears_once_of_compiling_and_never_of_loading(tmp_path):
    for notices in (1, 0):
        screen, terminal = os.openpty()
        python(PROGRAMS, "impatient_softmax", stderr=terminal, NUMBA_CACHE_DIR=tmp_path)
        os.write(terminal, b"end\n")
        with os.fdopen(screen) as text:
            lines = list(iter(text.readline, "end\n"))
        os.close(terminal)
        assert ["is compiling" in line for line in lines] == [True] * notices


CALLEE = """
from fastsoftmax.kernels.runtime.compiler import serial

@serial
def answer():
    return 1
"""
CALLER = """
from fastsoftmax.kernels.callee import answer
from fastsoftmax.kernels.runtime.compiler import FLOAT32, entry

@entry
def ask():
    return answer()
"""


@pytest.fixture
def ask(installed):
    """A function that runs a tiny kernel, whose callee is in another file, in a new process."""
    (installed / "fastsoftmax/kernels/callee.py").write_text(CALLEE)
    (installed / "fastsoftmax/kernels/caller.py").write_text(CALLER)

    def run(after_import=""):
        code = f"from fastsoftmax.kernels.caller import *\n{after_import}\nprint(ask[FLOAT32]())"
        return int(python("-c", code, path=installed, NUMBA_CACHE_DIR=installed / "cache"))

    return run


def test_an_edit_to_a_callee_never_loads_stale_code_and_old_files_go(installed, ask):
    callee = installed / "fastsoftmax/kernels/callee.py"
    edited = CALLEE.replace("return 1", "return 20")
    # The edit lands between a process's import and its first call, as an upgrade under a server does.
    assert ask(f"import pathlib; pathlib.Path({str(callee)!r}).write_text({edited!r})") == 1
    (old,) = kernel_files(installed)
    assert ask() == 20
    (new,) = kernel_files(installed)
    assert new != old


def test_an_edit_that_a_kernel_does_not_reach_keeps_its_code(installed, ask):
    assert ask() == 1
    before = [(path, path.stat().st_mtime_ns) for path in kernel_files(installed)]
    with (installed / "fastsoftmax/kernels/micro/softmax.py").open("a") as file:
        file.write("# edited\n")
    assert ask() == 1
    assert [(path, path.stat().st_mtime_ns) for path in kernel_files(installed)] == before


def test_a_damaged_cache_file_is_compiled_again(installed, ask):
    assert ask() == 1
    (path,) = kernel_files(installed)
    whole = path.read_bytes()
    code = whole.index(b"\x7fELF") + 64
    for damaged in (whole[: len(whole) // 2], whole[:code] + bytes(32) + whole[code + 32 :]):
        path.write_bytes(damaged)
        assert ask() == 1
        assert path.read_bytes() != damaged


@pytest.mark.skipif(cpu.TARGET.name not in cpu.LEVELS, reason="needs AVX2")
def test_code_is_shared_by_cpus_of_one_level_and_loaded_by_no_other(installed, ask):
    code = "from fastsoftmax.kernels.caller import *\n{}\nprint(ask.file(FLOAT32).find() is not None)"

    def is_found(before="", **variables):
        return (
            python("-c", code.format(before), path=installed, NUMBA_CACHE_DIR=installed / "none", **variables)
            == "True"
        )

    ask()
    (installed / "fastsoftmax/kernels/machine_code").mkdir()
    shutil.move(*kernel_files(installed), installed / "fastsoftmax/kernels/machine_code")
    assert is_found(NUMBA_CPU_NAME="znver1", NUMBA_CPU_FEATURES=cpu.TARGET.features + ",+sha")
    assert not is_found(NUMBA_CPU_FEATURES=cpu.TARGET.features.replace("+fma", "-fma"))
    for change in (
        "numba.__version__",
        "llvmlite.__version__",
        "sys.abiflags",
        "sys.implementation.cache_tag",
    ):
        assert not is_found(f"import llvmlite, numba, sys; {change} += 'x'")


def test_a_fit_s_time_leaves_out_compiling(tmp_path):
    code = """
import time, fastsoftmax as fs
began = time.perf_counter()
model = fs.train([[0.0], [1.0]], [0, 1], solver=fs.SGD(epochs=1))
print(model.history[-1].seconds / (time.perf_counter() - began))
"""
    assert 0 < float(python("-c", code, NUMBA_CACHE_DIR=tmp_path)) < 0.5


COUNT = "from fastsoftmax.kernels.runtime.threads import *; print(thread_count())"


@pytest.mark.parametrize("first", ["", "import fastsoftmax"])
@pytest.mark.parametrize("asked", [None, 1])
def test_a_dask_client_leaves_the_thread_count_alone(first, asked):
    pytest.importorskip("distributed")
    code = f"""{first}
import distributed
free_port = {{"dashboard_address": "127.0.0.1:0"}}  # the default is fixed, and another test may hold it
with distributed.Client(n_workers=1, dashboard_address=None, scheduler_kwargs=free_port, silence_logs=50):
    {COUNT}
"""
    assert python("-c", code, OMP_NUM_THREADS=asked) == python("-c", COUNT, OMP_NUM_THREADS=asked)


def test_a_thread_that_openmp_has_bound_does_not_bind_the_pool():
    pytest.importorskip("sklearn")
    code = f"""
import os
every = os.sched_getaffinity(0)
import sklearn.linear_model, numpy as np, fastsoftmax as fs
own, before = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
fs.softmax(np.zeros((10**6, 10), np.float32))
assert len(own) == 1 and own == os.sched_getaffinity(0)
assert all(os.sched_getaffinity(int(each)) == every for each in set(os.listdir("/proc/self/task")) - before)
{COUNT}
"""
    assert python("-c", code, OMP_PROC_BIND="true") == python("-c", COUNT)


def test_no_more_threads_than_cores_are_used():
    assert python("-c", COUNT, NUMBA_NUM_THREADS=1000) == python("-c", COUNT)


@pytest.mark.parametrize(
    "start",
    [
        "atexit.register(fit)",
        "threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()",
    ],
)
def test_fits_work_after_the_main_thread_has_ended(start, tmp_path):
    code = f"""
import atexit, threading, numpy as np, fastsoftmax as fs
from fastsoftmax.training.selection import choose_C
X = np.random.default_rng(0).standard_normal((2000, 20), np.float32)
np.save(path := {str(tmp_path / "X.npy")!r}, X)
def fit():
    print(fs.train([path], X[:, 0] > 0).converged, choose_C(X, X[:, 0] > 0, Cs=[1e-3, 1]))
{start}
"""
    assert python("-c", code) == "True 1.0"


@pytest.mark.parametrize(("asked", "count"), [("1,1", 1), ("3,2,1", 3), (" 3 ", 3), ("many", 7)])
def test_openmp_s_count_for_the_outer_level_is_taken(asked, count):
    code = "from fastsoftmax.kernels.runtime import threads as t; t.usable_cores = lambda: 7"
    assert python("-c", f"{code}; print(t.thread_count())", OMP_NUM_THREADS=asked) == str(count)
