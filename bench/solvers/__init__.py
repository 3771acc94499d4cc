"""Time to the optimum, for Exact and its peers. Run `python -m bench.solvers --help`."""
