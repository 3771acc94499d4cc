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


def test_a_damaged_cache_file_is_compiled_again(installed, ask):
    assert ask() == 1
    (path,) = kernel_files(installed)
    whole = path.read_bytes()
    code = whole.index(b"\x7fELF") + 64
    for damaged in (whole[: len(whole) // 2], whole[:code] + bytes(32) + whole[code + 32 :]):
        path.write_bytes(damaged)
        assert ask() == 1
        assert path.read_bytes() != damaged
