"""Write IDX files for tests, independently of the reader."""

import gzip
import struct

TYPE_CODES = {"uint8": 8, "int8": 9, "int16": 11, "int32": 12, "float32": 13, "float64": 14}
MNIST_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


def idx_header(shape, dtype="uint8"):
    return struct.pack(f">2x2B{len(shape)}I", TYPE_CODES[dtype], len(shape), *shape)


def idx_bytes(array):
    return idx_header(array.shape, array.dtype.name) + array.astype(array.dtype.newbyteorder(">")).tobytes()


def write_idx_files(folder, arrays, names=MNIST_NAMES):
    """Write each array under the next name, gzipped if that ends in .gz, and return the folder."""
    for array, name in zip(arrays, names, strict=False):
        content = idx_bytes(array)
        (folder / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return folder
