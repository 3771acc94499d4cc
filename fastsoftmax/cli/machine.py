"""`fastsoftmax info` and `fastsoftmax warmup`: how the kernels are compiled here, and compiling them all."""

import importlib
import pkgutil
import platform
import time

import click
import numba
import numpy as np
from llvmlite import binding

import fastsoftmax
from fastsoftmax import kernels
from fastsoftmax.cli import options, terminal
from fastsoftmax.kernels.runtime import cache, compiler, cpu
from fastsoftmax.kernels.runtime.threads import thread_count
from fastsoftmax.progress import ProgressBar


@click.command(epilog=options.example("info --json"))
@options.as_json
def info(as_json: bool) -> None:
    """Print the CPU, vector width, threads and cache folder."""
    facts = {
        "fastsoftmax": fastsoftmax.__version__,
        "python": platform.python_version(),
        "numpy": np.__version__,
        "numba": numba.__version__,
        "cpu": f"{numba.config.CPU_NAME or binding.get_host_cpu_name()} ({platform.machine()})",
        "vector_bits": 8 * cpu.VECTOR_BYTES,
        "threads": thread_count(),
        "threading_layer": "fastsoftmax's own pool",
        "cache_folder": _cache_folder(),
    }
    if as_json:
        terminal.print_json(facts)
    else:
        terminal.print_facts(facts)


@click.command(epilog=options.example("warmup"))
def warmup() -> None:
    """Compile every kernel into the cache, as for a container image."""
    if _cache_folder() is None:
        raise click.ClickException("No cache folder can be written. Set NUMBA_CACHE_DIR to one that can.")
    forms, began = [(each, dtype) for each in _entries() for dtype in each.dtypes], time.perf_counter()
    terminal.say(f"Compiling {len(forms)} kernels. It can take a few minutes.")
    with ProgressBar(None, len(forms), "kernel") as bar:
        for entry, dtype in forms:
            entry[dtype]
            bar.advance(f"{entry.function.__name__} {dtype}")
    terminal.say(f"Done in {time.perf_counter() - began:.0f} s. The cache is in {_cache_folder()}.")


def _entries() -> list[compiler.Entry]:
    found = pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}.")
    values = (value for module in found for value in vars(importlib.import_module(module.name)).values())
    return list({value.function: value for value in values if isinstance(value, compiler.Entry)}.values())


def _cache_folder() -> str | None:
    """That of the public kernels. Numba gives each folder of sources a cache folder of its own."""
    return cache.cache_for(kernels.softmax, "", None).cache_path
