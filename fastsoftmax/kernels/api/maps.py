"""Memory maps whose files have shrunk. Reading past a file's end kills the process with SIGBUS."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np


def refuse_short_file(name: str, array: Any) -> None:
    """Raise if the array is a memory map, or a view of one, whose file no longer holds all of the map."""
    holder, memory = array, array.base
    while memory is not None and type(memory) is not mmap.mmap:
        holder, memory = memory, memory.obj if type(memory) is memoryview else getattr(memory, "base", None)
    if memory is None:
        return
    if memory.closed:
        raise ValueError(f"{name} is a memory map that has been closed. Open its file again.")
    try:
        size = memory.size()
    except (OSError, ValueError):  # it maps no file, or has kept no descriptor
        return
    needed, path = len(memory), None
    if isinstance(holder, np.memmap):
        needed, path = holder.offset + holder.nbytes, holder.filename
    if size >= needed:
        return
    if path is not None and (Path(path).is_block_device() or Path(path).is_char_device()):
        return  # a device's size is given as 0
    raise ValueError(
        f"{name} maps {needed:,} bytes of {path or 'its file'}, which now has {size:,}. "
        "The file has shrunk since this memory map was opened. Write it whole, and open it again."
    )
