"""Every entry point, for compiling them ahead."""

import importlib
import multiprocessing
import pkgutil
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsoftmax.kernels.runtime.cache import KERNELS
from fastsoftmax.kernels.runtime.compiler import Entry
from fastsoftmax.kernels.runtime.threads import on_every_core, thread_count


class Form(NamedTuple):
    module: str
    name: str
    dtype: np.dtype[Any]

    @property
    def entry(self) -> Entry:
        return getattr(importlib.import_module(self.module), self.name)

    @property
    def path(self) -> Path | None:
        """Of the machine code that would be loaded."""
        return None if (found := self.entry.file(self.dtype).find()) is None else found[0]


def forms() -> list[Form]:
    """Each kernel in each of its dtypes."""
    return [
        Form(module.name, name, dtype)
        for module in pkgutil.walk_packages([str(KERNELS)], "fastsoftmax.kernels.")
        for name, value in vars(importlib.import_module(module.name)).items()
        if isinstance(value, Entry) and value.function.__module__ == module.name
        for dtype in value.dtypes
    ]


def _compile(form: Form) -> Form:
    form.entry[form.dtype]
    return form


def compile_ahead(wanted: list[Form]) -> Iterator[Form]:
    """Fill the cache, in a process for each core. Those of one dtype share callees, and come together."""
    ordered = sorted(wanted, key=lambda form: form.dtype.itemsize, reverse=True)
    pool = ProcessPoolExecutor(thread_count(), multiprocessing.get_context("spawn"))
    try:
        with on_every_core():
            results = pool.map(_compile, ordered)
        yield from results
    finally:
        pool.shutdown(cancel_futures=True)
