"""`fastsoftmax info` and `fastsoftmax warmup`: how the kernels are compiled here, and compiling them all."""

import platform
import time
from collections import Counter

import click
import numba
import numpy as np
from llvmlite import binding

import fastsoftmax
from fastsoftmax.cli import options, terminal
from fastsoftmax.kernels import catalogue
from fastsoftmax.kernels.runtime import cache, cpu
from fastsoftmax.kernels.runtime.threads import thread_count
from fastsoftmax.training.progress import ProgressBar


def cpu_name() -> str:
    return f"{numba.config.CPU_NAME or binding.get_host_cpu_name()} ({platform.machine()})"


@click.command(epilog=options.example("info --json"))
@options.as_json
def info(as_json: bool) -> None:
    """Print the CPU, vector width, threads, and where the machine code comes from."""
    facts = {
        "fastsoftmax": fastsoftmax.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "numba": numba.__version__,
        "cpu": cpu_name(),
        "compiled_for": cpu.TARGET.name,
        "vector_bits": 8 * cpu.VECTOR_BYTES,
        "threads": thread_count(),
        "threading_layer": "fastsoftmax's own pool",
        "machine_code": _origins(),
        "cache_folder": (folder := cache.writable_folder()) and str(folder),
    }
    if as_json:
        terminal.print_json(facts)
    else:
        terminal.print_facts(facts)


@click.command(epilog=options.example("warmup"))
def warmup() -> None:
    """Compile every kernel into the cache, as for a container image."""
    if not (missing := [form for form in catalogue.forms() if form.path is None]):
        terminal.say(f"There is nothing to compile. Kernels: {_origins()}.")
        return
    if cache.writable_folder() is None:
        raise click.ClickException("No cache folder can be written. Set NUMBA_CACHE_DIR to one that can.")
    terminal.say(f"Compiling {len(missing)} kernels. It can take a few minutes.")
    began = time.perf_counter()
    with ProgressBar(None, len(missing), "kernel") as bar:
        for form in catalogue.compile_ahead(missing):
            bar.advance(f"{form.name} {form.dtype}")
    if unsaved := sum(form.path is None for form in missing):
        raise click.ClickException(
            f"{unsaved} kernels could not be saved in {cache.writable_folder()}. Is the disk full?"
        )
    terminal.say(f"Done in {time.perf_counter() - began:.0f} s. The cache is in {cache.writable_folder()}.")


def _origins() -> str:
    paths = [form.path for form in catalogue.forms()]
    counts = Counter(
        "to be compiled on first use"
        if path is None
        else "from the wheel"
        if path.parent == cache.PACKAGED
        else "from the cache"
        for path in paths
    )
    return ", ".join(f"{count} {origin}" for origin, count in counts.most_common())
