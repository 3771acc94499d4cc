"""Readers that turn files into arrays."""

from fastsoftmax.tables.readers.columns import NoSuchColumnError
from fastsoftmax.tables.readers.formats import (
    has_test_split,
    read_data,
    read_labels,
    read_test_split,
    stream_data,
)
from fastsoftmax.tables.readers.records import Data

__all__ = [
    "Data",
    "NoSuchColumnError",
    "has_test_split",
    "read_data",
    "read_labels",
    "read_test_split",
    "stream_data",
]
