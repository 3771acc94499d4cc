"""Readers that turn files into arrays."""

from fastsoftmax.files.columns import NoSuchColumnError
from fastsoftmax.files.formats import read_data, read_labels, read_test_split, stream_data
from fastsoftmax.files.records import Data

__all__ = ["Data", "NoSuchColumnError", "read_data", "read_labels", "read_test_split", "stream_data"]
