"""Readers that turn files into arrays."""

from fastsoftmax.files.columns import NoSuchColumnError
from fastsoftmax.files.formats import has_test_split, read_data, read_labels, read_test_split, stream_data
from fastsoftmax.files.records import Data

__all__ = [
    "Data",
    "NoSuchColumnError",
    "has_test_split",
    "read_data",
    "read_labels",
    "read_test_split",
    "stream_data",
]
