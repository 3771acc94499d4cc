"""Benchmarks: `make bench` times every case in cases.py and prints a table of ratios."""
