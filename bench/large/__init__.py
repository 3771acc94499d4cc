"""Data that is narrow, larger than memory, or on a cluster: `python -m bench.large`."""
