"""Build a wheel in dist/ that carries the kernels' machine code for this Python and Numba: `make wheel`.

Each level of x86-64 is compiled in a process that is told to have its instruction sets. Nothing is run there,
so the building machine need not have them. The code also goes into the usual cache, and is taken from it.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import llvmlite
import numba

from fastsoftmax.kernels import catalogue
from fastsoftmax.kernels.runtime import cache, cpu

ROOT = Path(__file__).resolve().parents[1]


def gather(folder: Path) -> None:
    """Copy every kernel for this process's target."""
    subprocess.run([sys.executable, "-m", "fastsoftmax", "warmup"], check=True)
    for form in catalogue.forms():
        shutil.copy(form.path, folder)


def build() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(
            ROOT / "fastsoftmax", Path(scratch, "fastsoftmax"), ignore=shutil.ignore_patterns("__pycache__")
        )
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, scratch)
        folder = Path(scratch, "fastsoftmax", "kernels", cache.PACKAGED.name)
        folder.mkdir()
        targets = [{"NUMBA_CPU_FEATURES": cpu.spelled(features)} for features in cpu.LEVELS.values()]
        if cpu.ARM:
            targets = [{}]
        for target in targets:
            subprocess.run([sys.executable, __file__, folder], env=os.environ | target, check=True)
        pip = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", ROOT / "dist"]
        subprocess.run([*pip, scratch], check=True)
    pins = f"numba=={numba.__version__}\nllvmlite=={llvmlite.__version__}\n"
    (ROOT / "dist" / "constraints.txt").write_text(pins, "utf-8")


if __name__ == "__main__":
    if sys.argv[1:]:
        gather(Path(sys.argv[1]))
    else:
        build()
