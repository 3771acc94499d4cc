"""Benchmarks: `make bench` times every case in cases.py and prints a table of ratios.

`make bench-page` runs the others too, and writes docs/benchmarks.md.
"""
